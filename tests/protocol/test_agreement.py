import json
import random
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from federation_rig import moment

from kinhash import Agreement, KinhashError
from kinhash.privacy.keys import Identity, digest
from kinhash.protocol.forecast import Forecast
from kinhash.protocol.guarantee import Guarantee
from kinhash.protocol.periods import period_name, span_of


def keys(count):
    return {f"m{at}": Identity(digest(str(at))).public for at in range(count)}


def terms(**changes):
    usual = {"items": [3, 1, 2], "kind": "ratings", "value_range": (1, 5), "members": keys(3)}
    return Agreement(**usual | changes)


@pytest.mark.parametrize(
    "items",
    [
        ["1", "2", "3"],
        np.array([2, 3, 1, 1]),
        pl.Series([3, 2, 1]),
        pd.DataFrame({"item": [1, 3, 2]}),
        {1, "2", 3},
    ],
)
def test_the_fingerprint_ignores_the_catalogues_order_and_types(items):
    members = dict(reversed(keys(3).items()))
    assert terms(items=items, members=members, epsilon=4).fingerprint == terms().fingerprint


def test_every_term_changes_the_fingerprint():
    changes = {
        "items": ["1", "2", "03"],
        "kind": "qos",
        "value_range": (0, 5),
        "better": "higher",
        "method": "lsh",
        "privacy": "aggregate",
        "epsilon": 3,
        "delta": 1e-7,
        "period": "month",
        "colluders": 2,
        "min_rows": 2,
        "min_users": 6,
        "refine": True,
        "seed": 1,
        "settings": {"tables": 3},
        "members": keys(4),
        "relay": "https://localhost",
        "certificate": "text",
        "amends": ("0" * 64,),
        "max_syncs": 4,
        "ordered": True,
        "recent": "7d",
        "quorum": 3,
        "wait": "1h",
        "categories": {"tea": [1]},
    }
    apart = {"signatures", "handovers", "version"}
    assert set(Agreement.__dataclass_fields__) - set(changes) == apart
    usual = terms(period="year")
    fingerprints = {replace(usual, **{name: value}).fingerprint for name, value in changes.items()}
    assert len(fingerprints | {usual.fingerprint}) == len(changes) + 1


def test_categories_publish_no_item_outside_the_catalogue():
    own = {"tea": [1, "unreleased"], "secret line": ["prototype"]}
    for agreement in (terms(categories=own), terms().amend(categories=own)):
        assert json.loads(agreement.to_text())["categories"] == {"tea": ["1"]}


def test_format_1_keeps_its_fingerprint_and_needs_every_member_until_it_is_amended():
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / "0.1.0-nodes.zip") as archive:
        text = archive.read("ranking-synced/agreement.json").decode()
        expected = json.loads(archive.read("expected.json"))["ranking-synced"]["a"]["fingerprint"]
    old = Agreement.from_text(text)
    assert (old.fingerprint, old.to_text()) == (expected, text)
    larger = old.amend(add=keys(4))
    assert (larger.version, larger.needed, larger.window, larger.ordered) == (2, 7, None, False)
    assert larger.amend(quorum=5).needed == 5
    with pytest.raises(KinhashError, match="format 1 has no"):
        Agreement.from_text(text.replace('"seed"', '"quorum": 3, "seed"'))


def test_any_two_quorums_share_two_members():
    needed = [terms(members=keys(count)).needed for count in (2, 3, 4, 5, 6, 7, 10, 50)]
    assert needed == [2, 3, 3, 4, 4, 5, 7, 34]
    assert terms(members=keys(7), privacy="aggregate").needed == 7
    assert not Guarantee.of(terms(members=keys(7))).catches_rollback
    assert Guarantee.of(terms(members=keys(7), quorum=6)).catches_rollback


def test_the_file_keeps_ids_values_and_signatures(tmp_path):
    ranges, better = {"tp": (0, 900), "rt": (0, 20)}, {"rt": "lower", "tp": "higher"}
    saved = terms(items=["007", 7, "Zoë", "NA"], kind="qos", value_range=ranges, better=better)
    saved.signed_by(Identity(digest("1"))).save(tmp_path / "terms.json")
    text = (tmp_path / "terms.json").read_text()
    (tmp_path / "mailed.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    loaded = Agreement.load(tmp_path / "mailed.json")
    assert loaded.fingerprint == saved.fingerprint
    assert (list(loaded.items), loaded.names) == ([7, "NA", "007", "Zoë"], ("tp", "rt"))
    assert list(loaded.signatures) == ["m1"]
    with pytest.raises(KinhashError, match="changed after 'm1' signed"):
        Agreement.from_text(text.replace('"epsilon": 4.0', '"epsilon": 40.0'))
    with pytest.raises(KinhashError, match=r"version 3 .* upgrade"):
        Agreement.from_text(text.replace('"version": 2', '"version": 3'))


def test_a_malformed_file_raises_only_our_error():
    whole, choose = json.loads(terms().to_text()), random.Random(0).choice
    junk = [None, True, -1, 1e999, 10**400, "", "\ud800", [], [[]], [None], {}, {"a": {}}, {"a": 1}]
    texts = [json.dumps(whole | {name: value}) for name in [*whole, "other"] for value in junk]
    texts += [json.dumps(whole)[: choose(range(400))] for _ in range(50)] + ["[" * 10**5, b"\xff"]
    refused = 0
    for text in texts:
        try:
            str(Agreement.from_text(text)).encode(errors="replace")
        except KinhashError:
            refused += 1
    assert refused > 0.8 * len(texts)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"members": keys(7), "quorum": 4}, "give 5 to 7"),
        ({"members": keys(7), "quorum": 6, "privacy": "aggregate"}, "give 7 to 7"),
        ({"max_syncs": 4}, "give period="),
        ({"max_syncs": 10**6, "period": "day"}, "only noise"),
        ({"categories": {"a": "tea"}}, "maps names to ids"),
        ({"categories": {"tea": [1], "pots": ["1"]}}, "twice"),
        ({"items": None, "categories": {"tea": ["th\u00e9"], "pots": ["the\u0301"]}}, "twice"),
        ({"recent": "lately"}, "recent is 'lately'"),
        ({"privacy": "aggregate", "members": keys(2)}, "needs 3 members"),
        ({"members": keys(7), "colluders": 2}, "give 3 to 6"),
        ({"colluders": 3}, "give 1 to 2"),
        ({"members": {"a": "0" * 64, "b": "0" * 64}}, "same key"),
        ({"value_range": (5, 1)}, "the lower"),
        ({"value_range": 5}, "two numbers"),
        ({"kind": "implicit"}, "leave value_range out"),
        ({"kind": "qos", "value_range": (-1, 5)}, "failed call"),
        ({"items": "catalogue.csv"}, "catalogue's ids"),
        ({"items": []}, "empty"),
        ({"period": "often"}, "month"),
        ({"min_users": 1}, "from 3 up"),
    ],
)
def test_unsound_terms_are_refused(changes, words):
    with pytest.raises(KinhashError, match=words):
        terms(**changes)


@pytest.mark.parametrize(("members", "colluders"), [(2, 1), (3, 1), (4, 1), (5, 2), (50, 24)])
def test_just_under_half_may_collude(members, colluders):
    assert terms(members=keys(members)).tolerated == colluders


def test_an_amendment_stays_in_its_federation_and_keeps_its_budget():
    first = terms()
    third = first.amend(items=[9]).amend(add={"new": "0" * 64}, remove=["m0"])
    assert third.federation == first.federation == first.fingerprint != third.fingerprint
    assert (list(third.items), list(third.members)) == ([1, 2, 3, 9], ["m1", "m2", "new"])
    with pytest.raises(KinhashError, match="cannot change epsilon"):
        first.amend(epsilon=8)
    with pytest.raises(KinhashError, match="cannot remove"):
        first.amend(remove=["nobody"])


def test_the_guarantee_is_weaker_if_all_collude_unless_they_may():
    usual = Guarantee.of(terms(members=keys(9)))
    assert (usual.epsilon, usual.delta, usual.colluders) == (4, 1e-6, 4)
    assert 9.5 < usual.epsilon_if_all_collude < 10.5  # five times the rho
    assert "4 of the 9 members" in str(usual)
    strict = Guarantee.of(terms(members=keys(9), colluders=8))
    assert strict.epsilon_if_all_collude == pytest.approx(4)
    assert "promises nothing" in str(Guarantee.of(terms(privacy="paper", method="lsh")))


@pytest.mark.parametrize(
    ("period", "when", "span"),
    [
        ("quarter", None, "2024-10-01 to 2024-12-31"),
        ("3mo", "2024-Q2", "2024-04-01 to 2024-06-30"),
        ("Month", "2024-02", "2024-02-01 to 2024-02-29"),
        ("1y", "2024-06-15", "2024-01-01 to 2024-12-31"),
        ("week", "2025-01-01", "2024-12-30 to 2025-01-05"),
        ("2h", "2025-01-01T05:30", "2025-01-01 04:00 to 2025-01-01 06:00"),
    ],
)
def test_periods_follow_the_calendar(period, when, span):
    assert str(span_of(period_name(period), when, moment("2025-02-03"))) == span


@pytest.mark.parametrize("when", ["2025-Q3", "spring", "2024-13", "0001"])
def test_a_future_or_unreadable_period_is_refused(when):
    with pytest.raises(KinhashError, match="period"):
        span_of("quarter", when, moment("2025-02-03"))


def test_the_forecast_follows_users_and_epsilon():
    shop = terms(items=range(4000), members=keys(10))
    verdicts = [Forecast.of(shop, users).verdict for users in (300, 6000, 100_000)]
    assert verdicts == ["swamped", "partial", "clear"]
    assert "aggregate" in str(Forecast.of(shop, 300))
    assert Forecast.of(replace(shop, epsilon=0.2), 6000).verdict == "swamped"


def test_the_words_for_aggregate_say_what_one_user_can_stand_behind():
    shared = {"members": keys(3), "privacy": "aggregate", "value_range": (0, 9)}
    words = str(terms(kind="ratings", **shared))
    assert "Those over pairs of items may rest on one user" in words
    assert "solve for the others' values" not in words
    assert "solve for the others' values" in str(terms(kind="qos", **shared))
