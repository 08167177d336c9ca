"""Learning the blend from what users took next.

Four fits follow one another: what is popular now, which new item a user takes, which of their own
they take again, and how those two kinds of item mix in one list.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from kinhash.algorithms.ranking import cells, retrieval, settings, softmax
from kinhash.algorithms.ranking.blend import CARRY, LATENT, POPULAR, Blend, Evidence
from kinhash.algorithms.ranking.histories import Histories
from kinhash.algorithms.ranking.neighbours import arrays
from kinhash.algorithms.ranking.ranker import Ranker, UserRows
from kinhash.algorithms.ranking.signals import repeats
from kinhash.algorithms.ranking.softmax import LINEAR, Choices, Weights
from kinhash.algorithms.ranking.validation import Cases
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import find

Trial: TypeAlias = tuple[Evidence, Cases]

# Random items on each shortlist, so that no weight is learned that would lift the long tail.
_GUARDS = 8
# Own and new items are mixed on lists of the usual length.
_MIXED = 10


def learn(trials: Iterable[Trial]) -> Blend:
    """Take one fold after another, until they hold enough cases."""
    used, popular, new = [], [], []
    for evidence, cases in trials:
        used.append((evidence, cases))
        usual = used[0][0].usual()
        popular.append(_popular_choices(evidence, cases))
        blend = replace(usual, popular=softmax.fit(popular, usual.popular, signed=False))
        new.append(_new_choices(evidence, cases, blend))
        if sum(map(len, new)) >= settings.ENOUGH_CASES:
            break
    blend = replace(blend, new=softmax.fit(new, blend.new, guards=_GUARDS))
    return replace(blend, again=_learn_repeats(used, blend))


def _popular_choices(evidence: Evidence, cases: Cases) -> Choices:
    """All held-out events, as one user's choices from the whole catalogue."""
    inputs = {name: level[None] for name, level in evidence.levels.items()}
    offset = np.where(evidence.known, 0, -np.inf)
    return Choices.of({LINEAR: inputs}, (cases.counts * evidence.known)[None], offset[None])


def _new_choices(evidence: Evidence, cases: Cases, blend: Blend) -> Choices:
    """Every signal on shortlists of new items, for the users who took one of theirs."""
    ranker, shown, known = evidence.ranker(blend), cases.shown, evidence.known
    rows = UserRows.of(ranker, shown, hide_seen=True)
    lists = retrieval.top(ranker, rows, settings.SHORTLIST, ~known, "hide")[0]
    taken = _taken(cases.hidden, lists)
    telling = taken.sum(axis=1) > 0
    shown, lists, taken = shown.of_users(telling), lists[telling], taken[telling]
    random = np.random.default_rng(evidence.fold.seed)
    guards = random.choice(np.flatnonzero(known), size=(len(lists), _GUARDS))
    doubled = (guards[:, :, None] == lists[:, None]).any(axis=2) | (_pairs(shown, guards) >= 0)
    lists = np.hstack([lists, np.where(doubled, -1, guards)], dtype=np.int32)
    inputs = _signals_at(evidence, shown, lists.clip(0))
    inputs[LINEAR][POPULAR] = evidence.log_popularity(blend)[lists]
    taken = _shared_out(np.pad(taken, ((0, 0), (0, _GUARDS))))
    return Choices(inputs, taken, _gaps(lists))


def _signals_at(evidence: Evidence, users: Histories, lists: Ints) -> dict[str, dict[str, Floats]]:
    """By group and name, each input to the logits of users x listed items."""
    pattern = np.arange(len(lists) + 1) * lists.shape[1], lists.ravel()
    views = users.views(evidence.views)
    inputs: dict[str, dict[str, Floats]] = {view: {} for view in (*evidence.views[:-1], LATENT)}
    inputs[LINEAR] = {name: level[lists] for name, level in evidence.levels.items()}
    for name, (table, unit) in evidence.tables.items():
        starts, item, strength = arrays(table.matrix)
        found = cells.follow(users, views[:, :-1] / unit, (starts, item, strength[None]), *pattern)
        for view, sums in zip(evidence.views, found, strict=False):
            inputs[view][name] = sums.reshape(lists.shape)
    for signal, at, filters in evidence.filters:
        user_vector = cells.fold_in(
            users, views[:, at] * signal.normaliser[users.item], signal.vectors
        )
        for name, gains in filters.items():
            found = cells.dots(user_vector * gains, signal.vectors, *pattern)
            inputs[LATENT][name] = found.reshape(lists.shape)
    return inputs


def _learn_repeats(trials: list[Trial], blend: Blend) -> Weights:
    """First the order of a user's own items, and then, keeping it, their place among new ones."""
    repeated = (find(c.shown.starts, c.shown.item, c.hidden.user, c.hidden.item) for _, c in trials)
    if all((pairs < 0).all() for pairs in repeated):
        # No repeat in so many ordered events makes one about that unlikely.
        events = sum(cases.counts.sum() for evidence, cases in trials if evidence.fold.ordered)
        return {LINEAR: blend.again[LINEAR] | {CARRY: 1.0, "seen": -float(np.log1p(events))}}
    folds = [(evidence, cases, evidence.ranker(blend)) for evidence, cases in trials]
    order = softmax.fit([_own_choices(*fold) for fold in folds], blend.again)
    mixed = [_mixed_choices(c, replace(r, repeats=e.repeat_model(order))) for e, c, r in folds]
    plain = dict.fromkeys(repeats.OF_USER, 0.0) | {CARRY: 1.0}
    place = softmax.fit(mixed, {LINEAR: plain})[LINEAR]
    scale, place["seen"] = max(place.pop(CARRY), 0.2), place["seen"] + settings.REPEAT_MARGIN
    return {LINEAR: {name: scale * w + place.get(name, 0) for name, w in order[LINEAR].items()}}


def _own_choices(evidence: Evidence, cases: Cases, ranker: Ranker) -> Choices:
    """Shortlists of users' own items."""
    rows = UserRows.of(ranker, cases.shown, hide_seen=False)
    own, logits = retrieval.top(ranker, rows, settings.SHORTLIST // 2, None, "only")
    pair, listed = _pairs(cases.shown, own), own >= 0
    inputs = dict(zip(repeats.USUAL, cases.shown.kept(repeats.features)[:, pair], strict=True))
    inputs |= {name: level[own] for name, level in evidence.levels.items()}
    as_new = np.where(listed, logits, 0) - np.where(listed, rows.offsets[pair], 0)
    inputs[CARRY] = as_new / ranker.repeats.carry
    return Choices.of({LINEAR: inputs}, _shared_out(_taken(cases.hidden, own)), _gaps(own))


def _mixed_choices(cases: Cases, ranker: Ranker) -> Choices:
    """Each user's best own items and best new ones, on one shortlist."""
    shown = cases.shown
    own, own_logits = retrieval.top(ranker, UserRows.of(ranker, shown, False), _MIXED, None, "only")
    new, new_logits = retrieval.top(ranker, UserRows.of(ranker, shown, True), _MIXED, None, "hide")
    features = shown.kept(repeats.features)[:, _pairs(shown, own)]
    of_own = dict(zip(repeats.USUAL, features, strict=True)) | {CARRY: own_logits}
    inputs = {name: np.hstack([np.where(own >= 0, x, 0), 0 * new]) for name, x in of_own.items()}
    taken = _shared_out(_taken(cases.hidden, np.hstack([own, new])))
    return Choices.of({LINEAR: inputs}, taken, np.hstack([_gaps(own), new_logits]))


def _pairs(histories: Histories, lists: Ints) -> Ints:
    """Where each user's listed items lie among their pairs, or -1."""
    return find(histories.starts, histories.item, np.arange(len(lists))[:, None], lists)


def _taken(hidden: Histories, lists: Ints) -> Floats:
    """What each listed item's being taken counts for: most if it came in the very next basket."""
    ago = hidden.steps_ago
    waited = hidden.greatest(ago)[hidden.user] - hidden.of_pairs(np.maximum, ago)
    return np.append(hidden.preference / np.sqrt(waited + 1), 0)[_pairs(hidden, lists)]


def _gaps(lists: Ints) -> Floats:
    return np.where(lists >= 0, 0, -np.inf)


def _shared_out(taken: Floats) -> Floats:
    """A user counts by the root of how much they took, so that the busiest do not decide."""
    return taken / np.sqrt(taken.sum(axis=1, keepdims=True).clip(1))
