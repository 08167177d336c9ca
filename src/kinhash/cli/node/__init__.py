"""`kinhash node`. Each command imports a node's modules late, so that help comes at once."""

import typer

from kinhash.cli.node import configure, evaluate, forget, init, log, recover, run, status, sync
from kinhash.cli.node.import_ import import_
from kinhash.cli.node.rotate_key import rotate_key

app = typer.Typer(help="Run one platform's member of a federation.", no_args_is_help=True)
app.command()(init.init)
app.command()(configure.configure)
app.command("import")(import_)
app.command()(run.run)
app.command()(sync.sync)
app.command()(status.status)
app.command()(evaluate.evaluate)
app.command()(log.log)
app.command()(forget.forget)
app.command()(recover.recover)
app.command()(rotate_key)
