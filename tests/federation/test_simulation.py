from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from federation_rig import crowd, events_of, moment

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.partitions import read_partitions
from kinhash.rounds.census import Counts

DATA = synthetic.ratings(users=240, items=30, events=3600)


def platforms(data=DATA, count=3):
    return {f"p{at}": data.of_users(np.arange(at, len(data.users), count)) for at in range(count)}


def released(run):
    return [total.tolist() for total in run.released]


def test_a_run_has_models_totals_and_a_guarantee(tmp_path):
    frames = {name: events.to_frame() for name, events in platforms().items()}
    run = kh.simulate(frames, kh.Agreement(items=DATA.items, kind="ratings", value_range=(1, 5)))
    assert all(total.dtype == np.int64 and total.ndim == 1 for total in run.released)
    assert (run.guarantee.epsilon, run.guarantee.colluders, run.taken) == (4, 1, ())
    assert sum(run.bytes_sent.values()) > 3 * 8 * sum(map(len, run.released))
    run.models["p1"].save(tmp_path / "model")
    user = frames["p1"]["user"][0]
    assert kh.load(tmp_path / "model").recommend(user).ids == run.models["p1"].recommend(user).ids


def test_terms_taken_from_the_data_are_labelled():
    run = kh.simulate(platforms(), fit=False)
    assert run.taken == ("items", "value_range")
    assert "items and value_range taken from the data" in repr(run)


def test_the_seed_alone_decides_the_noise(monkeypatch):
    first = kh.simulate(platforms(), seed=1, fit=False)
    monkeypatch.setenv("KINHASH_THREADS", "1")
    backwards = dict(reversed(platforms().items()))
    assert released(kh.simulate(backwards, seed=1, fit=False)) == released(first)
    assert released(kh.simulate(platforms(), seed=2, fit=False))[0] != released(first)[0]


def test_a_model_gets_the_totals_without_its_own_part():
    run = kh.simulate(platforms(), kh.Agreement(privacy="aggregate", method="lsh"), fit=False)
    own = np.bincount(run.data["p0"].pairs.item, minlength=30)
    everyone, others = (prior.of(Counts)[0] for prior in (run.prior, run.priors["p0"]))
    assert np.array_equal(everyone.total[:, 0] - others.total[:, 0], own)
    assert (everyone.users, others.users) == (240, 160)


def test_catalogues_and_values_are_matched_by_name():
    data = synthetic.qos(users=90, items=20, events=1200, values=("rt", "tp"))
    frames = {name: events.to_frame() for name, events in platforms(data).items()}
    terms = {"kind": "qos", "privacy": "aggregate", "method": "simhash"}
    terms |= {"value_range": {"rt": (0, 20), "tp": (0, 900)}}
    terms |= {"better": {"rt": "lower", "tp": "higher"}}
    plain = kh.simulate(frames, kh.Agreement(items=data.items, **terms), fit=False)
    other = frames["p1"].reverse().with_columns(pl.col("item").cast(pl.String))
    frames["p1"] = kh.read(other, kind="qos", value=["tp", "rt"], better=terms["better"])
    mixed = kh.simulate(frames, kh.Agreement(items=data.items.texts[::-1], **terms), fit=False)
    assert released(mixed) == released(plain)


@pytest.mark.parametrize("method", ["factors", "lsh"])
def test_under_aggregate_a_rare_items_values_never_leave(method):
    def run(value):
        rows = {name: crowd(name, users=20) for name in "abc"}
        for name, users, item in [
            ("a", 9, 50),
            ("b", 9, 50),
            ("a", 2, 51),
            ("b", 1, 51),
            ("c", 1, 51),
        ]:
            rare = events_of([(f"{name}{user}", item, value) for user in range(users)])
            rows[name] = rows[name].extended(rare)
        terms = kh.Agreement(privacy="aggregate", method=method, value_range=(1, 5))
        return kh.simulate(rows, terms, fit=False)

    assert released(run(1)) == released(run(5))


def test_items_outside_the_catalogue_stay_local_and_are_still_recommended():
    terms = kh.Agreement(items=list(DATA.items)[:20], method="lsh", refine=True)
    with ThreadPoolExecutor(1) as executor:
        run = kh.simulate(platforms(), terms, executor=executor)
    assert all(len(release.items) <= 20 for release in run.prior.releases)
    user = next(iter(run.data["p0"].users))
    assert set(run.models["p0"].recommend(user, 30).ids) - set(terms.items)


def test_a_later_sync_adds_new_users_to_the_earlier_releases():
    first = kh.simulate(platforms(), kh.Agreement(method="lsh"), fit=False)
    later = first.sync({"p0": crowd("new", users=5)})
    assert [summary["users"] for summary in later.summaries.values()] == [5, 0, 0]
    assert {release.sync for release in later.prior.releases} == {1, 2}
    assert {release.sync for release in first.prior.releases} == {1}
    assert later.guarantee.epsilon_so_far <= 4


def test_periods_default_to_that_of_the_latest_event():
    rows = {name: crowd(name, at="2025-05-01") for name in "ab"}
    run = kh.simulate(rows, kh.Agreement(period="quarter", method="lsh"), fit=False)
    later = run.sync({"a": crowd("a", users=3, at="2025-08-01")})
    assert [run.summaries["a"]["users"], later.summaries["a"]["users"]] == [8, 3]
    assert later.guarantee.epsilon_so_far > run.guarantee.epsilon_so_far
    assert "so far" in str(later.guarantee)
    assert "so far" not in str(later.terms)  # the terms alone do not know what was spent
    with pytest.raises(kh.KinhashError, match="needs dates"):
        kh.simulate(platforms(), kh.Agreement(period="quarter"))


def test_a_shared_table_gives_no_platform_anothers_users():
    table = pl.DataFrame({"user": list(DATA.users), "group": [at % 4 for at in range(240)]})
    run = kh.simulate(platforms(), kh.Agreement(method="lsh"), users=table)
    assert run.models["p0"].data.users == run.data["p0"].users


@pytest.mark.parametrize(
    ("given", "terms", "words"),
    [
        ({}, {}, "maps names to data"),
        (platforms(count=2), {"privacy": "aggregate"}, "needs 3 members"),
        ({"a": DATA, "b": synthetic.implicit(users=9, items=9, events=30)}, {}, 'platform "b"'),
        (platforms(), {"privacy": "paper"}, "lsh or simhash"),
        (platforms(), {"method": "guess"}, "choose from"),
        (platforms(), {"better": "lower"}, "is better"),
        (platforms(), {"method": "lsh", "settings": {"tabels": 3}}, "no setting"),
    ],
)
def test_what_cannot_run_is_refused(given, terms, words):
    with pytest.raises(kh.KinhashError, match=words):
        kh.simulate(given, kh.Agreement(**terms))


def test_partitions_give_the_totals_of_the_same_events_in_memory(tmp_path):
    whole = platforms()
    for at, part in enumerate(platforms(whole["p0"], 2).values()):
        part.to_frame().write_parquet(tmp_path / f"{at}.parquet")
    with ThreadPoolExecutor(2) as executor:
        spread = kh.simulate(whole | {"p0": read_partitions(tmp_path, executor)}, fit=False)
    assert released(spread) == released(kh.simulate(whole, fit=False))


def test_platforms_names_come_back_as_they_went_in():
    run = kh.simulate(dict(enumerate(platforms().values())), kh.Agreement(method="lsh"))
    for field in (run.models, run.data, run.summaries, run.priors, run.bytes_sent):
        assert list(field) == [0, 1, 2]
        assert field["1"] is field[1]
    assert run.sync({0: crowd("new", users=2)}).summaries[0]["users"] == 2


def test_the_order_and_the_windows_end_are_taken_from_the_data_but_not_from_a_slip():
    rows = {"a": crowd("a", at="2025-05-01T09:00"), "b": crowd("b", at="2062-05-01")}
    run = kh.simulate(rows, kh.Agreement(method="lsh"), fit=False)
    assert (run.terms.ordered, run.taken[-2:]) == (True, ("ordered", "date"))
    assert run._federation.members["a"].record(run.terms)[1].until == moment("2025-05-02")
    given = kh.simulate(rows, kh.Agreement(method="lsh", ordered=False), until="2025", fit=False)
    assert given.taken == ("items", "value_range")


def test_absent_platforms_must_leave_a_quorum():
    run = kh.simulate(platforms(count=4), kh.Agreement(method="lsh"), absent=["p0"], fit=False)
    assert list(run.priors) == list(run.rounds[0].vectors) == ["p1", "p2", "p3"]
    with pytest.raises(kh.KinhashError, match="quorum of 3"):
        run.sync(absent=["p0", "p1"])
