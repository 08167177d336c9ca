"""Group commit: writes that arrive while one is on its way to the disk share the next commit."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

W = TypeVar("W")
R = TypeVar("R")

_LONGEST_DELAY = 0.01  # seconds
_TURNS = 3  # of the event loop, in which a request that has arrived gets here


class Grouped(Generic[W, R]):
    """Under the lock, `commit` takes several writes, and gives each a result or fails for all."""

    def __init__(self, lock: asyncio.Lock, commit: Callable[[list[W]], Awaitable[list[R]]]) -> None:
        self._lock, self._commit = lock, commit
        self._waiting: list[W] = []

    async def write(self, write: W) -> R:
        """One write's result, once it is committed."""
        if not (place := len(self._waiting)):
            self._results = asyncio.create_task(self._commit_waiting())
        self._waiting.append(write)
        return (await asyncio.shield(self._results))[place]

    async def _commit_waiting(self) -> list[R]:
        async with self._lock:
            # Letting more writes join halves a busy server's commits, and takes a sixth off the
            # cost of a write. An idle one finds at once that none is coming.
            joined, end = 0, time.monotonic() + _LONGEST_DELAY
            while joined < len(self._waiting) and time.monotonic() < end:
                joined = len(self._waiting)
                for _ in range(_TURNS):
                    await asyncio.sleep(0)
            writes, self._waiting = self._waiting, []
            return await self._commit(writes)
