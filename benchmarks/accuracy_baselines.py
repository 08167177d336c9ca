"""The baselines' MAE on WS-DREAM's response times, beside the published figures."""

import numpy as np
import protocols

from kinhash.models.registry import model_class

DENSITIES = (0.03, 0.05, 0.10)
PUBLISHED = {
    "user-mean": (0.877, 0.876, 0.875),
    "item-mean": (0.718, 0.702, 0.688),
    "upcc": (0.688, 0.636, 0.555),
    "p-uipcc": (None, 0.643, 0.569),
}


def cell(name, density, published):
    tasks = (protocols.wsdream(density, seed) for seed in protocols.SEEDS)
    mae = np.mean([task.score(model_class(name)().fit(task.train))["mae"] for task in tasks])
    return f"{mae:.3f}" + (f" ({published}, {mae / published - 1:+.1%})" if published else "")


if __name__ == "__main__":
    print("| Method |", " | ".join(f"{density:.0%}" for density in DENSITIES), "|")
    print("|---" * (len(DENSITIES) + 1) + "|")
    for name, figures in PUBLISHED.items():
        cells = (cell(name, *both) for both in zip(DENSITIES, figures, strict=True))
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
