"""Group commit: writes that arrive while one is on its way to the disk share the next commit."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

W = TypeVar("W")
R = TypeVar("R")


class Grouped(Generic[W, R]):
    """`commit` takes several writes, and gives a result for each or fails for all."""

    def __init__(self, commit: Callable[[list[W]], Awaitable[list[R]]]) -> None:
        self._commit = commit
        self._waiting: list[tuple[W, asyncio.Future[R]]] = []
        self._running: asyncio.Task[None] | None = None

    async def write(self, write: W) -> R:
        """One write's result, once it is committed."""
        result: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((write, result))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._drain())
        return await asyncio.shield(result)

    async def _drain(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            try:
                results = await self._commit([write for write, _ in group])
            except Exception as error:
                for _, waiter in group:
                    waiter.set_exception(error)
            else:
                for (_, waiter), result in zip(group, results, strict=True):
                    waiter.set_result(result)
