"""How every run opens: the members compare their records, and those who lack totals get them."""

from __future__ import annotations

from collections.abc import Mapping

from kinhash.errors import KinhashError
from kinhash.federation.account import Account
from kinhash.federation.ledger import Ledger
from kinhash.privacy.keys import new_secret
from kinhash.protocol.conversation import Conversation, Steps
from kinhash.protocol.record import Hello, Record, check_current, is_behind, merged, open_sync

HELLO = "hello"


class BehindError(KinhashError):
    """The ledger lacks charges that it once had, or may."""

    def __init__(self) -> None:
        super().__init__(
            "this node's ledger may be behind its peers' records, as after a restored backup, so "
            "it sends nothing; run `kinhash node recover` while the other members sync"
        )


def distrust(ledger: Ledger) -> None:
    """Hold back every federation's syncs until its members have been asked what was missed."""
    ledger.rows("INSERT OR IGNORE INTO unchecked SELECT federation FROM agreements")
    ledger.restamp()


def unchecked(ledger: Ledger) -> set[str]:
    """The federations whose members must be asked before anything is sent."""
    # A lone federation's members are asked as each sync opens, but they know nothing of another.
    if ledger.value("SELECT count(DISTINCT federation) FROM agreements") > 1 and ledger.is_copy():
        distrust(ledger)
    return {federation for (federation,) in ledger.rows("SELECT * FROM unchecked")}


def check_trusted(ledger: Ledger) -> None:
    if unchecked(ledger):
        raise BehindError


def open_run(
    talk: Conversation, account: Account, own: Hello
) -> Steps[tuple[dict[str, Hello], Record]]:
    """Bring this member level with the others. Returns what each said, and the merged record."""
    said = yield from talk.new_keys(HELLO, own.model_dump_json().encode())
    hellos = {name: Hello.read(talk.terms, name, text) for name, text in said.items()}
    public = merged([hello.record for hello in hellos.values()])
    behind = [name for name, hello in hellos.items() if is_behind(name, hello.record, public)]
    if talk.name in behind and not own.recovering:
        distrust(account.ledger)
        raise BehindError
    check_current(talk.terms, public)
    if unaware := [name for name in behind if not hellos[name].recovering]:
        raise KinhashError(
            f"the ledger of {unaware[0]!r} is behind, as after a restored backup; sync again "
            "while its operator runs `kinhash node recover`"
        )

    # A vector is only ever sent again among the same members, and by all who first stored it.
    if (number := open_sync(public)) and (
        behind or public[number].agreement != talk.terms.fingerprint
    ):
        public[number] = public[number].changed(state="abandoned")
    ended = {number: sync for number, sync in public.items() if sync.state != "open"}
    yield from _level_totals(talk, account, hellos, ended)
    yield from _bind_secret(talk)
    talk.bind(*account.digests(before=len(ended) + 1))
    # The hellos could be old ones, so the ledger adopts nothing before an answer from each member
    # that covers this one's new key.
    yield from talk.roll_call("agreed")

    with account.ledger.transaction():
        for number, sync in ended.items():
            if own.record.get(number) != sync:
                if talk.name in behind and talk.name in sync.members:
                    account.charge_missed(number, sync.span, sync.at, sync.costs)
                account.end(number, sync.state, sync)
    return hellos, public


def _level_totals(
    talk: Conversation, account: Account, hellos: Mapping[str, Hello], ended: Record
) -> Steps[None]:
    """For each total that a member lacks, the first member that holds it sends it, sealed."""
    awaited = []
    for number, sync in ended.items():
        held = {
            name: hello.record[number].totals if number in hello.record else 0
            for name, hello in hellos.items()
        }
        holder = max(held, key=held.__getitem__)
        for name, count in held.items():
            for index in range(count, sync.totals):
                step = f"missed total {number}.{index + 1}"
                if talk.name == holder:
                    talk.whisper(step, account.export(number, index), to=name)
                elif talk.name == name:
                    awaited.append((step, holder, number, index))
    for step, holder, number, index in awaited:
        exported = yield from talk.hear_whispers(step, [holder])
        account.take_in(number, index, exported[holder])


def _bind_secret(talk: Conversation) -> Steps[None]:
    """Salt the context, which the relay sees, so that it cannot test guesses of a total on it."""
    first = next(iter(talk.terms.members))
    if talk.name == first:
        salt = new_secret()
        for peer in talk.others:
            talk.whisper("salt", salt, to=peer)
    else:
        salt = (yield from talk.hear_whispers("salt", [first]))[first]
    talk.bind(salt)
