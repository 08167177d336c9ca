"""Real `kinhash` processes on loopback."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KINHASH = [sys.executable, "-c", "from kinhash.cli.main import main; exit(main())"]
TOKEN = "a-test-token"
PATIENCE = 240  # seconds; the first run compiles kernels


class Process:
    """A command whose output goes to files, so that a full pipe never stalls it."""

    def __init__(self, *arguments, env=None, program=KINHASH, preexec_fn=None):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        environment = os.environ | {"KINHASH_TOKEN": TOKEN, "COLUMNS": "200"} | (env or {})
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                [*program, *map(str, arguments)],
                stdout=out,
                stderr=err,
                env=environment,
                preexec_fn=preexec_fn,
            )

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


def eventually(check):
    """Poll until `check` gives something true, and give that."""
    began = time.monotonic()
    while not (found := check()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, "it never happened"
        time.sleep(min(0.02 + waited / 20, 0.5))
    return found
