"""Take a relay and three nodes, as real processes on loopback, from keys to a recommendation."""

import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import httpx

from kinhash import Agreement
from kinhash.data import synthetic
from kinhash.scoring.splits import in_turn, to_platforms

KINHASH = Path(sys.executable).with_name("kinhash")
MEMBERS = ("north", "south", "east")
TOKEN = secrets.token_hex(32)


def start(command, **options):
    print(f"\n$ kinhash {command}", flush=True)
    environment = os.environ | {"KINHASH_TOKEN": TOKEN}
    return subprocess.Popen([KINHASH, *shlex.split(command)], env=environment, **options)


def run(*commands, quiet=False):
    """Run commands side by side, and show their results in order."""
    processes = [
        start(c, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for c in commands
    ]
    try:
        for process in processes:
            output, errors = process.communicate()
            if process.returncode:
                sys.exit(errors)
            print("" if quiet else output, end="", flush=True)
    finally:
        for process in processes:
            process.kill()


@contextmanager
def server(command, log):
    """Run a server on a free port, and yield its address."""
    with log.open("w") as file, start(f"{command} --port 0", stderr=file) as process:
        try:
            while not (lines := [x for x in log.read_text().split("\n")[:-1] if "listening" in x]):
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield json.loads(lines[0])["url"]
        finally:
            process.terminate()


def ask(client, route, body):
    answer = client.post(route, json=body).raise_for_status().json()
    print(f"\nPOST {route} {json.dumps(body)}\n{json.dumps(answer)}")
    return answer


def demo():
    print("Three platforms get generated ratings of one catalogue, in a temporary folder.")
    data = synthetic.ratings(users=6000, items=200, text_ids=True)
    for name, events in to_platforms(data, in_turn(data, 3), MEMBERS).items():
        events.to_frame().write_csv(f"{name}.csv")
    Path("catalogue.txt").write_text("\n".join(data.items))

    run(*(f"node init {name}" for name in MEMBERS))
    run(*(f"node import {name} {name}.csv" for name in MEMBERS))
    with server("relay relay", Path("relay.log")) as relay:
        run(
            "agreement new -o relay/agreements/terms.json --items catalogue.txt --kind ratings "
            f"--range 1:5 --relay {relay} --relay-certificate relay/certificate.pem "
            + " ".join(f"--member {name}/member.json" for name in MEMBERS)
        )
        # Real members compare it with each other, by a way that does not pass the relay.
        checked = f"--fingerprint {Agreement.load('relay/agreements/terms.json').fingerprint}"
        for name in MEMBERS:
            run(f"agreement accept {name} relay/agreements/terms.json {checked}", quiet=True)
        run(*(f"node sync {name} --deadline 600" for name in MEMBERS))
    run("node log north")

    with server("serve north", Path("serve.log")) as url:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as client:
            first = ask(client, "/v1/recommend", {"user": "u0", "n": 3})["ids"][0]
            ask(client, "/v1/events", {"rows": [{"user": "u0", "item": first, "value": 5}]})
            ask(client, "/v1/recommend", {"user": "u0", "n": 3})
    print("\nEverything has stopped. docs/operating.md does the same by hand.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        demo()
