"""Forecasting and choosing services over time, on WS-DREAM 2 and the Seattle network.

    python benchmarks/accuracy_services.py [forecast] [replay] [sharing] [update] [--earlier]

`--earlier` runs on the slices before the tests, on which the settings were chosen.
"""

import copy
import sys
import time
from functools import cache

import numpy as np
import polars as pl
import protocols
from harness import data_folder

import kinhash as kh

SLICES = protocols.EARLIER_SLICES if "--earlier" in sys.argv else protocols.SLICES
SECONDS, START = 900, 1_700_006_400  # of a slice, and a midnight
PLATFORMS, PERIOD = 5, 8  # and the slices between syncs
CHOICES, PROBES, REPLAYED = 20, 5, 20  # services a site, its probes a slice, and slices


@cache
def cube(name):
    """Slices x sites x services, NaN where nothing was measured."""
    cells = pl.read_parquet(data_folder() / f"qos-over-time/{name}.parquet")
    at = tuple(cells[column].to_numpy() for column in ("slice", "user", "item"))
    values = np.full([axis.max() + 1 for axis in at], np.nan)
    values[at] = cells["rt"].to_numpy()
    return values


def sampled(name, seed=0):
    """The cube with 2% of its cells."""
    return np.where(np.random.default_rng(seed).random(cube(name).shape) < 0.02, cube(name), np.nan)


def calls(values, first=0, **options):
    at, user, item = np.nonzero(~np.isnan(values))
    rows = {"user": user, "item": item, "rt": values[at, user, item]}
    rows["time"] = START + SECONDS * (first + at)
    return kh.read(rows, kind="qos", better="lower", **options)


def rules(seen):
    """Each service's median, and each site's last value with that to fall back on."""
    filled = np.concatenate([seen.reshape(-1, seen.shape[2]), np.nanmedian(seen) + seen[0, :1] * 0])
    medians = np.ma.median(np.ma.masked_invalid(filled), axis=0).filled(np.nanmedian(seen))
    last = median = np.broadcast_to(medians, seen.shape[1:])
    for values in seen:
        last = np.where(np.isnan(values), last, values)
    return {"Last measurement": last, "Service's median": median}


def forecast():
    print("| Data | Last measurement | Service's median | kinhash | Inside 5% to 95% | Met |")
    for name, options in [("wsdream-2", {}), ("wsdream-2", {"timeout": 20}), ("seattle", {})]:
        rows, met = [], []
        for seed in protocols.SEEDS[: 1 if "--earlier" in sys.argv else None]:
            for at in SLICES[name]:
                seen, truth = sampled(name, seed)[:at], cube(name)[at]
                model = kh.Recommender().fit(calls(seen, **options))
                cells = np.nonzero(~np.isnan(truth))
                low, high = (model.predict(*cells, quantile=level) for level in (0.05, 0.95))
                guesses = [*(rule[cells] for rule in rules(seen).values()), model.predict(*cells)]
                errors = [np.abs(guess - truth[cells]).mean() for guess in guesses]
                rows.append([*errors, np.mean((low <= truth[cells]) & (truth[cells] <= high))])
                met.append([_met(model, truth, bound) for bound in (0.25, 0.5, 1)])
        met, picked = np.sum(met, axis=0).T
        shares = ", ".join(f"{m / max(p, 1):.1%} of {p}" for m, p in zip(met, picked, strict=True))
        *errors, inside = np.mean(rows, axis=0)
        errors = " | ".join(f"{error:.3f}" for error in errors)
        print(f"| {name} {options or ''} | {errors} | {inside:.1%} | {shares} |", flush=True)


def _met(model, truth, bound):
    """Of the services that qualify at confidence 0.9 for some sites, how many met the bound."""
    sites = model.data.users.values[::4].tolist()
    lists = model.recommend_all(999, users=sites, require={"rt": f"<={bound}"}, confidence=0.9)
    values = truth[lists["user"].to_numpy(), lists["item"].to_numpy()]
    return np.sum(values <= bound), np.sum(~np.isnan(values))


def replay():
    print("| Data | Probes | kinhash | Last measurement | Service's median |")
    for name in SLICES:
        for probing in ("none", "random", "suggested"):
            lost = " | ".join(f"{mean:.3f}" for mean in _replay(name, probing))
            print(f"| {name} | {probing} | {lost} |", flush=True)


def _replay(name, probing):
    """The mean latency lost against an oracle. A slice's probes inform the next one's choice."""
    truth, seen, first = cube(name), sampled(name), SLICES[name][0]
    rng, lost = np.random.default_rng(1), []
    model = kh.Recommender().fit(calls(seen[:first]))
    known = ~np.isnan(truth[first : first + REPLAYED]).all(axis=0)
    choices = {
        site: rng.choice(np.flatnonzero(known[site]), CHOICES, replace=False)
        for site in np.flatnonzero(known.sum(axis=1) >= CHOICES).tolist()
    }
    for at in range(first, first + REPLAYED):
        simple = rules(seen[:at]).values()
        for site, among in choices.items():
            if len(up := among[~np.isnan(truth[at, site, among])]):
                picks = model.recommend(site, 1, candidates=up.tolist()).ids
                picks += [up[rule[site, up].argmin()] for rule in simple]
                lost.append(truth[at, site, picks] - truth[at, site, up].min())
            if probing != "none":
                probed = rng.choice(among, PROBES, replace=False)
                if probing == "suggested":
                    probed = model.suggest_probes(site, PROBES, candidates=among.tolist()).ids
                seen[at, site, probed] = truth[at, site, probed]
        model.update(calls(seen[at : at + 1], at))
    return np.mean(lost, axis=0)


def sharing():
    """Five platforms under "aggregate", with a sync every two hours."""
    seen, truth = sampled("wsdream-2"), cube("wsdream-2")
    home, names = np.arange(seen.shape[1]) % PLATFORMS, range(PLATFORMS)

    def parts(first, last):
        return {
            str(n): calls(np.where((home == n)[:, None], seen[first:last], np.nan), first)
            for n in names
        }

    terms = kh.Agreement(
        items=range(seen.shape[2]),
        kind="qos",
        better="lower",
        value_range=(0, 20),
        privacy="aggregate",
        period="2h",
    )
    run, synced, errors = kh.simulate(parts(0, PERIOD), terms, fit=False), PERIOD, []
    for at in SLICES["wsdream-2"]:
        while synced + PERIOD <= at:
            run, synced = run.sync(parts(synced, synced + PERIOD)), synced + PERIOD
        pooled, found = kh.Recommender().fit(calls(seen[:at])), []
        for name, own in parts(0, at).items():
            cells = np.nonzero(~np.isnan(truth[at]) & (home == int(name))[:, None])
            alone, together = (kh.Recommender().fit(own, prior=p) for p in (None, run.priors[name]))
            found.append([m.predict(*cells) - truth[at][cells] for m in (alone, together, pooled)])
        errors.append(np.abs(np.hstack(found)).mean(axis=1))
        print(f"Slice {at}: alone, together, pooled", errors[-1].round(3), flush=True)
    alone, together, pooled = np.mean(errors, axis=0)
    recovered = (alone - together) / (alone - pooled)
    print(f"| {alone:.3f} | {together:.3f} | {pooled:.3f} | {recovered:.0%} |")


def update():
    for name in SLICES:
        seen, at = sampled(name), SLICES[name][0]
        model, costs = kh.Recommender().fit(calls(seen[:at])), []
        for later in range(at, at + 8):
            rows, began = calls(seen[later : later + 1], later), time.process_time()
            model.update(rows)
            costs.append(time.process_time() - began)
        began = time.process_time()
        copy.copy(model).refit()
        shares = np.array(costs) / (refit := time.process_time() - began)
        print(f"{name}: a refit takes {refit:.2f} s; updates take", *(f"{s:.1%}" for s in shares))


if __name__ == "__main__":
    for part in (forecast, replay, sharing, update):
        if part.__name__ in sys.argv or not set(sys.argv[1:]) - {"--earlier"}:
            part()
