"""The real protocol between members that live in one process."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from kinhash.algorithms.neighbours.received import Neighbours
from kinhash.caching import cached_property
from kinhash.data.attributes import Attributes
from kinhash.data.interactions import Interactions, latest_time
from kinhash.data.limits import whole
from kinhash.data.partitions import Partitions
from kinhash.data.readers.events import read_like
from kinhash.errors import KinhashError
from kinhash.federation.home import Shared, fit_at_home, unfitted
from kinhash.federation.ledger import Account, Cap, Ledger
from kinhash.federation.member import Member
from kinhash.federation.platforms import (
    ByName,
    Events,
    open_terms,
    own_users,
    read_platform,
    tables_of,
)
from kinhash.federation.sending import Opened, SummedRound
from kinhash.federation.sync import Sync
from kinhash.kernels.arrays import Ints
from kinhash.kernels.threads import each
from kinhash.privacy.keys import Identity, digest, new_secret
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.guarantee import Guarantee
from kinhash.protocol.messages import EVERYONE, Message
from kinhash.protocol.periods import DAY, LAST_DATE, moment_of, period_at
from kinhash.rounds.releases import Prior

if TYPE_CHECKING:
    from kinhash.models.base import Model

V = TypeVar("V")
When: TypeAlias = str | float | None  # a date, or seconds since 1970


class Posted(NamedTuple):
    """A message that the relay carried. Its body, which may be a long vector, is not kept."""

    step: str
    sender: str
    recipient: str  # empty for all
    size: int  # in bytes


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What a simulated sync gave. Everything is by platform name, unless it is the same for all.

    Names come back as they went in, but as text in `entered`, `rounds`, `messages` and `opened`.

    Attributes:
        terms: The agreement, completed.
        taken: The terms, and the "date" at which windows end, that were taken from the data, which
            real members must agree beforehand.
        guarantee: What a real run would promise.
        data: Each platform's events: `Interactions`, unless `Partitions` were given.
        entered: Those that went into this sync: over the catalogue, with values clamped.
        models: Each platform's fitted model. A platform without events has none.
        shared: What each model took from the others.
        summaries: How many `users` took part, and how many values were `clamped`.
        rounds: This sync's rounds.
        messages: The step, sender, recipient and size of each message of this sync, in order.
        opened: In "paper" mode, what each member decrypted: step, sender and contents.
    """

    terms: Agreement
    taken: tuple[str, ...]
    guarantee: Guarantee
    data: dict[str, Any]
    entered: dict[str, Any]
    models: dict[str, Model[Any]]
    shared: dict[str, Shared]
    summaries: dict[str, dict[str, int]]
    rounds: list[SummedRound]
    messages: list[Posted]
    opened: dict[str, list[Opened]]
    _number: int
    _federation: _Federation

    def __repr__(self) -> str:
        sizes = f"{len(self.data)} platforms, {sum(self.bytes_sent.values()):,} bytes sent"
        taken = f"; {' and '.join(self.taken)} taken from the data" if self.taken else ""
        return f"<Run: {self.terms.method}, {self.terms.privacy}, {sizes}{taken}>"

    @property
    def released(self) -> list[Ints]:
        """The totals as they left the secure sum: one flat integer array a round, in order."""
        return [summed.total for summed in self.rounds]

    @cached_property
    def prior(self) -> Prior:
        """Every release so far, as all members hold it."""
        member = self._federation.members[next(iter(self.entered))]
        return Account(member.ledger, self.terms).prior("shared", before=self._number + 1)

    @property
    def priors(self) -> dict[str, Prior]:
        """The releases less each platform's own part, as its model takes them."""
        return ByName({name: one.prior for name, one in self.shared.items() if one.prior})

    @property
    def neighbours(self) -> dict[str, Neighbours]:
        """In "paper" mode, what each platform learned of the others' users."""
        return ByName({name: s.neighbours for name, s in self.shared.items() if s.neighbours})

    @property
    def bytes_sent(self) -> dict[str, int]:
        """What each platform posted to the relay."""
        sent = dict.fromkeys(self.entered, 0)
        for message in self.messages:
            sent[message.sender] += message.size
        return self._federation.as_given(sent)

    def sync(
        self,
        rows: Mapping[str, Any] | None = None,
        period: str | float | None = None,
        *,
        until: str | float | None = None,
        absent: Collection[str] = (),
    ) -> Run:
        """Add rows to some platforms, and run the federation's next sync.

        Users who have spent their budget stay out, and the new releases join the earlier ones.
        """
        data = dict(self._federation.data)
        for name, more in (rows or {}).items():
            if (name := str(name)) not in data:
                raise KinhashError(f'there is no platform "{name}"; there are: {", ".join(data)}')
            if not isinstance(events := data[name], Interactions):
                raise KinhashError(f'platform "{name}" lies in partitions, which take no new rows')
            data[name] = events.extended(read_like(more, events.schema))
        return self._federation.sync(data, period, until, absent)


def simulate(
    platforms: Mapping[str, Any],
    terms: Agreement | None = None,
    seed: int = 0,
    *,
    period: str | float | None = None,
    until: str | float | None = None,
    absent: Collection[str] = (),
    guests: bool = False,
    users: Any = None,
    items: Any = None,
    settings: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    fit: bool = True,
) -> Run:
    """Run a sync between some platforms, with the members' real code, and fit their models.

    It protects nothing and charges no real ledger: it reports what a real run would give.

    Args:
        platforms: Each platform's data by name, as anything that `read` takes, or `Partitions`.
        terms: The agreement. Its members are replaced by these platforms.
        seed: Of the noise. Real members take theirs from the operating system.
        period: A date in the period to cover. By default that of the latest event.
        until: Without periods, the date before which windows end. By default the day after the
            latest event.
        absent: Platforms that do not answer the roll call.
        guests: Let guests' orders take part, as `node init --share-guests` does.
        users: A table of users' attributes, or one for each platform by name.
        items: The same for items.
        settings: For each platform's model, such as `{"half_life": "30d"}`.
        executor: Fits the models. By default threads do.
        fit: Pass False to leave `models` empty.
    """
    whole("seed", seed)
    if not isinstance(platforms, Mapping) or not platforms:
        raise KinhashError('platforms maps names to data, as in {"north": a, "south": b}')
    if len({str(name) for name in platforms}) < len(platforms):
        raise KinhashError("two platforms have the same name; give each its own")
    terms = Agreement() if terms is None else terms
    data = {str(name): read_platform(source, terms) for name, source in platforms.items()}
    identities = {name: Identity(new_secret()) for name in data}
    taken = open_terms(terms, data)
    orders = (any(events.map(attrgetter("has_order"))) for events in data.values())
    if terms.ordered is None and not terms.members and any(orders):
        taken["ordered"] = True
    keys = {name: identity.public for name, identity in identities.items()}
    terms = replace(terms, **taken, members=keys, signatures={}, handovers={}, amends=())
    if settings:
        unfitted(terms, settings)
    tables = own_users(tables_of(users, data), data), tables_of(items, data)
    labels = tuple(term for term in taken if term != "kind")
    given = {str(name): name for name in platforms}
    federation = _Federation(terms, given, labels, tables, dict(settings or {}), executor, fit)
    cap = Cap(terms.epsilon, terms.delta, terms.budget_period)
    signed = reduce(Agreement.signed_by, identities.values(), terms)  # one text for all to parse
    common: dict[tuple[int, int], bytes] = {}
    for name, identity in identities.items():
        member = _SeededMember(identity, Ledger.create(None, cap), federation.clock, guests=guests)
        member.seeds, member.ledger.simulated = (f"{seed} {name}", itertools.count()), common
        member.accept(signed)
        federation.members[name] = member
    return federation.sync(data, period, until, absent)


def _latest_by(part: Interactions, moment: float) -> float:
    return float(part.times[part.times <= moment].max(initial=-math.inf))


class _SeededMember(Member):
    """The only kind of member whose noise can be foreseen."""

    seeds: tuple[str, Iterator[int]]

    def _noise_key(self) -> bytes:
        return digest(self.seeds[0], str(next(self.seeds[1])))


@dataclass(eq=False)
class _Federation:
    terms: Agreement
    given: dict[str, Any]  # each platform's name as it came, by its text
    taken: tuple[str, ...]
    tables: tuple[dict[str, Attributes], dict[str, Attributes]]
    settings: dict[str, Any]
    executor: Executor | None
    fit: bool
    members: dict[str, Member] = field(default_factory=dict)
    data: dict[str, Events] = field(default_factory=dict)
    now: float = 0.0  # stands still after the latest event, so that none lies in the future

    def clock(self) -> float:
        return self.now

    def as_given(self, values: dict[str, V]) -> dict[Any, V]:
        return ByName({self.given[name]: value for name, value in values.items()})

    def sync(
        self, data: dict[str, Events], period: When, until: When, absent: Collection[str]
    ) -> Run:
        terms, self.data = self.terms, data
        present = [name for name in self.members if name not in map(str, absent)]
        if len(present) + len(absent) != len(data) or len(present) < terms.needed:
            raise KinhashError(
                f"absent must name platforms, and leave the agreement's quorum of {terms.needed}"
            )
        period, end = self._dates(period, until)
        for member in self.members.values():
            member.abandon(terms)  # A sync that an error cut short has kept nothing for a retry.
        syncs = {name: self.members[name].sync(terms, data[name], period, end) for name in present}
        messages, rounds, opened = _recorded(syncs)
        entered = {n: sync.sending.participants.events for n, sync in syncs.items() if sync.sending}
        for events in (*entered.values(), *data.values()):
            if isinstance(events, Interactions | Partitions):
                events.release()

        shared = {name: member.shared(terms) for name, member in self.members.items()}
        return Run(
            terms=terms,
            taken=self.taken if end == until else (*self.taken, "date"),
            guarantee=self.members[present[0]].guarantee(terms),
            data=self.as_given(data),
            entered=entered,
            models=self.as_given(self._fitted(shared) if self.fit else {}),
            shared=self.as_given(shared),
            summaries=self.as_given({name: sync.summary for name, sync in syncs.items()}),
            rounds=rounds,
            messages=messages,
            opened=opened,
            _number=syncs[present[0]].number,
            _federation=self,
        )

    def _dates(self, period: When, until: When) -> tuple[When, When]:
        """Take a missing period or end of windows from the data, and set the clock after both."""
        final = max(map(latest_time, self.data.values()))
        past = [at for events in self.data.values() for at in events.map(_latest_by, time.time())]
        # An event dated in the future is a typing error, which must not set a public date.
        latest = max(past) if max(past, default=-1) >= 0 else final
        is_dated, end = 0 <= latest < LAST_DATE, 0.0
        if self.terms.period:
            if not is_dated:
                raise KinhashError("an agreement with a period needs dates; read them with time=")
            period = latest if period is None else period
            end = period_at(self.terms.period, moment_of(period)).end
        elif until is None and self.terms.window and is_dated:
            until = (latest // DAY + 1) * DAY
        self.now = max(time.time(), final, end if until is None else moment_of(until))
        return period, until

    def _fitted(self, shared: dict[str, Shared]) -> dict[str, Model[Any]]:
        data = {name: events for name, events in self.data.items() if len(events)}
        inputs = [(data[n], shared[n], *(table.get(n) for table in self.tables)) for n in data]
        # Partitions spread their own fit over their workers.
        spread = any(isinstance(events, Partitions) for events in data.values())
        fit = partial(_fit, self.terms, self.settings)
        return dict(zip(data, each(fit, inputs, None if spread else self.executor), strict=True))


def _recorded(
    syncs: dict[str, Sync],
) -> tuple[list[Posted], list[SummedRound], dict[str, list[Opened]]]:
    """Carry the syncs. Gives the messages, the rounds with all vectors, and what each decrypted."""
    first = next(iter(syncs))
    rounds: list[SummedRound] = []  # the first member's, so that they are of one plan
    vectors: dict[str, list[Ints]] = {name: [] for name in syncs}
    opened: dict[str, list[Opened]] = {name: [] for name in syncs}

    def watch(name: str, seen: SummedRound | Opened) -> None:
        if isinstance(seen, Opened):
            opened[name].append(seen)
            return
        vectors[name].append(seen.vectors[name])
        if name == first:
            rounds.append(seen)

    for name, sync in syncs.items():
        sync.watch = partial(watch, name)
    messages = carry(syncs)
    for at, summed in enumerate(rounds):
        summed.vectors.update({name: vectors[name][at] for name in syncs})
    return messages, rounds, opened


def carry(syncs: Mapping[str, Sync]) -> list[Posted]:
    """Play the relay until every member is done. Returns what was posted."""
    log: list[Posted] = []
    now = 0.0
    posted = [sync.start() for sync in syncs.values()]
    while not all(sync.done for sync in syncs.values()):
        if news := [Message.read(raw) for raw in itertools.chain(*posted)]:
            log += [Posted(one.step, one.sender, one.recipient, one.size) for one in news]
            posted = each(partial(_deliver, news), syncs.items())
            continue
        # All wait for an absent member, so the time is put forward.
        posted = [sync.tick(now) for sync in syncs.values()]
        if not any(posted):
            now = min(sync.next_tick for sync in syncs.values())
            assert now < math.inf
    return log


def _deliver(news: list[Message], member: tuple[str, Sync]) -> list[bytes]:
    name, sync = member
    return sync.receive(message for message in news if message.recipient in (EVERYONE, name))


def _fit(terms: Agreement, settings: dict[str, Any], inputs: tuple[Any, ...]) -> Model[Any]:
    return fit_at_home(terms, settings, *inputs)
