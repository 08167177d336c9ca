"""The papers' protocols, as one member's steps: publish the index, ask for neighbours, answer.

They protect nothing: every member sees every user's id and hash, and gets the rows it asks for.
"""

from __future__ import annotations

import hashlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count
from typing import TypeAlias, TypeVar

import numpy as np

from kinhash.algorithms.neighbours import published_messages as messages
from kinhash.algorithms.neighbours.published_messages import Answer, Ask, Entries, Hello, Index, Sum
from kinhash.algorithms.neighbours.received import Basis, Neighbours
from kinhash.algorithms.neighbours.refining import Sums
from kinhash.algorithms.neighbours.searches import (
    Search,
    fit_basis,
    pooled_order,
    presence,
    search_for,
    targets_at_once,
    value_rows,
)
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.data.packing import pack
from kinhash.kernels.threads import in_blocks, serial_blas
from kinhash.rounds.terms import Terms
from kinhash.schema import stored

R = TypeVar("R")


@dataclass(frozen=True)
class Exchange:
    """What a member sends in one round: one payload for all of the others, or one for each."""

    name: str
    to_all: bytes | None = None
    to_each: dict[str, bytes] = field(default_factory=dict)

    def payload_for(self, recipient: str) -> bytes:
        return self.to_each[recipient] if self.to_all is None else self.to_all


# Yields a step, and is sent that round's payloads from every other member, by sender.
Steps: TypeAlias = Generator[Exchange, dict[str, bytes], R]


@stored("terms", "pairs", "bases", "index")
@dataclass(frozen=True, eq=False)
class Memory:
    """The whole federation's index, which every member keeps so that later syncs send less."""

    terms: str
    pairs: int  # how many there were when the bases were fitted
    bases: tuple[Basis, ...]
    index: dict[str, tuple[Entries, ...]]  # by member, then by value column

    def digest(self) -> str:
        digest = hashlib.sha256(self.terms.encode())
        for _, columns in sorted(self.index.items()):
            for column in columns:
                digest.update(column.users.hashes.tobytes() + column.entries.tobytes())
        return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a sync leaves with a member: rows for its model, and its memory for the next sync."""

    neighbours: Neighbours
    memory: Memory


def sync(
    terms: Terms,
    me: str,
    members: Sequence[str],
    events: Interactions,
    memory: Memory | None = None,
) -> Steps[Outcome]:
    """One member's part in a sync. Items outside the catalogue stay at home."""
    search = search_for(terms.method, terms.seed, terms.refine, terms.settings)
    members, events = sorted(members), events.over(items=terms.catalogue)
    memory = yield from _open(search, members, events, memory)
    memory = yield from _publish(search, me, events, memory)

    others = [member for member in members if member != me]
    wanted = _wanted(search, me, memory)
    asks = yield Exchange("ask", to_each={other: pack(Ask(wanted[other])) for other in others})
    published = reduce(Ids.union, (column.users for column in memory.index[me]))
    pairs = events.pairs.where(np.isfinite(events.pairs.values).sum(axis=1) > 0)
    if events.schema.kind == "implicit":
        pairs = pairs.where(pairs.values[:, 0] > 0)
        pairs = replace(pairs, values=presence(pairs).values.repeat(len(memory.bases), axis=1))
    answers = {}
    for other in others:
        users = messages.read_ask(other, asks[other], published)
        answers[other] = pack(Answer(users, pairs.of_users(events.users.positions(users))))

    answers = yield Exchange("answer", to_each=answers)
    sizes = len(events.items), len(memory.bases)
    received = {
        other: messages.read_answer(other, answers[other], wanted[other], *sizes)
        for other in others
    }
    return Outcome(Neighbours(events.items, str(search), memory.bases, me, received), memory)


def _open(
    search: Search, members: list[str], events: Interactions, memory: Memory | None
) -> Steps[Memory]:
    """Go on from the last sync if every member remembers it alike, or else start a new index."""
    kind, columns = events.schema.kind, range(len(events.schema.names))
    setting = repr((search, members, kind, len(columns))).encode()
    terms = hashlib.sha256(setting + events.items.hashes.tobytes()).hexdigest()
    memory = memory if memory and memory.terms == terms else None
    own = Hello(messages.VERSION, terms, memory.digest() if memory else "", len(events.pairs))
    heard = yield Exchange("hello", pack(own))
    hellos = [own, *(messages.read_hello(sender, heard[sender], own) for sender in heard)]
    pairs = sum(hello.pairs for hello in hellos)
    # Refined hyperplanes are fitted again once the data has doubled.
    outgrown = memory and search.refine and pairs > 2 * memory.pairs
    if memory and not outgrown and all(hello.memory == own.memory for hello in hellos):
        return memory

    bases, numbers = [], count(1)
    for column in columns:
        sums = fit_basis(search, events.items, value_rows(events.pairs, kind, column), kind)
        bases.append((yield from _exchanged(sums, numbers)))
    return Memory(terms, pairs, tuple(bases), {})


def _exchanged(sums: Sums[R], numbers: Iterator[int]) -> Steps[R]:
    everyone = None
    while True:
        try:
            with serial_blas():
                own = sums.send(everyone)  # type: ignore[arg-type]
        except StopIteration as stop:
            return stop.value
        heard = yield Exchange(f"refine {next(numbers)}", pack(Sum(own)))
        everyone = np.stack([own, *(messages.read_sum(s, heard[s], own) for s in heard)])


def _publish(search: Search, me: str, events: Interactions, memory: Memory) -> Steps[Memory]:
    changed, removed = [], []
    for column, basis in enumerate(memory.bases):
        rows = value_rows(events.pairs, events.schema.kind, column)
        present = np.flatnonzero(rows.lengths)
        now = Entries(
            events.users.take(present), search.entries(basis, events.items, rows.of_users(present))
        )
        before = memory.index[me][column] if memory.index else _dropping(now, now.users)
        at = before.users.positions(now.users)
        same = at >= 0
        equal = before.entries[at[same]] == now.entries[same]
        same[same] = equal.all(axis=tuple(range(1, equal.ndim)))
        changed.append(Entries(now.users.take(~same), now.entries[~same]))
        removed.append(_dropping(before, now.users).users)
    own = Index(tuple(changed), tuple(removed))
    heard = yield Exchange("index", pack(own))
    news = {me: own} | {sender: messages.read_index(sender, heard[sender], own) for sender in heard}
    index = {
        member: _amended(memory.index[member], news[member])
        if memory.index
        else news[member].changed
        for member in sorted(news)
    }
    return replace(memory, index=index)


def _amended(columns: tuple[Entries, ...], news: Index) -> tuple[Entries, ...]:
    amended = []
    for before, changed, removed in zip(columns, news.changed, news.removed, strict=True):
        kept = _dropping(before, removed)
        users = kept.users.union(changed.users)
        entries = np.empty((len(users), *kept.entries.shape[1:]), dtype=kept.entries.dtype)
        for part in (kept, changed):
            entries[users.positions(part.users)] = part.entries
        amended.append(Entries(users, entries))
    return tuple(amended)


def _dropping(index: Entries, users: Ids) -> Entries:
    stays = users.positions(index.users) < 0
    return Entries(index.users.take(stays), index.entries[stays])


def _wanted(search: Search, me: str, memory: Memory) -> dict[str, Ids]:
    """For each member, its users who are a neighbour of one of mine for some value."""
    columns = [_neighbours_in(search, me, memory, at) for at in range(len(memory.bases))]
    return {member: reduce(Ids.union, (ids[member] for ids in columns)) for member in memory.index}


def _neighbours_in(search: Search, me: str, memory: Memory, column: int) -> dict[str, Ids]:
    index = {member: columns[column] for member, columns in memory.index.items()}
    order = pooled_order({member: part.users for member, part in index.items()})
    entries = np.concatenate([part.entries for part in index.values()])[order]
    owner = np.repeat(np.arange(len(index)), [len(part.users) for part in index.values()])
    mine = np.flatnonzero(owner[order] == list(index).index(me)).astype(np.int32)
    find, found = search.finder(entries), np.zeros(len(order), dtype=bool)

    def mark(start: int, stop: int) -> None:
        found[order[find(entries[mine[start:stop]], mine[start:stop]).neighbour]] = True

    in_blocks(mark, len(mine), targets_at_once(len(order)))
    return {
        member: part.users.take(found[owner == at])
        for at, (member, part) in enumerate(index.items())
    }
