"""Following services over time: planted outages, uncertainty, evidence and probes."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import kinhash as kh

SITES, SLICES, START = 24, 30, 1.7e9
SPEEDS = {f"m{n}": 0.1 * 1.25**n for n in range(10)}
OTHERS = [f"s{n}" for n in range(12, SITES)]  # They take no part in what is planted.


def read(rows, **options):
    frame = pl.DataFrame(rows, schema=["user", "item", "rt", "time"], orient="row")
    return kh.read(frame, kind="qos", better="lower", value="rt", **options)


def world(slices=SLICES, change=lambda site, mirror, at, rt: rt, stalls=0.05, share=0.3):
    rng = np.random.default_rng(0)
    rows = [
        (f"s{site}", mirror, speed * (1 + site % 3 / 4) * rng.lognormal(0, 0.1), at)
        for at in range(slices)
        for site in range(SITES)
        for mirror, speed in SPEEDS.items()
        if rng.random() < share
    ]
    rows = [(s, m, change(s, m, at, rt + 2 * (rng.random() < stalls)), at) for s, m, rt, at in rows]
    return [(s, m, rt, START + 900 * at) for s, m, rt, at in rows if rt is not None]


@pytest.fixture(scope="module", params=[0, 0.05], ids=["steady", "with stalls"])
def fitted(request):
    return kh.Recommender().fit(read(world(stalls=request.param)))


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


def report(model, at, calls):
    for site, mirror, rt in calls:
        model.update(read([(site, mirror, rt, START + 900 * at)]))


@pytest.mark.parametrize("outage", [5.0, -1.0], ids=["slow", "failing"])
def test_an_outage_and_a_recovery_reach_sites_that_did_not_measure(model, outage):
    def firsts():
        return {model.recommend(site, 1).ids[0] for site in [*OTHERS, "a new site"]}

    assert firsts() == {"m0"}
    report(model, SLICES, [(f"s{n}", "m0", outage) for n in range(5)])
    assert firsts() == {"m1"}
    if outage > 0:
        assert model.predict(OTHERS, "m0").min() > 2.5
    else:
        assert model.predict(OTHERS, "m0", value="success").max() < 0.5
    report(model, SLICES + 1, [(f"s{n}", "m0", 0.12) for n in range(5, 11)])
    assert model.predict(OTHERS, "m0").max() < 0.25
    assert model.predict(OTHERS, "m0", value="success").min() > 0.8


@pytest.mark.parametrize("outage", [5.0, -1.0], ids=["slow", "failing"])
def test_a_fit_knows_which_outage_is_over(outage):
    def change(site, mirror, at, rt):
        down = (mirror == "m0" and at >= SLICES - 2) or (mirror == "m1" and 10 <= at < SLICES - 3)
        return outage if down else rt

    model = kh.Recommender().fit(read(world(change=change)))
    for site in OTHERS:
        assert model.recommend(site).ids[-1] == "m0"
    assert model.predict(OTHERS, "m1").max() < 0.3
    assert model.predict(OTHERS, "m1", value="success").min() > 0.85


@pytest.mark.parametrize("site", ["s0", "a new site"])
def test_a_site_s_own_trouble_does_not_blame_the_services(model, site):
    before = model.predict(OTHERS[0], list(SPEEDS))
    report(model, SLICES, [(site, mirror, 20 * SPEEDS[mirror]) for mirror in list(SPEEDS)[:8]])
    np.testing.assert_allclose(model.predict(OTHERS[0], list(SPEEDS)), before, rtol=0.3)
    assert model.predict(site, "m9" if site == "s0" else "m7") > 3 * before[-1]


def test_a_broken_route_is_followed_by_its_site_alone(model):
    for at in range(SLICES, SLICES + 4):
        report(model, at, [("s0", "m0", 5.0), ("s0", "m1", 0.125), (f"s{at % 9 + 1}", "m0", 0.12)])
    assert model.predict("s0", "m0") > 2
    assert model.predict(OTHERS, "m0").max() < 0.25


def test_a_flaky_service_keeps_its_rate():
    rng = np.random.default_rng(1)
    rows = world(
        change=lambda _, mirror, at, rt: -1.0 if mirror == "m0" and rng.random() < 0.3 else rt
    )
    model = kh.Recommender().fit(read(rows))
    rates = model.predict(OTHERS, "m0", value="success")
    assert 0.6 < rates.min() <= rates.max() < 0.8
    assert model.predict(OTHERS, "m1", value="success").min() > 0.99
    report(model, SLICES, [(f"s{n}", "m0", -1.0) for n in range(9)])
    assert model.predict(OTHERS, "m0", value="success").max() < 0.3


def test_one_failure_condemns_nothing_and_a_second_only_its_route(model):
    report(model, SLICES, [("s0", "m0", -1.0)])
    assert model.predict("s0", list(SPEEDS), value="success").min() > 0.9
    report(model, SLICES + 1, [("s0", "m0", -1.0)])
    assert model.predict("s0", "m0", value="success") < 0.3
    assert model.predict(["s0", "s1"], ["m1", "m0"], value="success").min() > 0.9


def test_a_steady_service_comes_before_an_erratic_one_that_is_barely_faster():
    def change(site, mirror, at, rt):
        return rt + 3 * ((at + int(site[1:])) % 4 == 0) if mirror == "m0" else rt

    model = kh.Recommender().fit(read(world(change=change, stalls=0)))
    assert model.predict("s20", "m0") < model.predict("s20", "m1")
    assert model.recommend("s20", 1).ids == ["m1"]


def test_frequent_stalls_leave_the_forecast_at_the_median():
    rows = world(SLICES + 8, stalls=0.3)
    model = kh.Recommender().fit(read([row for row in rows if row[3] < START + 900 * SLICES]))
    sites, mirrors, rts, _ = zip(*rows[-500:], strict=True)
    forecasts = model.predict(list(sites), list(mirrors))
    assert 0.43 < np.mean(np.array(rts) < forecasts) < 0.57
    assert np.mean(forecasts < 1.5 * np.array(rts)) > 0.97


def test_one_stall_changes_little():
    model = kh.Recommender().fit(read(world()))
    report(model, SLICES, [("s0", "m0", 2.1)])
    assert model.predict(["s0", *OTHERS], "m0").max() < 0.2


def test_an_outage_without_times_reaches_other_sites():
    rows = [row[:3] for row in world()]
    model = kh.Recommender().fit(kh.read(rows, kind="qos", better="lower"))
    for site in range(6):
        model.update([(f"s{site}", "m0", 5.0)])
    assert all(model.recommend(site).ids.index("m0") >= 8 for site in OTHERS)


def test_a_history_counts_without_being_stored(model):
    assert model.recommend("s0", history={"m0": 5.0}).ids[-1] == "m0"
    assert model.recommend("s0").ids[0] == "m0"


def test_intervals_widen_with_age():
    def change(site, mirror, at, rt):
        number = int(mirror[1:])
        return None if mirror == "m4" and at > 8 else rt * 3 ** (at // (5 + number) % 2)

    model = kh.Recommender().fit(read(world(change=change, stalls=0)))

    def width(mirror):
        low, high = (model.predict("s20", mirror, quantile=level) for level in (0.05, 0.95))
        return high - low

    stale = width("m4")
    assert stale > width("m5")
    report(model, SLICES - 1, [(f"s{n}", "m4", 0.3) for n in range(6)])
    assert width("m4") < 0.8 * stale


def test_a_misdated_call_ages_nothing(model):
    before = model.predict(OTHERS, "m3", quantile=0.95)
    model.update(read([("s0", "m9", 0.75, 2.9e9)]))
    np.testing.assert_allclose(model.predict(OTHERS, "m3", quantile=0.95), before, rtol=1e-6)
    ages = model.refit().recommend("s20").evidence["age"]
    assert max(ages) <= 900


def test_a_fit_takes_in_many_updates_and_a_file_keeps_them(model, tmp_path):
    later = [row for row in world(SLICES + 4) if row[3] >= START + 900 * SLICES]
    model.update(read([(s, m, 4.0 if m == "m0" else rt, t) for s, m, rt, t in later]))
    assert not model.unfitted
    report(model, SLICES + 4, [("s0", "a new mirror", 0.5), ("s1", "m1", 0.2)])
    assert model.predict(OTHERS, "m0").min() > 2
    model.save(tmp_path / "model")
    assert kh.load(tmp_path / "model").recommend_all().equals(model.recommend_all())


def test_partitions_give_the_answers_of_a_fit_in_memory(tmp_path):
    def change(site, mirror, at, rt):
        return {"m0": 5.0, "m1": -1.0}.get(mirror, rt) if at >= SLICES - 2 else rt

    data = read(world(change=change))
    for part in range(3):
        data.take(data.user % 3 == part).to_frame().write_parquet(tmp_path / f"{part}.parquet")
    with ThreadPoolExecutor(1) as executor:
        parts = kh.read_partitions(tmp_path, executor, kind="qos", better="lower", value="rt")
        apart, whole = (kh.Recommender().fit(events).recommend("s20") for events in (parts, data))
        assert apart.ids == whole.ids
        assert whole.ids[-2:] == ["m0", "m1"]
        np.testing.assert_allclose(apart.scores, whole.scores, rtol=1e-3)
        for name in ("rt", "rt_high", "success", "own_calls", "other_calls", "age"):
            np.testing.assert_allclose(apart.evidence[name], whole.evidence[name], rtol=1e-3)


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize(
    ("name", "sites", "services"),
    [("wsdream-2", 20, 30), ("wsdream-2", 100, 30), ("seattle", 20, 30), ("seattle", 90, 20)],
)
def test_is_no_worse_than_medians_on_300_calls(real_data, name, sites, services, dated):
    cells = pl.read_parquet(real_data / f"qos-over-time/{name}.parquet")
    cells = cells.filter(pl.col("slice").is_between(20, 38)).with_columns(
        time=START + 900 * pl.col("slice").cast(int)
    )
    rng, errors = np.random.default_rng(0), []
    for _ in range(6):
        users, items = (
            rng.choice(np.unique(cells[side]), count, replace=False).tolist()
            for side, count in (("user", sites), ("item", services))
        )
        some = cells.filter(pl.col("user").is_in(users), pl.col("item").is_in(items))
        later, seen = some.filter(slice=38), some.filter(pl.col("slice") < 38)
        seen = seen[rng.choice(len(seen), 300, replace=False)]
        rows = seen.select("user", "item", "rt", *["time"] * dated)
        model = kh.Recommender().fit(kh.read(rows, kind="qos", better="lower"))
        medians = dict(seen.group_by("item").agg(pl.median("rt")).rows())
        rule = [medians.get(item, seen["rt"].median()) for item in later["item"]]
        ours = model.predict(later["user"].to_numpy(), later["item"].to_numpy())
        errors.append(np.abs([ours, rule] - later["rt"].to_numpy()).mean(axis=1))
    ours, rule = np.mean(errors, axis=0)
    assert ours <= rule


def test_a_query_on_a_saved_model_loads_no_compiler(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    script = """
import sys, kinhash as kh
model = kh.load(sys.argv[1])
model.recommend("s0", require={"rt": "<=1"}).evidence, model.suggest_probes("s0")
model.recommend(history={"m0": 1})
print(*{"numba", "scipy", "polars"} & set(sys.modules))
"""
    assert not subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"]).strip()


def test_evidence_says_whose_calls_and_how_old():
    rows = world(change=lambda site, mirror, at, rt: None if mirror == "m1" and at > 9 else rt)
    rows = [row for row in rows if row[:2] != ("s0", "m2")]
    items = pl.DataFrame({"item": [*SPEEDS, "rumour"], "rack": ["a"] * 2 + ["b"] * 8 + ["a"]})
    model = kh.Recommender().fit(read(rows), items=items)
    top = model.recommend("s0", 20)
    found = {row["item"]: row for row in top.to_frame().to_dicts()}
    for mirror in SPEEDS:
        own = [t for s, m, _, t in rows if (s, m) == ("s0", mirror)]
        times, row = [t for _, m, _, t in rows if m == mirror], found[mirror]
        assert (row["own_calls"], row["other_calls"]) == (len(own), len(times) - len(own))
        assert row["age"] == rows[-1][3] - max(times)
        assert row["own_age"] == (rows[-1][3] - max(own) if own else None)
        assert row["rt_low"] < row["rt"] == pytest.approx(model.predict("s0", mirror), rel=1e-5)
        assert row["rt"] < row["rt_high"]
    assert [found[m]["source"] for m in ("m0", "m2", "rumour")] == [
        "own",
        "other sites",
        "attributes",
    ]

    # Its attributes say that it is fast, but it comes last, and first only where it is alone.
    assert found["rumour"]["rt"] < found["m9"]["rt"]
    assert (top.ids[-1], found["rumour"]["measured"]) == ("rumour", False)
    assert "Nobody has measured 1" in top.note
    alone = model.recommend("s0", candidates=["m9", "rumour"], require={"rt": "<=0.5"})
    assert alone.ids == ["rumour"]
    assert (
        model.update([("s3", "rumour", 0.05)]).recommend("s3", 3).evidence["measured"] == [True] * 3
    )


def test_probes_go_to_close_rivals_of_which_little_is_known():
    def change(site, mirror, at, rt):
        return None if mirror == "m1" and (at or site != "s5") else rt

    model = kh.Recommender().fit(read([*world(change=change), ("s5", "m1", 0.15, START)]))
    probes = model.suggest_probes("s0", 10)
    assert "m1" in probes.ids[:2]
    assert "m9" not in probes.ids[:5]
    assert model.suggest_probes("s0", 1, candidates=["m7", "m8", "m9"]).ids[0] in ("m7", "m8")
    with pytest.raises(kh.KinhashError, match="QoS"):
        kh.Recommender().fit([("a", "x", 3.0)]).suggest_probes("a")


@pytest.mark.parametrize("dated", [True, False])
def test_a_time_out_means_at_least_that_long(dated):
    def change(site, mirror, at, rt):
        return {"m8": 0.93 + rt / 50, "m9": 1.0}.get(mirror, min(rt, 1.0))

    rows = [row if dated else row[:3] for row in world(change=change, stalls=0)]
    data = read(rows, timeout=1) if dated else kh.read(rows, kind="qos", better="lower", timeout=1)
    model = kh.Recommender().fit(data)
    assert model.recommend("s0").ids[-2:] == ["m8", "m9"]
    assert model.predict("s0", "m9") == model.predict("s0", "m9", quantile=0.95) == 1
    assert set(SPEEDS) - set(model.recommend("s0", require={data.schema.names[0]: "<=5"}).ids) == {
        "m9"
    }


@pytest.mark.parametrize("dated", [True, False])
def test_one_absurd_value_does_no_harm(dated):
    def predictions(rows):
        data = read(rows) if dated else kh.read([r[:3] for r in rows], kind="qos", better="lower")
        return kh.Recommender().fit(data).predict("s20", list(SPEEDS))

    rows = world(10)
    np.testing.assert_allclose(
        predictions([*rows, ("s0", "m0", 1.7e9, START + 900 * 5)]), predictions(rows), rtol=0.15
    )
