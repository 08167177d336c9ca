"""The papers' protocols, driven over real payloads."""

from dataclasses import replace

import numpy as np
import pytest

import kinhash as kh
from kinhash.algorithms.neighbours import published
from kinhash.algorithms.neighbours.published_messages import Answer, Ask, Hello, Index, Sum
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.data.packing import pack, unpack
from kinhash.models.registry import model_class

EVERY_WAY = [(method, refine) for method in ("lsh", "simhash") for refine in (False, True)]


def agreement(data, method="lsh", refine=False, **terms):
    return kh.Agreement(items=data.items, method=method, privacy="paper", refine=refine, **terms)


def split(data, count):
    return {f"p{at}": data.take(data.user % count == at).trimmed() for at in range(count)}


def run(terms, platforms, earlier=None, tamper=lambda name, payload: payload):
    """Every member's outcome, and what each sent by round. `tamper` alters what p0 sends."""
    memory = {name: unpack(published.Memory, pack(o.memory)) for name, o in (earlier or {}).items()}
    members = {
        name: published.sync(terms, name, list(platforms), data, memory.get(name))
        for name, data in platforms.items()
    }
    outcomes, sent, heard = {}, {}, dict.fromkeys(platforms)
    while not outcomes:
        steps = {}
        for name, member in members.items():
            try:
                steps[name] = member.send(heard[name])
                sent[steps[name].name, name] = steps[name]
            except StopIteration as stop:
                outcomes[name] = stop.value
        for name in steps:
            heard[name] = {by: step.payload_for(name) for by, step in steps.items() if by != name}
            if "p0" in heard[name]:
                heard[name]["p0"] = tamper(steps["p0"].name, heard[name]["p0"])
    return outcomes, sent


def fitted(terms, data, outcome=None):
    model = model_class(terms.method)(seed=terms.seed, refine=terms.refine, **terms.settings)
    return model.fit(data, neighbours=outcome and outcome.neighbours)


def assert_as_pooled(terms, data, platforms, outcomes):
    pooled, items = fitted(terms, data), data.items.values
    for name, own in platforms.items():
        model = fitted(terms, own, outcomes[name])
        pairs = np.repeat(own.users.values, len(items)), np.tile(items, len(own.users))
        for value in data.schema.names:
            (ours, fallback), theirs = (m.estimate(*pairs, value=value) for m in (model, pooled))
            assert np.array_equal(fallback, theirs[1])
            assert np.array_equal(ours[~fallback], theirs[0][~fallback])
        reasons = (m.explain(own.users.values[0], items[0]).reasons for m in (model, pooled))
        ours, theirs = ([row | {"platform": ""} for row in rows] for rows in reasons)
        assert ours == theirs


@pytest.fixture(scope="module")
def ratings():
    return synthetic.ratings(450, 80, 6000).trimmed()


@pytest.mark.parametrize("count", [1, 3, 30])
@pytest.mark.parametrize(("method", "refine"), EVERY_WAY)
def test_any_split_gives_the_pooled_neighbours_and_predictions(ratings, method, refine, count):
    terms, platforms = agreement(ratings, method, refine, seed=4), split(ratings, count)
    assert_as_pooled(terms, ratings, platforms, run(terms, platforms)[0])


@pytest.mark.parametrize(("method", "refine"), EVERY_WAY)
@pytest.mark.parametrize("kind", ["implicit", "qos"])
def test_so_does_every_kind_of_data(method, refine, kind):
    options = {"values": ("rt", "tp"), "failures": 0.1} if kind == "qos" else {}
    data = getattr(synthetic, kind)(90, 40, 900, text_ids=True, **options).trimmed()
    terms, platforms = agreement(data, method, refine), split(data, 3)
    assert_as_pooled(terms, data, platforms, run(terms, platforms)[0])


def test_only_the_neighbours_asked_for_have_their_rows_sent(ratings):
    terms = agreement(ratings, settings={"tables": 2, "neighbours": 2})
    platforms = split(ratings, 5)
    outcomes, sent = run(terms, platforms)
    model = fitted(terms, platforms["p0"], outcomes["p0"])
    reasons = [row for user in platforms["p0"].users for row in model.explain(user).reasons]
    answer = unpack(Answer, sent["answer", "p1"].payload_for("p0"))
    assert set(answer.users) == {row["neighbour"] for row in reasons if row["platform"] == "p1"}
    assert 0 < len(answer.users) < len(platforms["p1"].users)


def test_one_id_on_two_platforms_is_two_people(ratings):
    terms, apart = agreement(ratings), split(ratings, 2)
    clashing = {name: replace(d, users=Ids(np.arange(len(d.users)))) for name, d in apart.items()}
    models = [fitted(terms, p["p0"], run(terms, p)[0]["p0"]) for p in (apart, clashing)]
    assert np.allclose(*(model.recommend_all()["score"] for model in models))
    assert {str(name)[:3] == "p1/" for name in models[1].similar_users(0, 50).ids} == {True, False}


@pytest.mark.parametrize("refine", [False, True])
def test_a_later_sync_sends_only_what_changed(ratings, refine):
    terms = agreement(ratings, refine=refine)
    newcomer, returning, leaver = 3, 6, 9
    late = (ratings.user == newcomer) | (np.arange(len(ratings)) == ratings.starts[returning])
    first = run(terms, split(ratings.take(~late), 3))[0]
    now = ratings.take(ratings.user != leaver)
    outcomes, sent = run(terms, split(now, 3), first)
    news, none = (unpack(Index, sent["index", name].to_all) for name in ("p0", "p1"))
    assert news.changed[0].users == ratings.users.take([newcomer, returning])
    assert news.removed[0] == ratings.users.take([leaver])
    assert len(none.changed[0].users) == len(none.removed[0]) == 0
    assert len({outcome.memory.digest() for outcome in outcomes.values()}) == 1
    if not refine:
        assert_as_pooled(terms, now, split(now, 3), outcomes)


def test_a_member_with_another_memory_or_none_makes_all_start_afresh():
    data = synthetic.ratings(30, 20, 300, text_ids=True)
    terms, platforms = agreement(data), split(data, 3)
    first = run(terms, platforms)[0]
    other = run(terms, split(data.without(data.users.take([9])), 3))[0]
    for earlier in (first | {"p0": other["p0"]}, {"p1": first["p1"]}):
        sent = run(terms, platforms, earlier)[1]
        assert unpack(Index, sent["index", "p1"].to_all).changed[0].users == platforms["p1"].users


def test_items_outside_the_catalogue_stay_at_home_and_are_still_recommended(ratings):
    terms = replace(agreement(ratings), items=ratings.items.take(np.arange(40)))
    platforms = split(ratings, 2)
    outcomes, sent = run(terms, platforms)
    assert unpack(Answer, sent["answer", "p0"].payload_for("p1")).rows.item.max() < 40
    lists = fitted(terms, platforms["p0"], outcomes["p0"]).recommend_all()
    assert set(lists["item"]) - set(terms.catalogue)


def test_a_federated_model_saves_updates_and_forgets(ratings, tmp_path):
    terms, platforms = agreement(ratings, refine=True), split(ratings, 3)
    own, outcome = platforms["p1"], run(terms, platforms)[0]["p1"]
    fitted(terms, own.take(own.user > 1), outcome).save(tmp_path / "model")
    model = kh.load(tmp_path / "model").update(own.take(own.user <= 1))
    whole, user = fitted(terms, own, outcome), own.users.values[own.user.min()]
    assert list(model.recommend(user)) == list(whole.recommend(user))
    assert model.refit().recommend_all().equals(whole.recommend_all())
    assert model.forget(own.users.values[0]).recommend(own.users.values[0]).fallback


def test_indexes_of_different_seeds_do_not_mix(ratings):
    terms, platforms = agreement(ratings), split(ratings, 2)
    with pytest.raises(kh.KinhashError, match=r"seed=0.*seed=1"):
        fitted(replace(terms, seed=1), platforms["p0"], run(terms, platforms)[0]["p0"])
    other = next(published.sync(replace(terms, seed=1), "p0", ["p0", "p1"], platforms["p0"]))
    with pytest.raises(kh.KinhashError, match="p0 hashes with another seed"):
        run(terms, platforms, tamper=lambda name, payload: other.to_all)


def with_rows(answer, **changes):
    return replace(answer, rows=replace(answer.rows, **changes))


def with_entries(index, **changes):
    return replace(index, changed=(replace(index.changed[0], **changes),))


FAULTS = [
    ("hello", Hello, lambda m: replace(m, version=2)),
    ("hello", Hello, lambda m: "hello"),
    ("refine 3", Sum, lambda m: Sum(m.own[:1])),
    ("refine 3", Sum, lambda m: Sum(m.own * np.nan)),
    ("index", Index, lambda m: replace(m, removed=())),
    ("index", Index, lambda m: with_entries(m, entries=m.changed[0].entries[:, :3])),
    ("index", Index, lambda m: with_entries(m, users=Ids(m.changed[0].users.values[::-1]))),
    ("ask", Ask, lambda m: Ask(Ids.of([10**9]))),
    ("ask", Ask, lambda m: Ask(Ids(np.array([None], dtype=object)))),
    ("answer", Answer, lambda m: replace(m, users=Ids.of([1]))),
    ("answer", Answer, lambda m: with_rows(m, item=m.rows.item + 10**6)),
    ("answer", Answer, lambda m: with_rows(m, item=m.rows.item * 0)),
    ("answer", Answer, lambda m: with_rows(m, starts=m.rows.starts[::-1])),
    ("answer", Answer, lambda m: with_rows(m, values=m.rows.values * np.inf)),
]


@pytest.mark.parametrize(("step", "shape", "spoil"), FAULTS)
def test_a_faulty_message_is_refused_by_its_sender_s_name(ratings, step, shape, spoil):
    def tamper(name, payload):
        return pack(spoil(unpack(shape, payload))) if name == step else payload

    with pytest.raises(kh.KinhashError, match=r"^p0 "):
        run(agreement(ratings, refine=True), split(ratings, 2), tamper=tamper)
