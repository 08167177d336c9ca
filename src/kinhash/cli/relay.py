"""`kinhash relay`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kinhash.cli.listening import Certificate, Host, Key, Port, check_pair


def relay(
    folder: Annotated[
        Path, Argument(help="Holds the certificate, the messages and agreements/.")
    ] = Path("relay"),
    host: Host = "127.0.0.1",
    port: Port = 8443,
    name: Annotated[
        list[str] | None,
        Option(help="A name or address by which members reach it, for its own certificate."),
    ] = None,
    certificate: Certificate = None,
    key: Key = None,
    message_mb: Annotated[float, Option(min=0.001, max=900, help="The largest message.")] = 500,
    member_gb: Annotated[
        float, Option(min=1e-6, max=1e6, help="The most that one member may have stored.")
    ] = 16,
    messages: Annotated[
        int, Option(min=1, help="The most messages that one member may have stored.")
    ] = 20_000,
    keep_days: Annotated[
        float, Option(min=1e-6, help="How long a run outlives its last message.")
    ] = 7,
) -> None:
    """Pass members' messages on, over HTTPS. Nobody has to trust it.

    It lets in the members of each agreement whose file is in FOLDER/agreements.
    """
    from kinhash.relay.api import run
    from kinhash.relay.mailbox import Limits

    check_pair(certificate, key)
    limits = Limits(int(message_mb * 1e6), messages, int(member_gb * 1e9), keep_days * 86400)
    run(folder, host, port, limits, name or [], (certificate, key) if certificate and key else None)
