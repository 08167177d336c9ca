"""The events that an agreement lets a platform share. Each user's are chosen apart."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema, Shards
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import Span
from kinhash.rounds.releases import Scale

R = TypeVar("R")


@dataclass(frozen=True, eq=False)
class Survey:
    """What a platform has within the catalogue and the period. It never leaves the platform."""

    users: Ids
    rows: Ints  # each user's number of distinct items
    # Each user's first time over all of their items, which another agreement may have shared. It is
    # minus infinity where an event is undated.
    known_since: Floats
    latest: float  # of all dated events
    clamped: int  # values outside the agreed range


@dataclass(frozen=True)
class _Rule:
    """Picks events from one part. Copies on a worker are equal, so it can keep the result."""

    catalogue: Ids = field(compare=False)
    names: tuple[str, ...]
    scales: tuple[Scale, ...]
    span: Span
    for_life: bool  # whether the budget is
    until: float
    guests: bool
    users: Ids | None = field(default=None, compare=False)
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    def within(self, part: Interactions) -> Interactions:
        """Rows are cut before they are settled, so a return cancels only within its period."""
        rows = in_agreed_order(part.log(), self.names)
        if not (used := dated_in(rows, self.span) & ~(rows.times > self.until)).all():
            rows = rows.take(used)
        # Bounds come from other users' values, and a time-out is no term of the agreement.
        if rows.schema.bounds or rows.schema.timeout:
            rows = replace(rows, schema=replace(rows.schema, bounds=(), timeout=None))
        # A catalogue of release 0.1 may spell an item in two Unicode forms. Which of them the
        # platform holds depends on other users' rows, so all go to the same one.
        events = rows.wanted().over(items=self.catalogue.one_spelling()).over(items=self.catalogue)
        return events if self.guests else events.without_guests()

    def clamp(self, events: Interactions) -> Floats:
        if not self.scales:
            return events.values
        clamped = events.values.clip([s.low for s in self.scales], [s.high for s in self.scales])
        failed = (events.values < 0) & (events.schema.kind == "qos")
        return np.where(failed, events.values, clamped)


@dataclass(frozen=True)
class Supply:
    """A platform's events, and what its operator says of them."""

    events: Shards | None
    whole_since: float = -np.inf  # events that the platform held before then may be missing
    guests: bool = False  # whether guests' orders take part


class Shareable:
    """A platform's events under an agreement, for one period and up to a moment."""

    def __init__(self, terms: Agreement, supply: Supply, span: Span, until: float) -> None:
        self.span, self.whole_since = span, supply.whole_since
        self._events = no_events(terms) if supply.events is None else supply.events
        # The papers' protocols send values as they are.
        scales = () if terms.privacy == "paper" else terms.scales
        times = span, not terms.budget_period, until
        self._rule = _Rule(terms.catalogue, terms.names, scales, *times, supply.guests)

    @cached_property
    def survey(self) -> Survey:
        parts = list(self._events.map(_survey, self._rule))
        if len(parts) == 1:
            return parts[0]
        users, at = Ids.encode(np.concatenate([part.users.values for part in parts]))
        order = np.argsort(at)
        return Survey(
            users,
            np.concatenate([part.rows for part in parts])[order],
            np.concatenate([part.known_since for part in parts])[order],
            max(part.latest for part in parts),
            sum(part.clamped for part in parts),
        )

    def of(self, chosen: Mask) -> Shards:
        """Some of the survey's users' events, over the catalogue and clamped."""
        users = self.survey.users.take(chosen)
        rule = replace(self._rule, users=users, token=uuid.uuid4())
        if isinstance(self._events, Interactions):
            return _select(self._events.ordered, rule)
        return _Selected(self._events, rule, users, rule.catalogue, self._events.schema)


@dataclass(frozen=True, eq=False)
class _Selected:
    """`Shards` whose parts are selected where they lie."""

    source: Shards
    rule: _Rule
    users: Ids
    items: Ids
    schema: Schema

    def map(self, work: Callable[..., R], *arguments: Any) -> Iterator[R]:
        return self.source.map(_on_selected, self.rule, work, *arguments)


def _on_selected(part: Interactions, rule: _Rule, work: Callable[..., R], *arguments: Any) -> R:
    return work(part.kept(_select, rule), *arguments)


def _select(part: Interactions, rule: _Rule) -> Interactions:
    assert rule.users is not None
    events = rule.within(part)
    events = events.over(users=events.users.take(rule.users.positions(events.users) >= 0))
    return replace(events, values=rule.clamp(events), returns=None).ordered


def _survey(part: Interactions, rule: _Rule) -> Survey:
    events = rule.within(part)
    rows = np.bincount(events.ordered.user[events.pair_starts], minlength=len(events.users))
    clamped = np.count_nonzero(abs(rule.clamp(events) - events.values) > 0)
    users, log = events.users.take(rows > 0), part.log()
    if not rule.for_life:
        log = log.take(dated_in(log, rule.span))
    earliest = np.full(len(log.users), np.inf)
    np.minimum.at(earliest, log.user, _times(log))
    latest = float(_times(events).max(initial=-np.inf))
    return Survey(users, rows[rows > 0], earliest[log.users.positions(users)], latest, int(clamped))


def _times(events: Interactions) -> Floats:
    return np.nan_to_num(events.times, nan=-np.inf)


def dated_in(events: Interactions, span: Span) -> Mask:
    """The events that a sync for this span may use. Undated ones belong to no period."""
    if span == Span() or events.time is None:
        return np.full(len(events), span == Span())
    return (span.start <= events.time) & (events.time < span.end)


def check_schema(terms: Agreement, schema: Schema) -> None:
    """Refuse data whose values mean something other than the agreement's."""
    if schema.kind != terms.kind:
        raise KinhashError(
            f"the agreement is for {terms.kind} data and this is {schema.kind}; "
            f'read it with kind="{terms.kind}"'
        )
    if len(schema.names) > 1 or len(terms.names) > 1:
        if not terms.names:
            raise KinhashError(f"the data is {schema}; give value_range a range for each name")
        if set(schema.names) != set(terms.names):
            raise KinhashError(
                f"the agreement's values are {list(terms.names)} and the data's are "
                f"{list(schema.names)}; read it with the agreement's"
            )
    for name, better in zip(schema.names, schema.better, strict=True):
        agreed = terms.better.get(name, better) if isinstance(terms.better, dict) else terms.better
        if agreed not in (None, better):
            raise KinhashError(
                f'the agreement says that {agreed} "{name}" is better, and the data says {better}; '
                f'read it with better="{agreed}"'
            )


def in_agreed_order(events: Interactions, names: tuple[str, ...]) -> Interactions:
    """The events with their value columns in the agreement's order."""
    schema = events.schema
    if len(names) < 2 or names == schema.names:
        return events
    order = [schema.names.index(name) for name in names]
    better = tuple(schema.better[at] for at in order)
    schema = replace(schema, names=names, better=better, timed=order.index(schema.timed), bounds=())
    return replace(events, values=np.ascontiguousarray(events.values[:, order]), schema=schema)


def no_events(terms: Agreement) -> Interactions:
    """The data of a member that has none."""
    assert terms.kind is not None
    names = terms.names or ("value",)
    better = terms.better if isinstance(terms.better, dict) else dict.fromkeys(names, terms.better)
    schema = Schema(terms.kind, names, tuple(better.get(name) or "higher" for name in names))
    return Interactions.empty(schema)
