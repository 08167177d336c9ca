"""`python -m kinhash`."""

import sys

from kinhash.cli.main import main

sys.exit(main())
