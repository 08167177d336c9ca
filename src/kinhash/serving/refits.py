"""When a server refits, and how its refits have gone."""

import logging
import math
import time
from collections import Counter
from collections.abc import Awaitable
from dataclasses import replace

from kinhash.errors import KinhashError
from kinhash.node.origin import Current
from kinhash.node.web import log

# A refit is due once the new events are this share of the fitted ones, within these bounds.
_NEW_SHARE, _LEAST_NEW, _MOST_NEW = 0.05, 100, 10_000
_REST = 4  # times a refit's length before the next, so that refits take at most a fifth of the time


class Refits:
    """No change waits for a refit longer than `longest_wait`. Times are in seconds."""

    def __init__(self, longest_wait: float) -> None:
        self._longest_wait, self._behind_since = longest_wait, math.inf
        self.wanted = False  # as when the newest file is damaged or holds erased users
        self.commits = 0  # since the last refit, which merges their batches
        self.running, self.outcomes = False, Counter(ok=0, failed=0)
        self.failure, self.ended, self.seconds = "", 0.0, 0.0  # of the last one

    def is_due(self, current: Current) -> bool:
        now, fitted = time.time(), current.fitted.revision
        behind = replace(current.revision, erasures=fitted.erasures) != fitted
        self._behind_since = min(self._behind_since, now) if behind else math.inf
        rest = math.inf if self.failure else _REST * self.seconds
        if now < self.ended + min(rest, self._longest_wait):
            return False
        enough = min(max(_NEW_SHARE * len(current.data), _LEAST_NEW), _MOST_NEW)
        overdue = now >= max(self._behind_since, current.saved) + self._longest_wait
        gathered = max(current.new_events, self.commits) >= enough
        return self.wanted or bool(current.erased) or gathered or overdue

    async def run(self, refit: Awaitable[None]) -> None:
        self.running, self.commits, self.wanted, start = True, 0, False, time.time()
        try:
            await refit
        except Exception as error:
            self.failure = str(error) if isinstance(error, KinhashError) else "see the log"
            log("refit failed", logging.ERROR, error=error)
        else:
            self.failure = ""
            log("refitted", seconds=round(time.time() - start, 2))
        self.outcomes["failed" if self.failure else "ok"] += 1
        self.running, self.ended, self.seconds = False, time.time(), time.time() - start
