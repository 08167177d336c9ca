"""The server on Complete Journey, under load from wrk, as ratios in one run.

    python benchmarks/speed_serving.py [--seconds 3] [--soak 600] [--overlay] [--models FOLDER]

The empty route is an ordinary FastAPI POST behind the same token check, metrics and log. Each list
is for a random user and excludes a random item, so no request is repeated.

The server refits only when it is told to. `--soak` instead lets it refit when due, and watches its
memory for that many seconds of reads and writes. `--overlay` instead compares the accuracy of a
day's updates with that of a refit.
"""

import argparse
import json
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import harness
import httpx
import numpy as np
import protocols
import psutil

import kinhash as kh
from kinhash.data import datasets
from kinhash.models import held_out

HEADERS = {"Authorization": "Bearer token"}
SCRIPT = """
local users, items, sent, user = {%(users)s}, {%(items)s}, 0, 0
local function any(ids) return ids[math.random(#ids)] end
local function post(path, body)
  return wrk.format("POST", path, {Authorization = "Bearer token"}, body)
end
local function list(who, more)
  local fields = '"user": ' .. who .. ', "exclude": [' .. any(items) .. ']' .. (more or "")
  return post("/v1/recommend", '{' .. fields .. '}')
end
local function event()
  user = any(users)
  return post("/v1/events", '{"rows": [{"user": ' .. user .. ', "item": ' .. any(items) .. '}]}')
end
local function change(item)
  local row = '{"item": ' .. item .. ', "price": ' .. math.random(99) .. '}'
  return post("/v1/items", '{"rows": [' .. row .. ']}')
end
request = function()
  sent = sent + 1
  return %(request)s
end
%(more)s
done = function(summary, latency)
  local e = summary.errors
  io.write(string.format('{"requests": %%d, "seconds": %%f, "errors": %%d, "p99": %%f,'
    .. ' "slowest": %%f}\\n',
    summary.requests, summary.duration / 1e6,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(99) / 1e6,
    latency.max / 1e6))
end
"""
EMPTY, PLAIN, WRITES = 'post("/empty", "{}")', "list(any(users))", "event()"
PAIRS, MIXED = "sent % 2 == 0 and event() or list(user)", f"sent % 10 == 0 and event() or {PLAIN}"
# The soak also changes a price with every hundredth request, and adds an item now and then.
SOAK = f"sent % 100 == 1 and change(sent % 5000 == 1 and sent + 10^9 or any(items)) or {MIXED}"


def serve(model, refits):
    from fastapi import Response

    from kinhash.node import web
    from kinhash.serving.access import Access
    from kinhash.serving.api import Api
    from kinhash.serving.live import LiveModel

    live = LiveModel(Path(model), refit_after=30)
    if refits == "told":
        live.refits.is_due = lambda current: live.refits.wanted
    api = Api(live, Access("token"))

    @api.app.post("/empty")
    async def empty():
        return Response()

    api.app.post("/refit")(lambda: setattr(live.refits, "wanted", True))
    web.run(api.gated(), web.bind("127.0.0.1", 0))


class Server:
    def __init__(self, process, url, model):
        self.process, self.url, self.model = process, url, kh.load(model)
        self._client = httpx.Client(base_url=url, headers=HEADERS, timeout=60, trust_env=False)
        self._script = model.with_name("requests.lua")

    def load(self, request, connections, seconds, more="", until=None):
        """wrk's counts, with the seconds for `each` request. It stops once `until` is logged."""
        data = self.model.data
        bought = data.items.values[np.random.default_rng(0).choice(data.item, 20_000)]
        ids = {"users": data.users.values, "items": bought}
        cells = {name: ",".join(map(str, values)) for name, values in ids.items()}
        self._script.write_text(SCRIPT % (cells | {"request": request, "more": more}))
        options = "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "-s", self._script
        with subprocess.Popen(["wrk", *options, self.url], stdout=subprocess.PIPE) as wrk:
            if until:
                with self._script.with_name("log").open() as log:
                    while wrk.poll() is None and not re.search(until, log.read()):
                        time.sleep(0.5)
                time.sleep(1)  # for the new model's first requests
                wrk.send_signal(signal.SIGINT)
            found = json.loads(wrk.stdout.read().splitlines()[-1])
        if found["errors"]:
            sys.exit(f"{found['errors']} requests failed.")
        return found | {"each": found["seconds"] / found["requests"]}

    def post(self, path, **body):
        self._client.post(path, json=body).raise_for_status()

    def log(self):
        return self._script.with_name("log").read_text()


@contextmanager
def served(model, refits="told"):
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("w") as log:
        copy = Path(shutil.copy(model, name))
        process = subprocess.Popen([sys.executable, __file__, "--serve", copy, refits], stderr=log)
        try:
            while not (lines := Path(log.name).read_text().split("\n")[:-1]):
                if process.poll() is not None:
                    sys.exit("The server did not start.")
                time.sleep(0.1)
            yield (server := Server(process, json.loads(lines[0])["url"], copy))
            if faults := [line for line in server.log().split("\n") if '"ERROR"' in line]:
                sys.exit(faults[0])
        finally:
            process.terminate()
            process.wait()


def models(folder):
    """Of a tenth of the households and of all, over the same products."""
    shop = datasets.load("complete-journey")
    for name, data in (("tenth", shop.data.take(shop.data.user % 10 == 0)), ("all", shop.data)):
        if not (path := folder / f"{name}.kinhash").exists():
            kh.Recommender().fit(data, items=shop.items).save(path)
        yield path


def commit_seconds():
    """Of one small row, as durable as the store's."""
    with tempfile.TemporaryDirectory() as name, closing(sqlite3.connect(Path(name, "db"))) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = EXTRA; CREATE TABLE t (x)"
        )
        return harness.timed(lambda: db.executescript("INSERT INTO t VALUES (1)"), calls=200)[0]


def one_percent(model):
    """A filter, as a request's field, that keeps about a hundredth of the items."""
    column = model.catalogue.columns["product_category"].attribute
    shares = np.bincount(column.label) / len(model.data.items)
    where = {column.name: column.labels[np.abs(shares - 0.01).argmin()]}
    for user in model.data.users.values[:3]:
        ranking = model.recommend(user, len(model.data.items))
        kept = np.array(ranking.attributes[column.name]) == where[column.name]
        assert model.recommend(user, where=where).ids == np.array(ranking.ids)[kept][:10].tolist()
    return f', "where": {json.dumps(where)}'


def event_rows(server, name, seconds):
    server.load(PLAIN, 32, 1)  # A model makes its users ready at their first lists.
    for connections in (1, 32):
        plain, pairs = (server.load(one, connections, seconds)["each"] for one in (PLAIN, PAIRS))
        load = f"{name}, {connections} connections"
        yield harness.Row(
            "HTTP: an event and its user's list", load, 2 * pairs, "a list", plain, 0.2
        )


def rate_rows(server, seconds):
    load, narrow = "Complete Journey, 32 connections", one_percent(server.model)
    empty, plain, filtered = (
        server.load(one, 32, seconds)["each"]
        for one in (EMPTY, PLAIN, f"list(any(users), [[{narrow}]])")
    )
    yield harness.Row("HTTP: a list", load, plain, "an empty route", empty)
    yield harness.Row("HTTP: a list from 1% of the items", load, filtered, "a list", plain, 0.5)
    mixed, writes = (server.load(one, 32, seconds)["each"] for one in (MIXED, WRITES))
    yield harness.Row("HTTP: one write to nine reads", load, mixed, "an empty route", empty, 0.5)
    yield harness.Row("HTTP: an event", load, writes, "SQLite's commit", commit_seconds())


def refit_rows(server, seconds):
    normal = server.load(MIXED, 4, 2 * seconds)["p99"]
    server.post("/refit")
    during = server.load(MIXED, 4, 600, until="refitted|refit failed")
    load = f"Complete Journey, 4 connections, {during['seconds']:.0f} s with the swap"
    load += f", the slowest request {harness.duration(during['slowest'])}"
    yield harness.Row(
        "HTTP: 99th percentile in a refit", load, during["p99"], "without", normal, 0.2
    )


def new_item_row(server):
    """An event with a new item id, and the slowest of the other events that are sent meanwhile."""

    def event(item):
        rows = [{"user": int(server.model.data.users.values[0]), "item": int(item)}]
        start = time.perf_counter()
        server.post("/v1/events", rows=rows)
        return time.perf_counter() - start

    known, others = server.model.data.items.values, []
    event(known[0])
    with ThreadPoolExecutor(1) as pool:
        new = pool.submit(event, known[-1] + 1)
        while not new.done():
            others.append(event(known[0]))
    work, load = "HTTP: the slowest event beside a new item's", "Complete Journey"
    return harness.Row(work, load, max(others), "the new item's", new.result())


def soak_rows(model, seconds):
    with (
        served(model, "due") as server,
        harness.watched(psutil.Process(server.process.pid)) as sizes,
    ):
        found = server.load(SOAK, 8, seconds, "delay = function() return 50 end")
        refits = server.log().count('"model swapped"')
    tenths = ", ".join(f"{np.median(tenth):.0f}" for tenth in np.array_split(sizes, 10))
    load = f"Complete Journey, {seconds} s, {found['requests']:,} requests, {refits} refits"
    yield harness.Row(
        "HTTP: reads, writes and refits",
        load,
        found["each"],
        accuracy=f"MB by tenths: {tenths}",
        megabytes=max(sizes),
    )


def overlay_rows():
    """The last day of the training events through the overlay, hour by hour, against a refit."""
    task = protocols.complete_journey()
    train, options = task.train, {"items": task.items}
    hour = (train.times - train.times.max()) // 3600
    overlaid = kh.Recommender().fit(train.take(hour < -24), **options)
    hours = [train.take(hour == one) for one in range(-24, 1)]
    each = harness.timed(lambda: overlaid.update(hours.pop(0), refit=False), 25, warm=False)[0]
    seconds, refitted = harness.timed(lambda: kh.Recommender().fit(train, **options), 1, warm=False)
    for among in ("new", "all"):
        scores = [
            held_out.lists(m, task.test, among=among).ndcg.value for m in (overlaid, refitted)
        ]
        load, accuracy = (
            f"Complete Journey, {among} items",
            "nDCG@10 {:.4f}; {:.4f}".format(*scores),
        )
        yield harness.Row("An hour's events", load, each, "a refit", seconds, accuracy=accuracy)


def rows():
    if shutil.which("wrk") is None:
        sys.exit("This benchmark needs wrk.")
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--soak", type=int)
    parser.add_argument("--overlay", action="store_true")
    parser.add_argument("--models", type=Path, help="Where fitted models are kept between runs.")
    given = parser.parse_known_args()[0]
    harness.data_folder()
    if given.overlay:
        yield from overlay_rows()
        return
    with tempfile.TemporaryDirectory() as name:
        tenth, whole = models(given.models or Path(name))
        if given.soak:
            yield from soak_rows(whole, given.soak)
            return
        with served(tenth) as server:
            yield from event_rows(server, "A tenth of Complete Journey", given.seconds)
        with served(whole) as server:
            yield from event_rows(server, "Complete Journey", given.seconds)
            yield from rate_rows(server, given.seconds)
            yield from refit_rows(server, given.seconds)
            yield new_item_row(server)


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else harness.main(rows)
