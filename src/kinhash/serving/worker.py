"""A second process for a server's long jobs, so that none holds the lock that requests run under.

It reads a job a line and answers a line, as JSON, until its input ends. So it ends with its server.
"""

import asyncio
import json
import logging
import os
import sys
import warnings
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from kinhash.data.files import StorageError
from kinhash.data.ids import Ids
from kinhash.errors import KinhashError
from kinhash.kernels.threads import thread_count
from kinhash.node.folder import Node
from kinhash.node.origin import Origin
from kinhash.serving import quality

_IDLE_SECONDS = 60  # after which it ends, and gives its memory back


def origin_of(source: Path) -> Origin:
    """A model file or a node's folder."""
    return Node.open(source) if source.is_dir() else Origin(source)


class Worker:
    """The server's side. Jobs run one at a time, and the process starts with the first."""

    def __init__(self, source: Path) -> None:
        self._command = sys.executable, "-P", "-m", __name__, str(source)
        self._turn = asyncio.Lock()
        self._process: Process | None = None
        self._ending: asyncio.TimerHandle | None = None

    async def run(self, job: str, *arguments: Any) -> Any:
        """A job's result, or the error that it raised."""
        async with self._turn:
            if self._ending is not None:
                self._ending.cancel()
            process, self._process = self._process, None  # Only one that has answered is kept.
            if process is None or process.returncode is not None:
                process = await asyncio.create_subprocess_exec(
                    *self._command, stdin=PIPE, stdout=PIPE
                )
            assert process.stdin
            assert process.stdout
            process.stdin.write(json.dumps([job, *arguments]).encode() + b"\n")
            if not (line := await process.stdout.readline()):
                raise StorageError(
                    f"the process that refits ended with status {await process.wait()}; "
                    "check the machine's memory"
                )
            self._process = process
            self._ending = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.stop)
        failure, result = json.loads(line)
        if failure:
            raise (KinhashError if failure == "refused" else StorageError)(result)
        return result

    def stop(self) -> None:
        """Let an idle process end."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._process = None


def _refit(origin: Origin) -> None:
    if not origin.refit():
        origin.load()
    for revision in (origin.fitted().revision, origin.store.revision()):  # No run spans the fit.
        origin.store.compact(revision.batch)


_JOBS: dict[str, Callable[..., Any]] = {
    "refit": _refit,
    "forget": lambda origin, users: origin.forget(Ids.of(users)),
    "rules": quality.against_rules,
    "benefit": quality.of_sharing,
}


def _work(source: Path) -> None:
    os.nice(5)  # Requests go first.
    cores = thread_count()
    warnings.simplefilter("ignore")  # Standard error is the server's log, which is JSON.
    for line in sys.stdin:
        job, *arguments = json.loads(line)
        # Requests also keep a core to themselves, unless one is waiting for this job.
        os.environ["KINHASH_THREADS"] = str(cores if job == "forget" else max(cores - 1, 1))
        try:
            answer = "", _JOBS[job](origin_of(source), *arguments)
        except KinhashError as error:
            answer = "failed" if isinstance(error, StorageError) else "refused", str(error)
        except Exception as error:
            from kinhash.node.web import log

            log("job failed", logging.ERROR, error=error)
            answer = "failed", f"the {job} failed with {type(error).__name__}"
        os.write(1, json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    with suppress(BrokenPipeError, KeyboardInterrupt):  # The server has ended.
        _work(Path(sys.argv[1]))
