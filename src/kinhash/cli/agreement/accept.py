"""`kinhash agreement accept`."""

import sys
from typing import Annotated

import typer
from typer import Option

from kinhash.cli.agreement.common import File, NodeFolder, show_terms
from kinhash.cli.options import (
    Json,
)
from kinhash.cli.output import note
from kinhash.errors import KinhashError
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.wording import VOIDS


def accept(
    folder: NodeFolder,
    path: File,
    fingerprint: Annotated[
        str | None,
        Option(metavar="HEX", help="All 64 digits, as the others gave them outside the relay."),
    ] = None,
    without_guarantee: Annotated[
        bool, Option("--without-guarantee", help="Accept terms that void the privacy guarantee.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Let a node sync under an agreement, and add the node's signature to the file."""
    from kinhash.node.folder import Node

    if path.is_dir() and folder.is_file():
        raise KinhashError("name the node's folder first, and then the agreement")
    terms, node = Agreement.load(path), Node.open(folder)
    if terms.privacy != "dp" and not without_guarantee:
        raise KinhashError(
            f"{VOIDS} Nothing was stored; read it with `kinhash agreement show`, and to accept it "
            "all the same, add --without-guarantee"
        )
    _check_fingerprint(terms, fingerprint)
    terms = node.member().accept(terms)
    if misfit := node.misfit(terms):
        note(f"For now {misfit}.")
    try:
        terms.save(path)
    except KinhashError as error:
        note(f"The signature is in the node's ledger only: {error}.")
    show_terms(terms, as_json)
    note(f"{node.name} has accepted the agreement.")


def _check_fingerprint(terms: Agreement, given: str | None) -> None:
    """A part of it would not do: 16 digits can be forged for two files by whoever writes both."""
    if given is None and sys.stdin.isatty():
        note(terms)
        question = "Did the other members give you this whole fingerprint, outside the relay?"
        if not typer.confirm(f"\n{terms.fingerprint}\n{question}", err=True):
            raise KinhashError("nothing was stored; compare the fingerprint, and accept again")
    elif given is None or len(given := given.strip().lower()) != len(terms.fingerprint):
        raise KinhashError(
            "nothing was stored; add --fingerprint with all 64 digits, as the other members gave "
            "them outside the relay"
        )
    elif given != terms.fingerprint:
        raise KinhashError(
            f"the file's fingerprint is {terms.fingerprint}, not {given}; ask the other members "
            "for their copy"
        )
