"""`kinhash agreement`."""

import typer

from kinhash.cli.agreement import accept, amend, new, show, withdraw

app = typer.Typer(help="Write, read and accept a federation's terms.", no_args_is_help=True)
app.command()(new.new)
app.command()(show.show)
app.command()(accept.accept)
app.command()(amend.amend)
app.command()(withdraw.withdraw)
