"""Parts of the data that stay in an executor's workers from one pass to the next."""

import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from kinhash.data.interactions import Interactions
from kinhash.errors import KinhashError
from kinhash.kernels.threads import serial_blas, thread_count

R = TypeVar("R")
Load = Callable[[], Interactions]
Call = tuple[Callable[..., Any], tuple[Any, ...]]  # some work, and its arguments after the part

_POLL_SECONDS = 0.5
_WORKER_WAIT_SECONDS = 60
_IDLE_SECONDS = 3600  # after which a worker drops the parts of a caller that never released them
_MOST_LOSSES = 3
_NO_SCHEDULER = "the connection to the Dask scheduler is lost; check that it runs, and start again"


@dataclass
class _Held:
    part: Interactions
    turn: int  # the last pass that it saw
    used: float


_held: dict[tuple[str, int], _Held] = {}  # in each worker's process


def _run(key: tuple[str, int], turn: int, load: Load | None, call: Call) -> list[Any]:
    """A list of the one result, or an empty one if the part is neither here nor sent along."""
    if key not in _held:
        if load is None:
            return []
        for other, idle in list(_held.items()):
            if time.monotonic() - idle.used > _IDLE_SECONDS:
                _held.pop(other, None)
        _held[key] = _Held(load(), turn - 1, time.monotonic())
    held = _held[key]
    if held.turn != turn - 1:  # Another process took a pass, so what this one kept is stale.
        held.part.release()
    held.turn, held.used = turn, time.monotonic()
    work, arguments = call
    with serial_blas():
        return [work(held.part, *arguments)]


def _drop(token: str) -> None:
    for key in list(_held):
        if key[0] == token:
            _held.pop(key, None)


def _dask_client(executor: Executor) -> Any:
    # An `Executor` cannot say where a task runs, and Dask's does not publish its client.
    is_dask = type(executor).__module__.startswith("distributed.")
    return executor._client if is_dask else None  # type: ignore[attr-defined]


def worker_count(executor: Executor) -> int:
    """How many parts keep an executor busy."""
    client = _dask_client(executor)
    return thread_count() if client is None else len(_addresses(client))


def _alive(client: Any) -> list[str]:
    with suppress(OSError, RuntimeError):
        if client.status == "running":
            return sorted(client.nthreads())
    raise KinhashError(_NO_SCHEDULER)


def _addresses(client: Any) -> list[str]:
    deadline = time.monotonic() + _WORKER_WAIT_SECONDS
    while not (found := _alive(client)):
        if time.monotonic() > deadline:
            raise KinhashError("the scheduler has no workers; start some with `dask worker`")
        time.sleep(_POLL_SECONDS)
    return found


class Workers:
    """Runs passes over parts, each of which is loaded once, by the worker that then keeps it.

    On Dask a part is tied to one worker, and moves only if that worker is lost. Left to itself,
    the scheduler would share out the tasks afresh, until every worker held every part.
    """

    def __init__(self, executor: Executor, loads: Sequence[Load]) -> None:
        self._executor, self._client, self._loads = executor, _dask_client(executor), loads
        self._token, self._turn = uuid.uuid4().hex, 0
        self._homes: dict[int, str] = {}
        self._losses: Counter[int] = Counter()

    def map(self, work: Callable[..., R], *arguments: Any) -> Iterator[R]:
        """`work(part, *arguments)` for each part, in order."""
        self._turn += 1
        call, parts = (work, arguments), range(len(self._loads))
        running = {self._submit(part, call, load=self._turn == 1): part for part in parts}
        results: dict[int, R] = {}
        while running:
            done, _ = wait(running, _POLL_SECONDS, "FIRST_COMPLETED")
            again = [] if done else self._lost(running)
            for future in done:
                if future.cancelled():
                    raise KinhashError(_NO_SCHEDULER)
                if found := future.result():
                    results[running.pop(future)] = found[0]
                else:
                    again.append(running.pop(future))
            running |= {self._submit(part, call, load=True): part for part in again}
        return (results.pop(part) for part in parts)

    def _submit(self, part: int, call: Call, load: bool) -> Future[list[Any]]:
        # What loads a part holds all item ids, so it travels only when needed.
        loader = self._loads[part] if load else None
        task = partial(_run, (self._token, part), self._turn, loader, call)
        if self._client is None:
            return self._executor.submit(task)
        if part not in self._homes:
            taken = Counter(self._homes.values())
            self._homes[part] = min(_addresses(self._client), key=lambda address: taken[address])
        pinned: dict[str, Any] = {"workers": [self._homes[part]], "allow_other_workers": False}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # Each pass has new arrays.
            return self._executor.submit(task, pure=False, **pinned)

    def _lost(self, running: dict[Future[Any], int]) -> list[int]:
        """Give up the tasks of workers that are gone, and name their parts."""
        if self._client is None:
            return []
        alive, lost = _alive(self._client), []
        for future, part in list(running.items()):
            if self._homes[part] not in alive:
                future.cancel()
                del running[future], self._homes[part]
                lost.append(part)
        self._losses.update(lost)
        if any(self._losses[part] > _MOST_LOSSES for part in lost):
            raise KinhashError(
                "workers keep dying on the same partitions; give them more memory, or add workers"
            )
        return lost

    def release(self) -> None:
        """Have the workers drop their parts. A later pass loads them again."""
        _drop(self._token)
        with suppress(OSError, RuntimeError):  # The workers are gone, and their parts with them.
            if self._client is None:
                wait([self._executor.submit(_drop, self._token) for _ in self._loads])
            elif self._client.status == "running":
                self._client.run(_drop, self._token, on_error="ignore")
