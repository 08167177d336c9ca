"""What a server counts, for Prometheus and for the console."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from kinhash.errors import KinhashError
from kinhash.node.folder import Node
from kinhash.node.monitor import progress_of
from kinhash.serving.live import LiveModel

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class Metrics:
    """Counters that requests raise, and gauges that are read from the model when asked for."""

    recent = 1000  # requests of a route, or lists, over which latency and fallbacks are told

    def __init__(self, live: LiveModel) -> None:
        self._live, self.started, self.registry = live, time.time(), CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "kinhash", "registry": self.registry}
        lists = Counter("lists", "Lists given", ["source"], **shared)
        self._lists = lists.labels("personal"), lists.labels("fallback")
        self.events = Counter("events", "Events stored", **shared)
        labels = "route", "status"
        seconds = Histogram("request_seconds", "Time to answer", labels, buckets=_SECONDS, **shared)
        self._seconds = cache(seconds.labels)
        self._fallbacks: deque[bool] = deque(maxlen=self.recent)
        self._times: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=self.recent))
        self._counts: dict[tuple[str, bool], int] = defaultdict(int)  # by route and refusal
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._seconds(route, status).observe(seconds)
        self._times[route].append(seconds)
        self._counts[route, status != 200] += 1

    def count_list(self, fallback: bool, is_for_someone: bool) -> None:
        """A request for what is popular gets what it asked for, so it raises no alarm."""
        self._lists[fallback].inc()
        if is_for_someone:
            self._fallbacks.append(fallback)

    @property
    def fallback_share(self) -> float:
        """Of the recent lists, or NaN before the first."""
        return sum(self._fallbacks) / len(self._fallbacks) if self._fallbacks else math.nan

    def traffic(self) -> Iterator[tuple[str, int, int, float, float]]:
        """Each route of the API, its requests and refusals, and its median and 99% time in ms."""
        for route in sorted(name for name in self._times if name.startswith("/v1/")):
            refused = self._counts[route, True]
            median, p99 = np.percentile(self._times[route], [50, 99]) * 1e3
            yield route, self._counts[route, False] + refused, refused, median, p99

    def collect(self) -> Iterator[Metric]:
        """The gauges."""
        live, current, refits = self._live, self._live.current, self._live.refits
        for name, meaning, value in (
            ("model_swaps", "Models loaded since the first", live.swaps),
            ("model_age_seconds", "Since the model was saved", time.time() - current.saved),
            ("unfitted_events", "Events that no fit holds yet", current.new_events),
            ("last_refit_failed", "1 if the last refit failed", bool(refits.failure)),
            ("last_refit_seconds", "How long the last refit took", refits.seconds),
            ("fallback_share", f"Of the last {self.recent} lists", self.fallback_share),
        ):
            yield GaugeMetricFamily(f"kinhash_{name}", meaning, value)
        outcomes = CounterMetricFamily("kinhash_refits", "Refits that ended", labels=["outcome"])
        for outcome, count in refits.outcomes.items():
            outcomes.add_metric([outcome], count)
        yield outcomes
        if isinstance(live.origin, Node):
            yield from _sync_gauges(live.origin)


def _sync_gauges(node: Node) -> list[Metric]:
    last, due, absent, stuck = families = [
        GaugeMetricFamily(f"kinhash_sync_{name}", meaning, labels=["agreement"])
        for name, meaning in (
            ("last_timestamp_seconds", "When the last finished sync began"),
            ("next_timestamp_seconds", "When the next is due"),
            ("absent_members", "From the last sync"),
            ("needs_person", "1 if syncs have stopped until an operator acts"),
        )
    ]
    try:
        for one in progress_of(node):
            label = [one.fingerprint[:16]]
            last.add_metric(label, one.last_sync or math.nan)
            due.add_metric(label, one.next_sync or math.nan)
            absent.add_metric(label, len(one.absent))
            stuck.add_metric(label, one.needs_person)
    except KinhashError:  # A damaged ledger must not take the other metrics with it.
        stuck.add_metric([""], 1)
    return list(families)
