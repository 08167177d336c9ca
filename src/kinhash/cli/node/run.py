"""`kinhash node run`."""

import os
from functools import partial
from typing import Annotated

from typer import Option

from kinhash.cli.listening import Certificate, Host, Key, Port, check_pair
from kinhash.cli.node.common import Folder, Keep, open_node
from kinhash.cli.node.importing import import_feed


def run(
    folder: Folder,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    certificate: Certificate = None,
    key: Key = None,
    open_reads: Annotated[
        bool, Option("--open-reads", help="Let anyone who reaches the port read any list.")
    ] = False,
    keep: Keep = None,
) -> None:
    """Serve, import from the node's sources and sync each period, until a signal comes."""
    from kinhash.node.schedule import Schedule
    from kinhash.serving.api import serve

    check_pair(certificate, key)
    node, token = open_node(folder), os.environ.get("KINHASH_TOKEN")
    if keep is not None:
        node.config.changed(keep=keep).write(folder)
    with Schedule(node, partial(import_feed, node)).running():
        serve(folder, host, port, token, certificate, key, open_reads)
