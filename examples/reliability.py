"""Pick the best mirror for each site under a latency bound, from probes of which some failed."""

from pathlib import Path

import numpy as np

import kinhash as kh

# A made-up probe log. Each mirror has a place on a line, a jitter and a failure rate.
SITES = {"lisbon": 0.0, "frankfurt": 0.2, "helsinki": 0.35, "mumbai": 1.0, "sydney": 3.0}
MIRRORS = {
    "west": (0.05, 0.1, 0.0),
    "central": (0.2, 0.1, 0.6),  # the fastest for Frankfurt, when it answers
    "north": (0.4, 0.1, 0.0),
    "south": (0.9, 0.3, 0.0),
}
rng, lines = np.random.default_rng(0), ["site,mirror,seconds"]
for site, place in SITES.items():
    for mirror, (where, jitter, failing) in MIRRORS.items():
        for _ in range(60):
            seconds = (0.02 + 0.2 * abs(place - where)) * rng.lognormal(0, jitter)
            lines.append(f"{site},{mirror},{-1 if rng.random() < failing else round(seconds, 4)}")
Path("probes.csv").write_text("\n".join(lines))

# A negative value is a failed call.
probes = kh.read(
    "probes.csv", user="site", item="mirror", value="seconds", kind="qos", better="lower"
)
model = kh.Recommender().fit(probes)

for site in SITES:
    top = model.recommend(
        site, n=1, require={"seconds": "<=0.2", "success": ">=0.95"}, confidence=0.9
    )
    if top.ids:
        slow = model.predict(site, top.ids[0], quantile=0.95)
        print(f"{site}: {top.ids[0]}, with 95% of calls under {slow * 1000:.0f} ms")
    else:
        print(f"{site}: {top.note}")
