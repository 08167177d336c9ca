"""`kinhash serve`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kinhash.cli.listening import Certificate, Host, Key, OpenReads, Port, check_pair


def serve(
    source: Annotated[
        Path, Argument(metavar="MODEL_OR_NODE", help="A model file, or a node's folder.")
    ],
    host: Host = "127.0.0.1",
    port: Port = 8000,
    certificate: Certificate = None,
    key: Key = None,
    open_reads: OpenReads = False,
    refit_after: Annotated[
        float, Option(min=1, help="The most seconds for which an event waits for a refit.")
    ] = 600,
) -> None:
    """Answer recommendations over HTTP.

    Requests need the token in KINHASH_TOKEN. Without it, one is made and kept beside the model.
    """
    from kinhash.serving import api as serving

    check_pair(certificate, key)
    token = os.environ.get("KINHASH_TOKEN")
    serving.serve(source, host, port, token, certificate, key, open_reads, refit_after)
