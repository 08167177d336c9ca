"""What each part of the default model is worth: the change in validation error without it.

python benchmarks/ablate.py [values] [ranking]
"""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    folder, chosen = Path(__file__).parent, sys.argv[1:]
    del sys.argv[1:]
    for script in sorted(folder.glob("ablate_*.py"), reverse=True):
        if not chosen or script.stem.removeprefix("ablate_") in chosen:
            runpy.run_path(str(script), run_name="__main__")
