"""A second process for a server's long jobs, so that none holds the lock that requests run under.

It reads a job a line and answers a line, as JSON, until its input ends. So it ends with its server.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from kinhash.data.ids import Id, Ids
from kinhash.data.sqlite import StorageError
from kinhash.errors import KinhashError
from kinhash.node.folder import Node
from kinhash.node.origin import Origin

_IDLE_SECONDS = 60  # after which it ends, and gives its memory back


def origin_of(source: Path) -> Origin:
    """A model file or a node's folder."""
    return Node.open(source) if source.is_dir() else Origin(source)


class Worker:
    """The server's side. Jobs run one at a time, and the process starts with the first."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._turn = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._ending: asyncio.TimerHandle | None = None

    async def run(self, job: str, *arguments: Any) -> Any:
        """A job's result, or the error that it raised."""
        async with self._turn:
            if self._ending is not None:
                self._ending.cancel()
            try:
                line = await self._exchange(json.dumps([job, *arguments]).encode() + b"\n")
            except BaseException:
                self.stop()
                raise
            self._ending = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.stop)
        failure, result = json.loads(line)
        if failure:
            raise {"refused": KinhashError, "storage": StorageError}[failure](result)
        return result

    async def _exchange(self, job: bytes) -> bytes:
        if self._process is None or self._process.returncode is not None:
            pipe = asyncio.subprocess.PIPE
            command = sys.executable, "-P", "-m", __name__, str(self._source)
            self._process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._process.stdin.write(job)
        if not (line := await self._process.stdout.readline()):
            status = await self._process.wait()
            raise StorageError(
                f"the process that refits ended with status {status}; check the machine's memory"
            )
        return line

    def stop(self) -> None:
        """Let the process end, once it has finished its job."""
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()
        self._process = None


def _refit(origin: Origin) -> None:
    if not origin.refit():
        origin.load()
    for revision in (origin.fitted().revision, origin.store.revision()):  # No run spans the fit.
        origin.store.compact(revision.batch)


def _forget(origin: Origin, users: list[Id]) -> int:
    return origin.forget(Ids.of(users))


def _measure(origin: Origin) -> dict[str, Any]:
    from kinhash.serving.quality import measured

    return measured(origin)


_JOBS: dict[str, Callable[..., Any]] = {"refit": _refit, "forget": _forget, "measure": _measure}


def _work(source: Path) -> None:
    os.nice(5)  # Requests go first.
    warnings.simplefilter("ignore")  # Standard error is the server's log, which is JSON.
    for line in sys.stdin:
        job, *arguments = json.loads(line)
        answer: tuple[str | None, Any]
        try:
            answer = None, _JOBS[job](origin_of(source), *arguments)
        except KinhashError as error:
            answer = "storage" if isinstance(error, StorageError) else "refused", str(error)
        except Exception as error:
            from kinhash.node.web import log

            log("job failed", logging.ERROR, error=error)
            answer = "storage", f"the {job} failed with {type(error).__name__}"
        os.write(1, json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    with suppress(BrokenPipeError, KeyboardInterrupt):  # The server has ended.
        _work(Path(sys.argv[1]))
