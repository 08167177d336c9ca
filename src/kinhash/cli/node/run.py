"""`kinhash node run`."""

from functools import partial

from kinhash.cli.listening import Certificate, Host, Key, OpenReads, Port
from kinhash.cli.node.common import Folder, Keep, open_node
from kinhash.cli.node.import_ import import_feed
from kinhash.cli.serve import serve


def run(
    folder: Folder,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    certificate: Certificate = None,
    key: Key = None,
    open_reads: OpenReads = False,
    keep: Keep = None,
) -> None:
    """Serve, import from the node's sources and sync each period, until a signal comes."""
    from kinhash.node.schedule import Schedule

    node = open_node(folder)
    if keep:
        node.config.changed(keep=keep).write(folder)
    with Schedule(node, partial(import_feed, node)).running():
        serve(folder, host, port, certificate, key, open_reads)
