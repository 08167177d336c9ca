"""`kinhash agreement`."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from kinhash.cli import options
from kinhash.cli.options import Encoding, Json, assignments, build_model, by_value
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
NodeFolder = Annotated[Path, Argument(metavar="NODE", help="The node's folder.")]
Quorum = Annotated[
    str | None,
    Option(metavar="COUNT", help="The members that a sync needs, or all. By default two thirds."),
]
Wait = Annotated[str | None, Option(metavar="LENGTH", help="How long they wait for the rest.")]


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
    method: options.Method = "factors",
    privacy: options.Privacy = "dp",
    epsilon: options.Epsilon = 4.0,
    delta: options.Delta = 1e-6,
    period: Annotated[
        str | None, Option(metavar="LENGTH", help="Grant it for each month, quarter, year or 90d.")
    ] = None,
    max_syncs: Annotated[
        int | None, Option(help="Grant it for life instead, over a user's first so many periods.")
    ] = None,
    ordered: Annotated[bool, Option("--ordered", help="Share which items follow which.")] = False,
    recent: Annotated[
        str, Option(metavar="LENGTH", help="The window for recent counts, or none.")
    ] = "30d",
    colluders: Colluders = None,
    quorum: Quorum = None,
    wait: Wait = "10min",
    min_rows: Annotated[int, Option(help="The items that a user needs to take part.")] = 1,
    min_users: Annotated[int, Option(help="The users behind each exact sum.")] = 5,
    refine: options.Refine = False,
    settings: options.Settings = None,
    seed: options.Seed = 0,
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
        max_syncs=max_syncs,
        ordered=ordered,
        recent=None if recent == "none" else recent,
        colluders=colluders,
        quorum=_quorum_of(quorum),
        wait=wait,
        min_rows=min_rows,
        min_users=min_users,
        refine=refine,
        settings=_settings(method, settings),
        seed=seed,
        members=_cards(members),
        **choices,
        **_relay_terms(relay, certificate),
    )
    _write_terms(terms, output)
    _show_terms(terms, as_json, expected_users, expected_rows)


@app.command()
def show(
    path: File,
    expected_users: ExpectedUsers = None,
    expected_rows: ExpectedRows = USUAL_ROWS,
    as_json: Json = False,
) -> None:
    """Give an agreement's fingerprint, and say what would leave a node under it."""
    _show_terms(Agreement.load(path), as_json, expected_users, expected_rows)


@app.command()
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
    _show_terms(terms, as_json)
    note(f"{node.name} has accepted the agreement.")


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
    quorum: Quorum = None,
    wait: Wait = None,
    relay: Relay = None,
    certificate: Certificate = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Write the next agreement of a federation, for its members to accept."""
    from kinhash.data.readers.side_tables import read_ids

    terms = Agreement.load(path)
    given = {"colluders": colluders, "quorum": _quorum_of(quorum), "wait": wait}
    changes = _relay_terms(relay, certificate) | {k: v for k, v in given.items() if v is not None}
    if not (items or add or remove or changes):
        raise KinhashError("name a change, such as --items, --add-member, --quorum or --relay")
    amended = terms.amend(
        items=read_ids(items, encoding=encoding) if items else (),
        add=_cards(add or ()),
        remove=remove or (),
        **changes,
    )
    _write_terms(amended, output)
    added = len(amended.catalogue) - len(terms.catalogue)
    note(f"It adds {added:,} items. Totals and spending carry over, and joiners get the totals.")
    _show_terms(amended, as_json)


@app.command()
def withdraw(folder: NodeFolder, path: File, as_json: Json = False) -> None:
    """Sync no more in an agreement's federation. Charges and totals stay."""
    from kinhash.node.folder import Node

    terms, member = Agreement.load(path), Node.open(folder).member()
    abandoned = member.unfinished(terms)
    member.withdraw(terms)
    if as_json:
        return show_json({"fingerprint": terms.fingerprint, "abandoned": abandoned})
    return say(
        f"Withdrawn{', and the open sync is abandoned' * abandoned}. Charges and totals stay. Ask "
        "the others to amend this node out, so that they do not wait for it."
    )


def _quorum_of(text: str | None) -> Any:
    return int(text) if text and text.isdecimal() else text


def _write_terms(terms: Agreement, path: Path) -> None:
    from kinhash.federation.methods import method_of

    terms.check_complete()
    method_of(terms)
    if len(terms.members) < 2:
        raise KinhashError("a federation needs at least 2 members")
    if path.exists():
        raise KinhashError(f"{path} exists already; write to another file")
    terms.save(path)
    note(f"Wrote {path}.")


def _show_terms(
    terms: Agreement, as_json: bool, users: int | None = None, rows: float = USUAL_ROWS
) -> None:
    forecast = None
    if users and terms.privacy != "paper":
        forecast = Forecast.of(terms, users, rows, terms.sync_budget)
    if not as_json:
        say(terms if forecast is None else f"{terms}\nForecast: {forecast}")
        return
    facts = json.loads(terms.to_text()) | {"items": len(terms.catalogue)}
    words = {"leaves": what_leaves(terms), "guarantee": Guarantee.of(terms), "forecast": forecast}
    show_json({"fingerprint": terms.fingerprint} | facts | words)


def _cards(paths: Iterable[Path]) -> dict[str, str]:
    """Members' keys by name, from the cards that `node init` wrote."""
    from kinhash.node.keyring import CARD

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


def _relay_terms(address: str | None, certificate: Path | None) -> dict[str, Any]:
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
