"""The options and output that an agreement's commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kinhash.cli.output import note, say, show_json
from kinhash.data.ids import Ids
from kinhash.errors import KinhashError
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.forecast import USUAL_ROWS, Forecast
from kinhash.protocol.guarantee import Guarantee
from kinhash.protocol.wording import what_leaves

File = Annotated[Path, Argument(metavar="AGREEMENT", help="The agreement's file.")]
NewFile = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")]
Relay = Annotated[str | None, Option(metavar="URL", help="The relay's https:// address.")]
Certificate = Annotated[
    Path | None, Option("--relay-certificate", help="The relay's certificate.pem, to pin.")
]
Colluders = Annotated[
    int | None, Option(help="How many members may collude. By default just under half.")
]
ExpectedUsers = Annotated[
    int | None,
    Option(min=1, help="Users in a sync, over all members, for a forecast of the noise."),
]
ExpectedRows = Annotated[float, Option(min=1, help="Items a user, for that forecast.")]
NodeFolder = Annotated[Path, Argument(metavar="NODE", help="The node's folder.")]
Quorum = Annotated[
    str | None,
    Option(metavar="COUNT", help="The members that a sync needs, or all. By default two thirds."),
]
Wait = Annotated[str | None, Option(metavar="LENGTH", help="How long they wait for the rest.")]


def quorum_of(text: str | None) -> Any:
    return int(text) if text and text.isdecimal() else text


def relay_terms(address: str | None, certificate: Path | None) -> dict[str, Any]:
    from kinhash.node.certificate import read_to_pin

    terms = {}
    if address is not None:
        if not address.startswith("https://") or "@" in address:
            raise KinhashError("give --relay as https://HOST:PORT; nodes never send plain text")
        terms["relay"] = address
    if certificate is not None:
        terms["certificate"] = read_to_pin(certificate)
    return terms


def read_catalogue(
    path: Path, category: str | None, encoding: str | None
) -> tuple[Ids, dict[str, list[str]]]:
    """A file's ids, and those under each label of its column `category`."""
    from kinhash.data.readers.side_tables import read_attributes, read_ids

    if category:
        table = read_attributes(path, encoding=encoding)
        return table.ids, table.categories(category)
    if not (ids := read_ids(path, encoding=encoding)):
        raise KinhashError(f"{path} is empty; give the ids of the items to share")
    return ids, {}


def write_terms(terms: Agreement, path: Path) -> None:
    from kinhash.federation.methods import method_of

    terms.check_complete()
    method_of(terms)
    if len(terms.members) < 2:
        raise KinhashError("a federation needs at least 2 members")
    if path.exists():
        raise KinhashError(f"{path} exists already; write to another file")
    terms.save(path)
    note(f"Wrote {path}.")


def show_terms(
    terms: Agreement, as_json: bool, users: int | None = None, rows: float = USUAL_ROWS
) -> None:
    forecast = None
    if users and terms.privacy != "paper":
        forecast = Forecast.of(terms, users, rows, terms.sync_budget)
    if not as_json:
        say(terms if forecast is None else f"{terms}\nForecast: {forecast}")
        return
    facts = json.loads(terms.to_text()) | {"items": len(terms.catalogue)}
    facts["categories"] = len(terms.categories)
    words = {"leaves": what_leaves(terms), "guarantee": Guarantee.of(terms), "forecast": forecast}
    show_json({"fingerprint": terms.fingerprint} | facts | words)
