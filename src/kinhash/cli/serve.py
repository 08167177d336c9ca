"""`kinhash serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kinhash.cli.listening import Certificate, Host, Key, Port, check_pair

app = typer.Typer()


@app.command()
def serve(
    source: Annotated[
        Path, typer.Argument(metavar="MODEL_OR_NODE", help="A model file, or a node's folder.")
    ],
    host: Host = "127.0.0.1",
    port: Port = 8000,
    certificate: Certificate = None,
    key: Key = None,
) -> None:
    """Answer recommendations over HTTP.

    Writes need the token in KINHASH_TOKEN. Off loopback, everything but /healthz needs it.
    """
    from kinhash.serving import api as serving

    check_pair(certificate, key)
    serving.serve(source, host, port, os.environ.get("KINHASH_TOKEN"), certificate, key)
