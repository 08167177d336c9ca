"""Times contestants side by side and prints one table of ratios.

A benchmark is a module `speed_<topic>.py` whose `rows()` yields `Row`s and which ends with
`harness.main(rows)`. `make bench` runs each in a process of its own.
"""

import ctypes
import gc
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

HEADINGS = ["Work", "Input", "kinhash", "Peer", "Peer's time", "Ratio", "Goal", "Accuracy", "Peak"]


@dataclass
class Row:
    work: str
    input: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    goal: float | None = None  # the least peer's time over ours; 0.5 means "within 2x"
    accuracy: str = ""  # ours, then the peer's
    megabytes: float | None = None  # our peak

    def cells(self):
        ratio = self.peer_seconds / self.seconds if self.peer_seconds else None
        goal = "" if self.goal is None else f"{self.goal:.2g}x"
        if ratio and self.goal and ratio < self.goal:
            goal += ", missed"
        return [
            self.work,
            self.input,
            duration(self.seconds),
            self.peer,
            duration(self.peer_seconds) if ratio else "",
            f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 1 else 2}f}x" if ratio else "",
            goal,
            self.accuracy,
            f"{self.megabytes:,.0f} MB" if (self.megabytes or 0) >= 1 else "",
        ]


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}"
    raise AssertionError


def data_folder():
    if "KINHASH_DATA" not in os.environ:
        sys.exit("Set KINHASH_DATA to the folder of real data; docs/contributing.md describes it.")
    return Path(os.environ["KINHASH_DATA"])


def race(contestants, repeats=3, calls=1, warm=True):
    """Median seconds a call, and the last result, of each function in a dict.

    Contestants take turns, so that a noisy moment does not fall on one alone.
    """
    results = {name: run() for name, run in contestants.items()} if warm else {}
    times = {name: [] for name in contestants}
    for _ in range(repeats):
        for name, run in contestants.items():
            time.sleep(0.15)  # lets the last contestant's spinning threads go idle
            start = time.perf_counter()
            for _ in range(calls):
                results[name] = run()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(taken) for name, taken in times.items()}, results


def timed(run, repeats=3, calls=1, warm=True):
    """`race` for one function."""
    times, results = race({"": run}, repeats, calls, warm)
    return times[""], results[""]


@contextmanager
def watched(process):
    """Yields a list that fills with a process's size in megabytes."""
    sizes, done = [process.memory_info().rss / 1e6], threading.Event()

    def watch():
        with suppress(psutil.Error):
            while not done.wait(0.005):
                sizes.append(process.memory_info().rss / 1e6)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield sizes
    finally:
        done.set()
        watcher.join()


def peak(run):
    """The most megabytes that a call adds to this process."""
    gc.collect()
    if sys.platform == "linux":  # Or the call would reuse what earlier ones freed, unseen.
        ctypes.CDLL(None).malloc_trim(0)
    with watched(psutil.Process()) as sizes:
        run()
    return max(sizes) - sizes[0]


def command(*arguments, env=None):
    """Run a new process. Gives its seconds, its peak megabytes and what it printed."""
    start, arguments = time.perf_counter(), list(map(str, arguments))
    process = psutil.Popen(arguments, stdout=subprocess.PIPE, env=os.environ | (env or {}))
    with watched(process) as sizes:
        output = process.communicate()[0].decode()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments, output)
    return time.perf_counter() - start, max(sizes), output


def print_table(rows):
    print("| " + " | ".join(HEADINGS) + " |\n" + "|---" * len(HEADINGS) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(row.cells()) + " |", flush=True)


def main(rows):
    if "--json" in sys.argv:
        for row in rows():
            print(json.dumps(asdict(row)), flush=True)
    else:
        print_table(rows())


def all_rows(topics):
    for script in sorted(Path(__file__).parent.glob("speed_*.py")):
        if not topics or script.stem.removeprefix("speed_") in topics:
            lines = subprocess.check_output([sys.executable, script, "--json"], text=True).split(
                "\n"
            )
            yield from (Row(**json.loads(line)) for line in lines if line.startswith('{"work"'))


if __name__ == "__main__":
    print_table(all_rows(sys.argv[1:]))
