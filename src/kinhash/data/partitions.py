"""Events in Parquet files partitioned by user, of which no one process reads all."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar, Unpack

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.ids import Ids, merge_spellings
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers.options import ReadOptions
from kinhash.data.workers import Workers, worker_count
from kinhash.errors import KinhashError, NoRowsError
from kinhash.kernels.arrays import Ints, scattered
from kinhash.kernels.threads import each
from kinhash.schema import stored

R = TypeVar("R")

_FOOTER = 1 << 16


@stored("path", "stamp", "events")
@dataclass(frozen=True)
class File:
    """A Parquet file, as it was when first read."""

    path: str
    stamp: str
    events: int

    def check(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise KinhashError(f"the partition {self.path} has changed since the fit; fit again")


@stored("partitions", "home", "options")
@dataclass(frozen=True, eq=False)
class Files:
    """Where some users' events lie. A model stores this in place of the events."""

    partitions: tuple[tuple[File, ...], ...]  # A user's files all belong to one partition.
    home: Ints  # int32 (users,), each user's partition
    options: str  # of `read`, as JSON

    def moved(self, before: Ids, users: Ids) -> Files:
        """The same for more users. One without events joins the first partition."""
        return replace(self, home=scattered(self.home, users.positions(before), len(users)))

    def events(self, outline: Interactions, users: Ints) -> Interactions:
        """`Interactions.of_users`, for data whose ids and schema are those of `outline`."""
        wanted, pieces = outline.users.take(users), []
        for partition in np.unique(self.home[users]):
            for file in self.partitions[partition]:
                file.check()
                found = _read_for_queries(file, self.options, outline.schema)
                at = found.users.positions(wanted)
                pieces.append(found.of_users(at[at >= 0]))
        return replace(outline, users=wanted).followed_by(pieces).ordered


@dataclass(frozen=True, eq=False, repr=False)
class Partitions:
    """Events that an executor's workers read and keep. `read_partitions` makes them.

    `Recommender.fit` and `simulate` take them in place of `Interactions`.
    """

    files: Files
    outline: Interactions  # the ids and the schema, with no events
    executor: Executor | None  # None reads one partition at a time, and keeps none

    @property
    def users(self) -> Ids:
        return self.outline.users

    @property
    def items(self) -> Ids:
        return self.outline.items

    @property
    def schema(self) -> Schema:
        return self.outline.schema

    def __len__(self) -> int:
        return sum(file.events for files in self.files.partitions for file in files)

    def __repr__(self) -> str:
        sizes = f"{len(self):,} events, {len(self.users):,} users, {len(self.items):,} items"
        return f"<Partitions: {self.schema}, {sizes}, in {len(self.files.partitions)} partitions>"

    def map(self, work: Callable[..., R], *arguments: Any) -> Iterator[R]:
        """Serve as `Shards`, with one part for each worker."""
        if self.executor is not None:
            return self._workers.map(work, *arguments)
        return (work(load(), *arguments) for load in self._loads(len(self.files.partitions)))

    def release(self) -> None:
        """Have the workers drop what they keep."""
        if "_workers" in self.__dict__:
            self._workers.release()

    @cached_property
    def _workers(self) -> Workers:
        assert self.executor is not None
        return Workers(self.executor, self._loads(worker_count(self.executor)))

    def _loads(self, most: int) -> list[Callable[[], Interactions]]:
        """What reads each part. The largest partition left goes to the smallest part so far."""
        sizes = np.array([sum(file.events for file in files) for files in self.files.partitions])
        held, part_of = np.zeros(min(most, len(sizes))), np.empty(len(sizes), dtype=np.int32)
        for partition in np.argsort(-sizes, kind="stable"):
            part_of[partition] = held.argmin()
            held[part_of[partition]] += sizes[partition]
        loads: list[Callable[[], Interactions]] = []
        for part in range(len(held)):
            chosen = [self.files.partitions[at] for at in np.flatnonzero(part_of == part)]
            users = self.users.take(part_of[self.files.home] == part)
            outline = replace(self.outline, users=users)
            loads.append(partial(_load, sum(chosen, ()), self.files.options, outline))
        return loads


def read_partitions(
    source: str | os.PathLike[str], executor: Executor, **options: Unpack[ReadOptions]
) -> Partitions:
    """Open Parquet files in which each user's events lie together, without reading them here.

    Args:
        source: A folder or a glob, under the same path on every worker.
        executor: Reads the files, such as a Dask client's `get_executor()`.
        **options: As for `read`.
    """
    from kinhash.data.readers.database import is_address
    from kinhash.data.readers.sources import files_of

    if is_address(source):
        raise KinhashError("several machines need partitioned Parquet; export the query to that")
    paths = [str(path.absolute()) for path in files_of(source)]
    for path in paths:
        _stamp(path)  # Refuses what is not Parquet before any worker is asked.
    worker_count(executor)  # Tasks would wait for ever on a cluster with no workers.
    written = json.dumps(options, default=_listed)
    surveyed = [pair for pair in each(partial(_survey, written), paths, executor) if pair]
    if not surveyed:
        raise NoRowsError(f"{source} has no rows")
    files, outlines = zip(*surveyed, strict=True)
    for file, outline in surveyed:
        if outline.schema != outlines[0].schema:
            raise KinhashError(
                f"{file.path} holds {outline.schema}, and {files[0].path} holds "
                f"{outlines[0].schema}; give all partitions the same columns"
            )
    everyone = np.concatenate([outline.users.values for outline in outlines])
    users, user = merge_spellings(*Ids.encode(everyone))
    items = Ids.union(*(outline.items for outline in outlines))
    file_of = np.repeat(np.arange(len(files)), [len(outline.users) for outline in outlines])
    partition, home = _linked(file_of, user)
    if len(files) > 1 and not partition.any():
        raise KinhashError(
            f"{source} is not partitioned by user: its {len(files)} files share users; "
            "write each user's events to one file, chosen by a hash of the id"
        )
    groups: list[list[File]] = [[] for _ in range(partition.max() + 1)]
    for file, at in zip(files, partition, strict=True):
        groups[at].append(file)
    outline = replace(outlines[0], users=users, items=items)
    return Partitions(Files(tuple(map(tuple, groups)), home, written), outline, executor)


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _linked(file: Ints, user: Ints) -> tuple[Ints, Ints]:
    """Each file's partition and each user's, where files that share a user share a partition."""
    from scipy import sparse

    count, one_file = int(file.max()) + 1, np.empty(int(user.max()) + 1, dtype=np.int32)
    one_file[user] = file
    apart = one_file[user] != file
    links = sparse.coo_array(
        (np.ones(apart.sum()), (file[apart], one_file[user[apart]])), shape=(count, count)
    )
    partition = sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int32)
    return partition, partition[one_file]


def _stamp(path: str) -> str:
    """The size, and a checksum of the end, where Parquet describes all that is before it."""
    try:
        with Path(path).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _FOOTER, 0))
            footer = file.read()
    except OSError as error:
        raise KinhashError(
            f"cannot read the partition {path}: {error.strerror}; "
            "it has to be at that path for every worker, and wherever the model is used"
        ) from error
    if not footer.endswith(b"PAR1"):
        raise KinhashError(f"{path} is not Parquet; several machines need partitioned Parquet")
    return f"{size}-{zlib.crc32(footer):08x}"


def _read(path: str, options: str, like: Schema | None = None) -> Interactions:
    """A file's log, whose ids include those of returned purchases."""
    from kinhash.data.readers.events import understand

    return understand(path, json.loads(options), like=like, shared=True).data.log()


def _survey(options: str, path: str) -> tuple[File, Interactions] | None:
    stamp = _stamp(path)
    try:
        log = _read(path, options)
    except NoRowsError:
        return None
    outline = replace(Interactions.empty(log.schema), users=log.users, items=log.items)
    return File(path, stamp, len(log.ordered)), outline


@lru_cache(maxsize=2)
def _read_for_queries(file: File, options: str, schema: Schema) -> Interactions:
    return _read(file.path, options, schema).ordered


def _load(files: tuple[File, ...], options: str, outline: Interactions) -> Interactions:
    for file in files:
        file.check()
    return outline.followed_by([_read(f.path, options, outline.schema) for f in files]).ordered
