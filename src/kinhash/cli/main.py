"""The `kinhash` command. Only the command that is run gets imported, so start-up stays quick."""

import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from kinhash.cli.output import note
from kinhash.errors import KinhashError
from kinhash.version import VERSION

# Each is a module beside this one, with a function of its name or a Typer `app` of several.
COMMANDS = {
    "demo": "Walk through a private collaboration.",
    "inspect": "Show how a data file is understood.",
    "fit": "Fit a model and save it.",
    "recommend": "List the best items for a user, a visitor or everyone.",
    "similar": "List the items most like one.",
    "probes": "List the services that a site should measure next.",
    "predict": "Predict a value for each pair of user and item.",
    "explain": "Show why an item gets its score.",
    "evaluate": "Compare models on held-out data.",
    "simulate": "Measure what platforms would gain by collaborating.",
    "reproduce": "Rerun a paper's experiments.",
    "datasets": "List and fetch public data sets.",
    "agreement": "Write, read and accept a federation's terms.",
    "node": "Run one platform's member of a federation.",
    "relay": "Carry messages between nodes.",
    "serve": "Answer queries over HTTP.",
}

_USER_ERROR, _INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line, and give its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    name = "kinhash"
    if arguments[0] in COMMANDS:
        verb = arguments.pop(0)
        name, module = f"kinhash {verb}", import_module(f"kinhash.cli.{verb}")
        app = getattr(module, "app", typer.Typer())
        if hasattr(module, verb):
            app.command()(getattr(module, verb))
    else:
        app = _overview()
    app.rich_markup_mode = None
    command = typer.main.get_command(app)
    command.params = [p for p in command.params if not (p.name or "").endswith("_completion")]
    command.context_settings["help_option_names"] = ["-h", "--help"]
    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = lambda text, *_, **__: note(text)
            status = command.main(arguments, name, standalone_mode=False)
    except KinhashError as error:
        return _refuse(str(error))
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        message = error.format_message()
        if message.startswith("Usage:"):  # A group of commands was named alone.
            note(message)
            return _USER_ERROR
        return _refuse(f"{message}\nSee {context.command_path if context else name} --help.")
    except MemoryError:
        return _refuse("out of memory; use a larger machine, or several with --scheduler")
    except typer.Abort:
        return _INTERRUPTED
    return status if isinstance(status, int) else 0


def _refuse(message: str) -> int:
    # An address typed in the wrong place would be quoted back with its password.
    message = re.sub(r"(\w:/+[^\s:/]*:)\S+@", r"\1***@", message)
    note("error: " + re.sub(r"(?i)(password=)[^\s&;]+", r"\1***", message))
    return _USER_ERROR


def _overview() -> typer.Typer:
    """An app that only lists the commands."""
    app = typer.Typer()

    @app.callback(invoke_without_command=True)
    def kinhash(
        version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    ) -> None:
        """Recommend better together, without sharing users' data."""
        if not version:
            raise KinhashError("name a command first; see kinhash --help")
        print(f"kinhash {VERSION}")

    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app
