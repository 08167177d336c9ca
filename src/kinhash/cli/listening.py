"""The options of the commands that listen on a port."""

from pathlib import Path
from typing import Annotated

import typer

from kinhash.errors import KinhashError

Host = Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 takes a free one.")]
Certificate = Annotated[Path | None, typer.Option(help="Your certificate for HTTPS (PEM).")]
Key = Annotated[Path | None, typer.Option(help="That certificate's private key (PEM).")]
OpenReads = Annotated[
    bool, typer.Option("--open-reads", help="Let anyone who reaches the port read any list.")
]


def check_pair(certificate: Path | None, key: Path | None) -> None:
    if (certificate is None) != (key is None):
        raise KinhashError("--certificate and --key go together; give both or neither")
