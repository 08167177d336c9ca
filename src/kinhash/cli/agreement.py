"""`kinhash agreement`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from kinhash.cli.options import (
    Delta,
    Encoding,
    Epsilon,
    Json,
    Method,
    Privacy,
    Refine,
    Seed,
    Settings,
    assignments,
    build_model,
    by_value,
)
from kinhash.cli.output import note, say, show_json
from kinhash.errors import KinhashError
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.forecast import USUAL_ROWS, Forecast
from kinhash.protocol.guarantee import Guarantee
from kinhash.protocol.wording import VOIDS, what_leaves

app = typer.Typer(help="Write, read and accept a federation's terms.", no_args_is_help=True)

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


@app.command()
def new(
    output: NewFile,
    items: Annotated[Path, Option(help="The catalogue: a file of the shared items' ids.")],
    kind: Annotated[str, Option(metavar="KIND", help="ratings, implicit or qos.")],
    members: Annotated[
        list[Path],
        Option("--member", metavar="PATH", help="A node's member.json, or its folder. Repeat it."),
    ],
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="LOW:HIGH", help="Of the values; or rt=0:20, for each value."),
    ] = None,
    better: Annotated[
        list[str] | None,
        Option(metavar="WAY", help="lower or higher; or rt=lower, for each value."),
    ] = None,
    method: Method = "factors",
    privacy: Privacy = "dp",
    epsilon: Epsilon = 4.0,
    delta: Delta = 1e-6,
    period: Annotated[
        str | None, Option(metavar="LENGTH", help="Grant it for each month, quarter, year or 90d.")
    ] = None,
    colluders: Colluders = None,
    min_rows: Annotated[int, Option(help="The items that a user needs to take part.")] = 1,
    min_users: Annotated[int, Option(help="The users behind each exact sum.")] = 5,
    refine: Refine = False,
    settings: Settings = None,
    seed: Seed = 0,
    relay: Relay = None,
    certificate: Certificate = None,
    expected_users: ExpectedUsers = None,
    expected_rows: ExpectedRows = USUAL_ROWS,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Write an agreement for the members to accept."""
    from kinhash.data.readers.side_tables import read_ids

    choices: dict[str, Any] = {"kind": kind, "method": method, "privacy": privacy}
    terms = Agreement(
        items=read_ids(items, encoding=encoding),
        value_range=by_value("--range", ranges, _range),
        better=by_value("--better", better),
        epsilon=epsilon,
        delta=delta,
        period=period,
        colluders=colluders,
        min_rows=min_rows,
        min_users=min_users,
        refine=refine,
        settings=_settings(method, settings),
        seed=seed,
        members=_cards(members),
        **choices,
        **_relay(relay, certificate),
    )
    _write(terms, output)
    _show(terms, expected_users, expected_rows, as_json)


@app.command()
def show(
    path: File,
    expected_users: ExpectedUsers = None,
    expected_rows: ExpectedRows = USUAL_ROWS,
    as_json: Json = False,
) -> None:
    """Give an agreement's fingerprint, and say what would leave a node under it."""
    _show(Agreement.load(path), expected_users, expected_rows, as_json)


@app.command()
def accept(
    folder: Annotated[Path, Argument(metavar="NODE", help="The node's folder.")],
    path: File,
    fingerprint: Annotated[
        str | None,
        Option(
            metavar="HEX", help="As the other members gave it, outside the relay; 16 digits up."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Let a node sync under an agreement, and add the node's signature to the file."""
    from kinhash.node.folder import Node

    if path.is_dir() and folder.is_file():
        raise KinhashError("name the node's folder first, and then the agreement")
    terms, node = Agreement.load(path), Node.open(folder)
    if fingerprint is not None and len(fingerprint) < 16:
        raise KinhashError("give at least the fingerprint's first 16 digits")
    if not terms.fingerprint.startswith((fingerprint or "").lower()):
        raise KinhashError(
            f"the fingerprint of {path} is {terms.fingerprint}, not {fingerprint}; ask the other "
            "members for their copy"
        )
    with node.exclusive():
        terms = node.member().accept(terms)
    if (stored := node.store.schema()) and stored.kind != terms.kind:
        note(
            f"This node holds {stored} data, so it cannot sync yet. Import all events again with "
            f"`kinhash node import --replace --kind {terms.kind}`."
        )
    try:
        terms.save(path)
    except KinhashError as error:
        note(f"The signature is in the node's ledger only: {error}.")
    _show(terms, None, USUAL_ROWS, as_json)
    if terms.privacy != "dp":
        note(VOIDS)
    check = "" if fingerprint else " Compare its fingerprint with the others', outside the relay."
    note(f"{node.name} has accepted the agreement.{check}")


@app.command()
def amend(
    path: File,
    output: NewFile,
    items: Annotated[Path | None, Option(help="A file of ids to add to the catalogue.")] = None,
    add: Annotated[
        list[Path] | None,
        Option("--add-member", metavar="PATH", help="A joiner's member.json, or its folder."),
    ] = None,
    remove: Annotated[
        list[str] | None, Option("--remove-member", metavar="NAME", help="A leaver.")
    ] = None,
    colluders: Colluders = None,
    relay: Relay = None,
    certificate: Certificate = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Write the next agreement of a federation. It holds once all its members have accepted it."""
    from kinhash.data.readers.side_tables import read_ids

    terms = Agreement.load(path)
    changes = _relay(relay, certificate) | ({} if colluders is None else {"colluders": colluders})
    if not (items or add or remove or changes):
        raise KinhashError("name a change: --items, --add-member, --remove-member or --relay")
    amended = terms.amend(
        items=read_ids(items, encoding=encoding) if items else (),
        add=_cards(add or ()),
        remove=remove or (),
        **changes,
    )
    _write(amended, output)
    added = len(amended.catalogue) - len(terms.catalogue)
    note(f"It adds {added:,} items. Totals and spending carry over, and joiners get the totals.")
    _show(amended, None, USUAL_ROWS, as_json)


def _write(terms: Agreement, path: Path) -> None:
    terms.check_complete()
    if len(terms.members) < 2:
        raise KinhashError("a federation needs at least 2 members")
    if path.exists():
        raise KinhashError(f"{path} exists already; write to another file")
    terms.save(path)
    note(f"Wrote {path}.")


def _show(terms: Agreement, users: int | None, rows: float, as_json: bool) -> None:
    forecast = (
        None if users is None or terms.privacy == "paper" else Forecast.of(terms, users, rows)
    )
    if not as_json:
        say(terms if forecast is None else f"{terms}\nForecast: {forecast}")
        return
    facts = json.loads(terms.to_text()) | {"items": len(terms.catalogue)}
    words = {"leaves": what_leaves(terms), "guarantee": Guarantee.of(terms), "forecast": forecast}
    show_json({"fingerprint": terms.fingerprint} | facts | words)


def _range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise KinhashError(f'--range takes LOW:HIGH, as in 1:5, not "{text}"') from None
    return low, high


def _settings(method: str, given: list[str] | None) -> dict[str, Any]:
    if not given:
        return {}
    model = build_model(method, given)
    names = [name.replace("-", "_") for name in assignments("--set", given)]
    return {name: getattr(model, name) for name in names}


def _cards(paths: Iterable[Path]) -> dict[str, str]:
    """Members' keys by name, from the cards that `node init` wrote."""
    from kinhash.node.folder import CARD

    keys: dict[str, str] = {}
    for path in paths:
        try:
            card = json.loads((path / CARD if path.is_dir() else path).read_bytes())
            if keys.setdefault(card["name"], card["key"]) != card["key"]:
                raise KinhashError(
                    f"two members are named {card['name']!r}; each needs its own name"
                )
        except (OSError, ValueError, TypeError, LookupError, RecursionError) as error:
            raise KinhashError(f"{path} is not a node's {CARD} or its folder: {error}") from error
    return keys


def _relay(address: str | None, certificate: Path | None) -> dict[str, Any]:
    from kinhash.node.certificate import names_in

    terms = {}
    if address is not None:
        if not address.startswith("https://") or "@" in address:
            raise KinhashError("give --relay as https://HOST:PORT; nodes never send plain text")
        terms["relay"] = address
    if certificate is not None:
        try:
            text = certificate.read_text(encoding="ascii")
        except (OSError, ValueError) as error:
            raise KinhashError(f"cannot read the certificate {certificate}: {error}") from error
        if "PRIVATE KEY" in text:
            raise KinhashError(f"{certificate} holds a private key; give the certificate alone")
        names_in(text)
        terms["certificate"] = text
    return terms
