"""How a run opens: those present compare their records, and whoever lacks totals gets them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from kinhash.data.packing import pack, unpack
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Account, BehindError
from kinhash.federation.totals import SignedTotal
from kinhash.protocol.conversation import Conversation, Steps
from kinhash.protocol.record import Record, merged, open_sync, view_of
from kinhash.protocol.statements import ActionNeededError, Offer, Statement


@dataclass(frozen=True)
class Opening:
    """What the members of a run have established."""

    statements: dict[str, Statement]  # of those present
    able: list[str]  # those of them whose ledgers are known to hold every charge
    everyone: bool  # whether all of the agreement's members gave their records
    public: Record  # A sync is open in it only if these members can resume it.

    @property
    def offers(self) -> dict[str, Offer]:
        """Of those who can sync now."""
        return {name: offer for name in self.able if (offer := self.statements[name].offer)}


def open_run(talk: Conversation, account: Account, own: Statement, now: float) -> Steps[Opening]:
    """Bring this member level with the others who are present."""
    terms = talk.terms
    known = {one.fingerprint: one for one in account.ledger.accepted(terms.federation)}
    stated = yield from talk.roll_call("records", own.model_dump_json().encode())
    statements = {
        n: Statement.read(known, terms, own.record, n, bytes(text)) for n, text in stated.items()
    }
    everyone = len(statements) == len(terms.members)
    public = merged(terms, [statement.record for statement in statements.values()])

    behind = [name for name, one in statements.items() if one.may_be_behind(name, public)]
    unaware = [name for name in behind if statements[name].trust != "recovering"]
    if talk.name in unaware:
        if not own.is_behind(talk.name, public):  # None of its keys signed, so others may go on.
            raise ActionNeededError(
                f"an earlier node named {talk.name!r} has spent budgets in this federation; run "
                "`kinhash node recover`, or join under another name if these are other users"
            )
        account.ledger.distrust("behind")
        raise BehindError
    statements = {name: one for name, one in statements.items() if name not in unaware}
    if len(statements) < terms.needed:
        raise KinhashError(
            f"the ledger of {unaware[0]!r} is behind, as after a restored backup; sync again "
            "while its operator runs `kinhash node recover`"
        )
    talk.narrow(statements)
    able = [name for name, one in statements.items() if everyone or one.trust == "whole"]

    # A vector is only ever sent again among the same members, and by all who first stored it.
    for number, sync in public.items():
        if sync.state == "open" and not (
            (number, sync.agreement) == (len(public), terms.fingerprint)
            and sync.keys
            and all(name in able and name not in behind for name in sync.members)
            and all(statements[name].can_resume(terms, number, public) for name in sync.members)
        ):
            public[number] = sync.changed(state="abandoned")
    ended = {number: sync for number, sync in public.items() if number != open_sync(public)}
    yield from _level_totals(talk, account, statements, ended)
    public |= ended
    yield from talk.share_salt()
    talk.bind(*account.digests(ended))
    yield from talk.roll_call("agreed")

    with account.ledger.transaction():
        _adopt(account, talk.name, own, public, now)
        if everyone:
            account.note_checked()
    return Opening(statements, able, everyone, public)


def _adopt(account: Account, name: str, own: Statement, public: Record, now: float) -> None:
    """Write the ended syncs as all know them, and charge what this member signed for and lacks."""
    for number, sync in public.items():
        if number in own.record and not view_of(own.record, number, sync):
            account.vacate(number)
        if sync.state == "open":
            continue
        if charge := own.charge_in(name, sync):
            at = charge.at if sync.keys else min(charge.at, now)
            account.charge_missed(number, sync.span, at, charge.costs)
        if own.record.get(number) != sync:
            account.end(number, sync.state, sync)


def _level_totals(
    talk: Conversation, account: Account, statements: Mapping[str, Statement], ended: Record
) -> Steps[None]:
    """For each total that a member lacks, the first member that holds it sends it, encrypted."""
    awaited = []
    for number, sync in ended.items():
        views = {name: view_of(one.record, number, sync) for name, one in statements.items()}
        held = {name: view.totals if view else 0 for name, view in views.items()}
        holder = max(held, key=held.__getitem__)
        # Only a member that has dropped out may have held more.
        ended[number] = sync.changed(totals=held[holder])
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
        total.check(number, index, ended[number])
        account.take_in(number, index, total)
