"""`/v1/recommend` against an empty route of the same server, under load from wrk.

    python benchmarks/speed_serving.py [--seconds 300]

The empty route is an ordinary FastAPI POST behind the same token check, metrics and log. Requests
name users at random, so the server's cache of answers fills within the first seconds. The last row
makes every request differ, so that the model answers each.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import harness
import psutil

import kinhash as kh
from kinhash.data import datasets

SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer token"
local sent = 0
request = function()
  sent = sent + 1
  return wrk.format(nil, nil, nil, %s)
end
done = function(summary, latency)
  local e = summary.errors
  io.write(string.format('{"requests": %%d, "seconds": %%f, "errors": %%d, "p99": %%f}\\n',
    summary.requests, summary.duration / 1e6,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(99) / 1e3))
end
"""
ANY_USER = """'{"user": ' .. math.random(%d) .. '}'"""
# `confidence` means nothing without `require`, but makes the request a new one.
NEVER_TWICE = """'{"user": ' .. math.random(%d) .. ', "confidence": 0.' .. sent .. '1}'"""


def serve(model):
    from fastapi import Response

    from kinhash.node import web
    from kinhash.node.origin import Origin
    from kinhash.serving.access import Access
    from kinhash.serving.api import Api

    api = Api(Origin(Path(model)))

    @api.app.post("/empty")
    async def empty():
        return Response()

    web.run(api.gated(Access("token")), web.bind("127.0.0.1", 0))


def load(url, body, seconds, folder, server):
    """wrk's counts, and the server's megabytes in each second."""
    script = folder / "requests.lua"
    script.write_text(SCRIPT % body)
    memory, done = [], threading.Event()

    def watch():
        while not done.wait(1):
            memory.append(psutil.Process(server.pid).memory_info().rss / 1e6)

    threading.Thread(target=watch).start()
    try:
        printed = harness.command("wrk", "-t1", "-c32", f"-d{seconds}s", "-s", script, url)[2]
    finally:
        done.set()
    return json.loads(printed.splitlines()[-1]), memory


def listening(log, server):
    while not (lines := log.read_text().split("\n")[:-1]):
        if server.poll() is not None:
            sys.exit("The server did not start.")
        time.sleep(0.1)
    return json.loads(lines[0])["url"]


def rows():
    if shutil.which("wrk") is None:
        sys.exit("This benchmark needs wrk.")
    seconds = int(sys.argv[sys.argv.index("--seconds") + 1]) if "--seconds" in sys.argv else 10
    harness.data_folder()
    data = datasets.load("ml-1m").data
    users = len(data.users)
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("w") as log:
        folder = Path(name)
        kh.Recommender().fit(data).save(folder / "model.kinhash")
        command = [sys.executable, __file__, "--serve", folder / "model.kinhash"]
        server = subprocess.Popen(command, stderr=log)
        try:
            url, short = listening(folder / "log", server), min(seconds, 30)
            empty, _ = load(f"{url}/empty", ANY_USER % users, short, folder, server)
            for work, body, duration, goal in (
                ("HTTP: a user's list", ANY_USER, seconds, 0.7),
                ("HTTP: a list never asked before", NEVER_TWICE, short, None),
            ):
                found, memory = load(f"{url}/v1/recommend", body % users, duration, folder, server)
                yield harness.Row(
                    work,
                    f"MovieLens-1M, {duration} s, 32 connections",
                    found["seconds"] / found["requests"],
                    "an empty route",
                    empty["seconds"] / empty["requests"],
                    goal,
                    f"{found['errors']} errors; p99 {found['p99']:.0f} ms; "
                    f"{memory[len(memory) // 5]:.0f} MB after a fifth, {memory[-1]:.0f} at the end",
                    max(memory),
                )
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else harness.main(rows)
