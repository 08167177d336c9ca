"""`kinhash node`: one file a command."""

import typer

from kinhash.cli.evaluate import node_evaluate
from kinhash.cli.node import (
    configure,
    forget,
    importing,
    init,
    log,
    recover,
    rotate_key,
    run,
    status,
    sync,
)

app = typer.Typer(help="Run one platform's member of a federation.", no_args_is_help=True)

app.command("init")(init.init)
app.command("configure")(configure.configure)
app.command("import")(importing.import_)
app.command("run")(run.run)
app.command("sync")(sync.sync)
app.command("status")(status.status)
app.command("evaluate")(node_evaluate)
app.command("log")(log.log)
app.command("forget")(forget.forget)
app.command("recover")(recover.recover)
app.command("rotate-key")(rotate_key.rotate_key)
