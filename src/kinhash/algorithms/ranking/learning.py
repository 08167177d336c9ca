"""Learning the blend from what users took next.

Four fits follow one another: what is popular now, which new item a user takes, which of their own
they take again, and how those two kinds of item mix in one list.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kinhash.algorithms.ranking import cells, retrieval, settings, softmax
from kinhash.algorithms.ranking.blend import CARRY, LATENT, POPULAR, Blend, Evidence
from kinhash.algorithms.ranking.histories import Histories
from kinhash.algorithms.ranking.ranker import Ranker, Seen, UserRows
from kinhash.algorithms.ranking.signals import repeats
from kinhash.algorithms.ranking.softmax import LINEAR, Choices, Weights
from kinhash.algorithms.ranking.validation import Cases
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.sparse import find
from kinhash.kernels.threads import in_blocks

# Random items on each shortlist, so that no weight is learned that would lift the long tail.
_GUARDS = 8
# Own and new items are mixed on lists of the usual length.
_MIXED = 10
# Beside its neighbours, a shortlist takes only from this many of the most popular items.
_DEPTH = 1024
_BLOCK = 256


def learn(folds: Iterable[tuple[Evidence, Cases]]) -> Blend:
    """Take one fold after another, until they hold enough cases."""
    used, popular, new = [], [], []
    for evidence, cases in folds:
        used.append((evidence, cases))
        usual = used[0][0].usual
        popular.append(_popular_choices(evidence, cases))
        levels = usual.popular.keys()
        blend = replace(usual, popular=softmax.fit(popular, usual.popular, levels, signed=False))
        new.append(_new_choices(evidence, cases, evidence.ranker(blend)))
        if sum(np.count_nonzero(choices.taken) for choices in new) >= settings.ENOUGH_CASES:
            break
    blend = replace(blend, new=softmax.fit(new, blend.new, levels, guards=_GUARDS))
    return replace(blend, again=_learn_repeats(used, blend))


def _popular_choices(evidence: Evidence, cases: Cases) -> Choices:
    """All held-out events, as one user's choices from the whole catalogue."""
    inputs = {(LINEAR, name): level[None] for name, level in evidence.levels.items()}
    offset = np.where(evidence.known, 0, -np.inf)
    return Choices(inputs, (cases.counts * evidence.known)[None], offset[None])


def _new_choices(evidence: Evidence, cases: Cases, ranker: Ranker) -> Choices:
    """Every signal on shortlists of new items, for the users who took one of theirs."""
    lists = _top(ranker, cases.shown, settings.SHORTLIST, "hide", ~evidence.known)[0]
    taken = _taken(cases.hidden, lists)
    telling = taken.sum(axis=1) > 0
    shown, lists, taken = cases.shown.of_users(telling), lists[telling], taken[telling]
    random = np.random.default_rng(evidence.fold.seed)
    guards = random.choice(np.flatnonzero(evidence.known), size=(len(lists), _GUARDS))
    doubled = (guards[:, :, None] == lists[:, None]).any(axis=2) | (_pairs(shown, guards) >= 0)
    lists = np.hstack([lists, np.where(doubled, -1, guards)], dtype=np.int32)
    inputs = _signals_at(evidence, shown, lists.clip(0))
    inputs[LINEAR, POPULAR] = np.log(ranker.popularity[lists].clip(1e-300))
    return Choices(inputs, np.pad(taken, ((0, 0), (0, _GUARDS))), _gaps(lists))


def _signals_at(evidence: Evidence, users: Histories, lists: Ints) -> dict[tuple[str, str], Floats]:
    """By group and name, each input to the logits of users x listed items."""
    pattern = np.arange(len(lists) + 1) * lists.shape[1], lists.ravel()
    views, (factors, filters) = users.views(evidence.views), evidence.latent
    inputs = {(LINEAR, name): level[lists] for name, level in evidence.levels.items()}
    for at, view in enumerate(evidence.views):
        for name, (table, unit) in evidence.tables.items():
            if (view, name) in evidence.usual.new:
                inputs[view, name] = cells.follow(users, views[at], table, *pattern) / unit
        if own := {name: gains for name, (its, gains, _) in filters.items() if its == at}:
            unfiltered = replace(factors, gains=np.ones_like(factors.gains[:1]))
            sums = cells.user_vectors(unfiltered, users.starts, users.item, views[at : at + 1])
            for name, gains in own.items():
                inputs[LATENT, name] = cells.dots(sums * gains, factors.vectors, *pattern)
    return {key: found.reshape(lists.shape) for key, found in inputs.items()}


def _learn_repeats(folds: list[tuple[Evidence, Cases]], blend: Blend) -> Weights:
    """First the order of a user's own items, and then, keeping it, their place among new ones."""
    carry, seen = (LINEAR, CARRY), (LINEAR, "seen")
    repeated = (find(c.shown.starts, c.shown.item, c.hidden.user, c.hidden.item) for _, c in folds)
    if all((pairs < 0).all() for pairs in repeated):
        # No repeat in so many ordered events makes one about that unlikely.
        events = sum(cases.counts.sum() for evidence, cases in folds if evidence.fold.ordered)
        return blend.again | {carry: 1.0, seen: -float(np.log1p(events))}
    own = [_own_choices(evidence, cases, evidence.ranker(blend)) for evidence, cases in folds]
    order = softmax.fit(own, blend.again)
    mixed = [_mixed_choices(cases, e.ranker(replace(blend, again=order))) for e, cases in folds]
    place = softmax.fit(mixed, {(LINEAR, name): 0.0 for name in repeats.OF_USER} | {carry: 1.0})
    scale = max(place.pop(carry), softmax.LEAST_OUTER)
    place[seen] += settings.REPEAT_MARGIN
    return {key: scale * weight + place.get(key, 0) for key, weight in order.items()}


def _own_choices(evidence: Evidence, cases: Cases, ranker: Ranker) -> Choices:
    """Shortlists of users' own items."""
    own, logits = _top(ranker, cases.shown, settings.SHORTLIST // 2, "only")
    pair, listed = _pairs(cases.shown, own), own >= 0
    inputs = dict(zip(repeats.USUAL, cases.shown.kept(repeats.features)[:, pair], strict=True))
    inputs |= {name: level[own] for name, level in evidence.levels.items()}
    offsets = np.where(listed, ranker.repeats.offsets(cases.shown)[pair], 0)
    inputs[CARRY] = np.where(listed, logits - offsets, 0) / ranker.repeats.carry
    linear = {(LINEAR, name): x for name, x in inputs.items()}
    return Choices(linear, _taken(cases.hidden, own), _gaps(own))


def _mixed_choices(cases: Cases, ranker: Ranker) -> Choices:
    """Each user's best own items and best new ones, on one shortlist."""
    own, own_logits = _top(ranker, cases.shown, _MIXED, "only")
    new, new_logits = _top(ranker, cases.shown, _MIXED, "hide")
    features = cases.shown.kept(repeats.features)[:, _pairs(cases.shown, own)]
    of_own = dict(zip(repeats.USUAL, features, strict=True)) | {CARRY: own_logits}
    listed, nothing = own >= 0, np.zeros(new.shape)
    inputs = {(LINEAR, n): np.hstack([np.where(listed, x, 0), nothing]) for n, x in of_own.items()}
    taken = _taken(cases.hidden, np.hstack([own, new]))
    return Choices(inputs, taken, np.hstack([_gaps(own), new_logits]))


def _top(
    ranker: Ranker, users: Histories, n: int, seen: Seen, excluded: Mask | None = None
) -> tuple[Ints, Floats]:
    """`retrieval.top` on all threads."""
    rows = UserRows.of(ranker, users, hide_seen=seen == "hide")

    def block(start: int, stop: int) -> tuple[Ints, Floats]:
        some = rows._replace(starts=rows.starts[start : stop + 1])
        return retrieval.top(ranker, some, n, excluded, seen, _DEPTH)

    items, logits = zip(*in_blocks(block, max(users.user_count, 1), _BLOCK), strict=True)
    return np.concatenate(items), np.concatenate(logits)


def _pairs(histories: Histories, lists: Ints) -> Ints:
    """Where each user's listed items lie among their pairs, or -1."""
    return find(histories.starts, histories.item, np.arange(len(lists))[:, None], lists)


def _taken(hidden: Histories, lists: Ints) -> Floats:
    """What each listed item's being taken counts for: most if it came in the very next basket.

    A user counts by the root of how much they took, so that the busiest do not decide.
    """
    ago = hidden.steps_ago
    waited = hidden.greatest(ago)[hidden.user] - hidden.of_pairs(np.maximum, ago)
    taken = np.append(hidden.preference / np.sqrt(waited + 1), 0)[_pairs(hidden, lists)]
    return taken / np.sqrt(taken.sum(axis=1, keepdims=True).clip(1))


def _gaps(lists: Ints) -> Floats:
    return np.where(lists >= 0, 0, -np.inf)
