"""What a server counts, for Prometheus and for the console."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from kinhash.errors import KinhashError
from kinhash.node.folder import Node
from kinhash.node.monitor import progress_of
from kinhash.serving.live import LiveModel

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
RECENT = 1000  # requests of a route, or lists, over which latency and fallbacks are told


class Metrics:
    """Counters that requests raise, and gauges that are read from the model when asked for."""

    def __init__(self, live: LiveModel) -> None:
        self._live, self.started = live, time.time()
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        lists = Counter("kinhash_lists", "Lists given", ["source"], registry=registry)
        self._lists = lists.labels("personal"), lists.labels("fallback")
        self.events = Counter("kinhash_events", "Events stored", registry=registry)
        self._seconds = Histogram(
            "kinhash_request_seconds",
            "Time to answer a request",
            ["route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._seconds_of: Any = lru_cache(maxsize=None)(self._seconds.labels)
        self._fallbacks: deque[bool] = deque(maxlen=RECENT)
        self._recent: dict[str, deque[float]] = {}

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._seconds_of(route, status).observe(seconds)
        if route not in self._recent:
            self._recent[route] = deque(maxlen=RECENT)
        self._recent[route].append(seconds)

    def count_list(self, fallback: bool) -> None:
        self._lists[fallback].inc()
        self._fallbacks.append(fallback)

    @property
    def fallback_share(self) -> float:
        """Of the recent lists, or NaN before the first."""
        return sum(self._fallbacks) / len(self._fallbacks) if self._fallbacks else math.nan

    def traffic(self) -> dict[str, list[float]]:
        """For each route of the API, requests, refusals, and the median and 99% time in ms."""
        (histogram,) = self._seconds.collect()
        counts = [sample for sample in histogram.samples if sample.name.endswith("_count")]
        rows = {}
        for route in sorted(name for name in self._recent if name.startswith("/v1/")):
            own = {
                one.labels["status"]: one.value for one in counts if one.labels["route"] == route
            }
            median, p99 = np.percentile(self._recent[route], [50, 99]) * 1e3
            requests = int(sum(own.values()))
            rows[route] = [requests, requests - int(own.get("200", 0)), median, p99]
        return rows

    def collect(self) -> Iterator[Metric]:
        """The gauges."""
        live, refits = self._live, self._live.refits
        gauges = {
            "model_swaps": ("Models loaded since the first", live.swaps),
            "last_refit_failed": ("1 if the last refit failed", refits.failure is not None),
            "last_refit_seconds": ("How long the last refit took", refits.seconds),
            "fallback_share": (f"Of the last {RECENT} lists", self.fallback_share),
        }
        if (serving := live.serving) is not None:
            gauges["model_age_seconds"] = "Since the model was saved", time.time() - serving.saved
            gauges["unfitted_events"] = "Events that no fit holds yet", serving.new_events
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"kinhash_{name}", meaning, value)
        outcomes = CounterMetricFamily("kinhash_refits", "Refits that ended", labels=["outcome"])
        for outcome in ("ok", "failed"):
            outcomes.add_metric([outcome], refits.outcomes[outcome])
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
