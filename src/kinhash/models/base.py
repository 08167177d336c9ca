"""The questions that every model answers. It owns ids, filters and fallback."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from kinhash.data.ids import Ids, as_id
from kinhash.data.limits import whole
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Mask
from kinhash.kernels.top_k import best
from kinhash.models import criteria, listing, predicting
from kinhash.models.arguments import as_excluded, as_many, as_seen, is_single
from kinhash.models.lifecycle import Lifecycle
from kinhash.models.lists import Request
from kinhash.models.results import Explanation, Ranking
from kinhash.models.snapshot import Snapshot

if TYPE_CHECKING:
    import polars as pl

L = TypeVar("L")


@dataclass(kw_only=True, eq=False)
class Model(Lifecycle[L]):
    """A recommender. Any number of threads may query one, also while it is updated.

    A new model is a dataclass of settings with a `name`, a frozen dataclass `Learned` of arrays,
    and the methods `_learn` and `_score`. `Algorithm` has the other hooks.
    """

    def predict(
        self, users: Any, items: Any, *, value: str | None = None, quantile: float | None = None
    ) -> Any:
        """Predict one value a pair, as a float array. Two single ids give one float.

        Args:
            users: One id, or one for each pair.
            items: The same.
            value: Which value, where there are several; by default the first.
            quantile: Give the value that a new one stays under with this probability.
        """
        values = self.estimate(users, items, value=value, quantile=quantile)[0]
        return float(values[0]) if is_single(users) and is_single(items) else values

    def estimate(
        self, users: Any, items: Any, *, value: str | None = None, quantile: float | None = None
    ) -> tuple[Floats, Mask]:
        """`predict`'s array, and a mask of the answers that are fallbacks."""
        now, one_side = self._now, is_single(users) or is_single(items)
        state, users, items = now.state, as_many(users), as_many(items)
        column = criteria.column_of(self._value_names(state.data.schema), value)
        share = None if quantile is None else criteria.check_share("quantile", quantile)
        (user, updated), item = now.positions(users), state.data.items.positions(items)
        if len(user) != len(item) and not one_side:
            raise KinhashError(
                f"got {len(user)} users and {len(item)} items; give one of each a pair"
            )
        user, item = (np.array(side) for side in np.broadcast_arrays(user, item))
        updated = updated and (updated[0], np.broadcast_to(updated[1], len(item)))
        return predicting.estimate(self, state, user, item, column, share, updated)

    def recommend(
        self,
        user: Any = None,
        n: int = 10,
        *,
        history: Any = None,
        basket: Any = None,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        include_seen: bool | None = None,
        only_seen: bool = False,
        weights: Mapping[str, float] | None = None,
        require: Mapping[str, str] | None = None,
        confidence: float = 0.5,
    ) -> Ranking:
        """The best items for a user, a history or a cart. With none, what is popular now.

        Args:
            user: An id. An unknown one gets a fallback that says so.
            n: The most items to give.
            history: Items, the latest last, or items with their values. They follow the user's
                own events, and the model does not store them.
            basket: The items of a cart, which the list goes with and leaves out.
            candidates: Choose among these items only.
            exclude: Leave these items out.
            where: Conditions on the items' attributes, such as `{"shelf": ["a", "b"], "price":
                "<=5"}`. A list means any of its values, and `">2 <=5"` is a range.
            max_per: The most items under one value of an attribute, such as `{"brand": 2}`.
            include_seen: Allow the user's own items. By default true for QoS data only.
            only_seen: Choose among the user's own items: what they will buy again.
            weights: How much each value counts, by name.
            require: Bounds such as `{"rt": "<=0.2", "success": ">=0.99"}`.
            confidence: The probability with which an item must meet all of the bounds.
        """
        if not is_single(user):
            raise KinhashError("recommend takes one user; for several, use recommend_all(users=)")
        now = self._now
        query, unknown = now.query(user, history, basket)
        excluded = as_excluded(now.catalogue, candidates, exclude, where, query.basket)
        seen = include_seen, only_seen
        request = self._request(now, n, excluded, max_per, seen, weights, require, confidence)
        given = (
            "history" if basket is None else "basket" if history is None else "history and basket"
        )
        notes = []
        if unknown:
            notes.append(
                f"{len(unknown)} of the {given}'s items are unknown, such as {unknown[0]!r}."
            )
        if excluded is not None and (candidates is not None or where) and excluded.all():
            among = "is among the candidates" if not where else "meets where=, as it is spelled"
            notes.append(f"No known item that may be recommended {among}.")
        stranger = "the user is unknown"
        if user is None:
            named = history is not None or basket is not None
            stranger = f"the {given} has no known item" if named else "no user is named"
        return listing.for_one(self, now, query, request, notes, unknown, stranger)

    def _request(
        self,
        now: Snapshot[L],
        n: int,
        excluded: Mask | None,
        max_per: Any,
        seen: tuple[bool | None, bool],
        weights: Any,
        require: Any,
        confidence: float,
    ) -> Request:
        schema = now.state.data.schema
        return Request(
            min(whole("n", n), len(now.catalogue.items)),
            as_seen(schema, *seen),
            None if weights is None else criteria.read_weights(self._value_names(schema), weights),
            excluded,
            criteria.read_bounds(self._value_names(schema), require) if require else (),
            criteria.check_share("confidence", confidence),
            now.catalogue.caps(max_per) if max_per else (),
        )

    def recommend_all(
        self,
        n: int = 10,
        *,
        users: Iterable[Any] | None = None,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        include_seen: bool | None = None,
        only_seen: bool = False,
        weights: Mapping[str, float] | None = None,
        require: Mapping[str, str] | None = None,
        confidence: float = 0.5,
        executor: Executor | None = None,
    ) -> pl.DataFrame:
        """The lists of all users but guests, or of some `users`. The options are `recommend`'s.

        With an `executor`, its workers make the lists, each from the partitions that it reads.

        Returns:
            A Polars frame of `user`, `item`, `score`, `rank` (from 1) and `fallback`.
        """
        now, seen = self._now, (include_seen, only_seen)
        excluded = as_excluded(now.catalogue, candidates, exclude, where)
        request = self._request(now, n, excluded, max_per, seen, weights, require, confidence)
        wanted = None if users is None else Ids.of(as_many(users))
        return listing.for_all(self, now, request, wanted, executor)

    def similar_users(self, user: Any, n: int = 10) -> Ranking:
        """The users most like this one. An unknown user gets an empty fallback."""
        now, n = self._now, whole("n", n)
        if (query := now.query(user)[0]).is_stranger:
            return _unknown("user")
        return self._users_like(now.state, query, n)

    def similar_items(
        self,
        item: Any,
        n: int = 10,
        *,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> Ranking:
        """The items most like this one, with `recommend`'s filters. An unknown one gets none."""
        now, n = self._now, whole("n", n)
        excluded = as_excluded(now.catalogue, candidates, exclude, where)
        caps = now.catalogue.caps(max_per) if max_per else ()
        if (at := now.catalogue.items.position(item)) < 0:
            return _unknown("item")
        select = partial(self._similar_items, now.state, at)
        return Ranking.of(now.catalogue, *listing.capped(select, n, excluded, caps))

    def suggest_probes(
        self,
        user: Any,
        n: int = 5,
        *,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> Ranking:
        """The services whose measurement would most improve a site's choice, the best first.

        The filters are `recommend`'s, and name the services among which the site chooses.
        """
        now = self._now
        query = now.query(user)[0]
        excluded = as_excluded(now.catalogue, candidates, exclude, where)
        gains = self._probes(now.state, query, excluded)
        top = best(gains if excluded is None else np.where(excluded, np.nan, gains), whole("n", n))
        evidence = partial(self._evidence, now.state, query)
        note = "Not personal: the user is unknown." * query.is_stranger
        return Ranking.of(now.catalogue, top, gains[top], bool(note), note, evidence=evidence)

    def explain(
        self, user: Any = None, item: Any = None, *, history: Any = None, basket: Any = None
    ) -> Explanation:
        """Why an item gets its score, or without `item`, why the first recommendation does.

        `history` and `basket` are `recommend`'s.
        """
        now = self._now
        if item is None:
            if not (top := self.recommend(user, 1, history=history, basket=basket).ids):
                raise KinhashError(f"nothing is left to recommend to {user!r}; name an item")
            item = top[0]
        state, query = now.state, now.query(user, history, basket)[0]
        at = state.data.items.position(item)
        own = (query, np.array([0])) if query.history else None
        asked = query.users, np.array([at], dtype=np.int32)
        values, fallback = predicting.estimate(self, state, *asked, 0, histories=own)
        summary, reasons = ("", []) if query.is_stranger else self._explain(state, query, at)
        if fallback[0]:
            unknown = "user" if query.is_stranger else "item" if at < 0 else ""
            why = f"the {unknown} is unknown" if unknown else "nothing links the user to the item"
            summary = f"Not personal: {why}, so this is an average."
        who = None if user is None else as_id(user)
        return Explanation(who, as_id(item), float(values[0]), bool(fallback[0]), summary, reasons)


def _unknown(what: str) -> Ranking:
    return Ranking([], np.empty(0), fallback=True, note=f"The {what} is unknown.")
