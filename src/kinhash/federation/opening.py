"""How a run opens: those present compare their records, and whoever lacks totals gets them."""

from dataclasses import dataclass

from kinhash.data.packing import pack, unpack
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Account, BehindError
from kinhash.federation.totals import SignedTotal
from kinhash.protocol.conversation import Conversation, Steps
from kinhash.protocol.record import Record, SyncRecord, merged, view_of
from kinhash.protocol.statements import ActionNeededError, Offer, Statement


@dataclass(frozen=True)
class Opening:
    """What the members of a run have established."""

    statements: dict[str, Statement]  # of those present, less any who must recover first
    everyone: bool  # whether all of the agreement's members gave their records
    public: Record  # A sync stays open in it only if these members can resume it.

    @property
    def able(self) -> list[str]:
        """Those whose ledgers are known to hold every charge."""
        return [n for n, one in self.statements.items() if self.everyone or one.trust == "whole"]

    @property
    def offers(self) -> dict[str, Offer]:
        """Of those who can sync now."""
        return {name: offer for name in self.able if (offer := self.statements[name].offer)}

    @property
    def ended(self) -> Record:
        return {number: sync for number, sync in self.public.items() if sync.state != "open"}

    def totals_held(self, number: int, sync: SyncRecord) -> dict[str, int]:
        """How many of a sync's signed totals each member has."""
        views = {name: view_of(one.record, number, sync) for name, one in self.statements.items()}
        return {name: view.totals if view else 0 for name, view in views.items()}


def open_run(
    talk: Conversation, account: Account, offer: Offer | None, now: float
) -> Steps[Opening]:
    """Bring this member level with the others who are present. Without an offer, it recovers."""
    terms, ledger, known = talk.terms, account.ledger, account.agreements()
    own = Statement(
        record=account.record(),
        offer=offer,
        trust="recovering" if offer is None else "copy" if ledger.unchecked() else "whole",
        keys=tuple(ledger.public_keys()),
        from_version_1=ledger.from_version_1,
    )
    stated = yield from talk.roll_call("records", own.model_dump_json().encode())
    statements = {
        n: Statement.read(known, terms, own.record, n, bytes(text)) for n, text in stated.items()
    }
    public = merged(terms, [statement.record for statement in statements.values()])
    behind = [name for name, one in statements.items() if one.may_be_behind(name, public)]
    unaware = [name for name in behind if statements[name].trust != "recovering"]
    if talk.name in unaware:
        raise _held_back(account, talk.name, own, public)
    if len(statements) - len(unaware) < terms.needed:
        raise KinhashError(
            f"the ledger of {unaware[0]!r} is behind, as after a restored backup; sync again "
            "while its operator runs `kinhash node recover`"
        )
    absent = sorted(terms.members.keys() - statements.keys())
    opening = Opening({n: s for n, s in statements.items() if n not in unaware}, not absent, public)
    talk.narrow(opening.statements)

    # A vector is only ever sent again among the same members, and by all who first stored it.
    sound = [name for name in opening.able if name not in behind]
    for number, sync in public.items():
        if sync.state == "open" and not (
            (number, sync.agreement) == (len(public), terms.fingerprint)
            and sync.keys
            and all(
                n in sound and statements[n].can_resume(terms, number, public) for n in sync.members
            )
        ):
            public[number] = sync.changed(state="abandoned")
    yield from _level_totals(talk, account, opening)
    yield from talk.share_salt()
    talk.bind(*account.digests(opening.ended))
    yield from talk.roll_call("agreed")

    with ledger.transaction():
        _adopt(account, talk.name, own, public, now)
        if opening.everyone:
            account.note_checked()
    if talk.name not in opening.able:
        raise KinhashError(
            "this node's ledger is a copy, so it sends nothing until it has seen every member's "
            f"record; try again when {', '.join(absent)} can answer, or amend them out"
        )
    return opening


def _held_back(account: Account, name: str, own: Statement, public: Record) -> KinhashError:
    """Stop a member that lacks a charge, and give the error to raise."""
    if own.is_behind(name, public):
        account.ledger.distrust("behind")
        return BehindError()
    # None of its keys signed, so its other federations may go on.
    return ActionNeededError(
        f"an earlier node named {name!r} has spent budgets in this federation; run "
        "`kinhash node recover`, or join under another name if these are other users"
    )


def _adopt(account: Account, name: str, own: Statement, public: Record, now: float) -> None:
    """Write the ended syncs as all know them, and charge what this member signed for and lacks."""
    for number, sync in public.items():
        if own.has_diverged(name, number, sync):
            account.vacate(number)
        if sync.state == "open":
            continue
        if charge := own.charge_in(name, sync):
            at = charge.at if sync.keys else min(charge.at, now)
            account.charge_missed(number, sync.span, at, charge.costs)
        if own.record.get(number) != sync:
            account.end(number, sync.state, sync)


def _level_totals(talk: Conversation, account: Account, opening: Opening) -> Steps[None]:
    """For each total that a member lacks, the first member that holds it sends it, encrypted."""
    awaited = []
    for number, sync in opening.ended.items():
        held = opening.totals_held(number, sync)
        holder = max(held, key=held.__getitem__)
        # Only a member that has dropped out may have held more.
        opening.public[number] = sync.changed(totals=held[holder])
        for name, count in held.items():
            for index in range(count, held[holder]):
                step = f"missed total {number}.{index + 1}"
                if talk.name == holder:
                    talk.send_encrypted(step, pack(account.export(number, index)), to=name)
                elif talk.name == name:
                    awaited.append((step, holder, number, index))
    for step, holder, number, index in awaited:
        exported = yield from talk.collect_encrypted(step, [holder])
        try:
            total = unpack(SignedTotal, exported[holder])
        except ValueError as error:
            raise KinhashError(f"{holder!r} sent a total that cannot be read") from error
        total.check(opening.public[number], index)
        account.take_in(number, index, total)
