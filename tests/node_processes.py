"""Real `kinhash` processes on loopback."""

import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

KINHASH = [sys.executable, "-c", "from kinhash.cli.main import main; exit(main())"]
TOKEN = "a-test-token"
PATIENCE = 240  # seconds; the first run compiles kernels


class Process:
    """A command whose output goes to files, so that a full pipe never stalls it."""

    def __init__(self, *arguments, env=None, program=KINHASH):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        environment = os.environ | {"KINHASH_TOKEN": TOKEN, "COLUMNS": "200"} | (env or {})
        self._out.touch()
        self._err.touch()
        self.popen = self._start([*program, *map(str, arguments)], environment)

    def _start(self, command, environment):
        with self._out.open("wb") as out, self._err.open("wb") as err:
            return subprocess.Popen(command, stdout=out, stderr=err, env=environment)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    @property
    def output(self):
        return self._out.read_text()

    @property
    def errors(self):
        return self._err.read_text()

    @property
    def running(self):
        return self.popen.poll() is None

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def finish(self, status=0):
        """Wait for the end, and check the exit status."""
        try:
            assert self.popen.wait(PATIENCE) == status, self.errors
        finally:
            self.kill()
        return self

    def await_line(self, text):
        """The first line on standard error that holds this text."""

        def found():
            running = self.running
            lines = [line for line in self.errors.split("\n")[:-1] if text in line]
            assert lines or running, self.errors
            return lines

        return eventually(found)[0]

    @property
    def url(self):
        """Where a server listens, once it does."""
        return json.loads(self.await_line('"listening"'))["url"]


class Forked(Process):
    """A process that is forked from one which has done its imports, and so costs a quarter.

    It has its own memory, files and signals, but shares Python's seed for hashes with its siblings.
    So the trials start each process afresh. The program is `KINHASH`, or Python and a script.
    """

    def _start(self, command, environment):
        if os.environ.get("KINHASH_SLOW"):
            return super()._start(command, environment)
        forkserver.set_forkserver_preload(["node_preload"])
        with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
            forkserver.ensure_running()
        process = _Fork(target=_run, args=(command[1:], environment, self._out, self._err))
        process.start()
        return process


class _Fork(multiprocessing.get_context("forkserver").Process):
    """With the methods of `Popen` that the tests use."""

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        return self.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run(arguments, environment, out, err):
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in ((sys.stdout, out), (sys.stderr, err)):
        os.dup2(os.open(path, os.O_WRONLY), stream.fileno())
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(arguments[1], {})
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def eventually(check):
    """Poll until `check` gives something true, and give that."""
    began = time.monotonic()
    while not (found := check()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, "it never happened"
        time.sleep(min(0.02 + waited / 20, 0.5))
    return found
