"""A platform as a member: its keys and ledger, and all that its operator can do with them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kinhash.data.ids import Id, Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.errors import KinhashError
from kinhash.federation import log, spending
from kinhash.federation.account import Account
from kinhash.federation.home import Shared, fit_at_home, unfitted
from kinhash.federation.ledger import Ledger
from kinhash.federation.opening import check_trusted, distrust, unchecked
from kinhash.federation.shareable import Shareable
from kinhash.federation.sync import Sync
from kinhash.kernels.arrays import Floats, Mask
from kinhash.privacy.accounting import UNIT, epsilon_of
from kinhash.privacy.keys import Identity, new_secret
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.forecast import Forecast
from kinhash.protocol.guarantee import Guarantee
from kinhash.protocol.periods import Span, span_of
from kinhash.protocol.record import check_current, next_budget, open_sync

if TYPE_CHECKING:
    from kinhash.data.partitions import Partitions
    from kinhash.models.base import Model

# A node asks for its agreement often, and a large catalogue takes a while to parse.
_parsed = lru_cache(maxsize=4)(Agreement.from_text)


class Member:
    """One platform's side of its federations.

    Args:
        identity: Its keys.
        ledger: Its ledger.
        clock: Gives the time, in seconds since 1970.
        whole_since: The events that it shares may lack some that the platform held before then.
    """

    def __init__(
        self,
        identity: Identity,
        ledger: Ledger,
        clock: Callable[[], float] = time.time,
        whole_since: float = -math.inf,
    ) -> None:
        self.identity, self.ledger, self._clock = identity, ledger, clock
        self._shareable = partial(Shareable, whole_since=whole_since)

    def _noise_key(self) -> bytes:
        return new_secret()

    # Agreements.

    def accept(self, terms: Agreement) -> Agreement:
        """Allow syncs under an agreement. Returns it with this member's signature."""
        terms.check_complete()
        signed, cap = terms.signed_by(self.identity), self.ledger.cap
        if terms.settings:
            unfitted(terms)  # Refuses settings that the model does not have.
        if terms.privacy == "dp" and (
            terms.budget > cap.budget or terms.period not in (None, cap.period)
        ):
            asked = replace(cap, epsilon=terms.epsilon, delta=terms.delta, period=terms.period)
            raise KinhashError(
                f"the agreement asks for {asked}, and this node's cap is {cap}; "
                "ask for an agreement within the cap"
            )
        with self.ledger.transaction():
            known = self._accepted("federation = ?", terms.federation)
            for earlier in known:
                terms.check_follows(earlier)
                if terms.fingerprint in earlier.amends:
                    raise KinhashError(
                        f"this node has accepted {earlier.fingerprint[:16]}, which amends this "
                        "agreement; to take an amendment back, amend it again"
                    )
            if not known and self.ledger.rows("SELECT 1 FROM unchecked"):
                # It may be newer than a restored backup, and have had syncs since.
                self.ledger.put("unchecked", terms.federation)
            check_current(terms, Account(self.ledger, terms).record())
            row = (terms.fingerprint, terms.federation, signed.to_text())
            self.ledger.put("agreements", *row, replace=True)
        return signed

    def _accepted(self, condition: str, *values: object) -> list[Agreement]:
        query = f"SELECT file FROM agreements WHERE {condition} ORDER BY rowid"
        return [_parsed(text) for (text,) in self.ledger.rows(query, *values)]

    def agreements(self) -> list[Agreement]:
        """For each federation, the agreement that was accepted last."""
        return self._accepted("rowid IN (SELECT max(rowid) FROM agreements GROUP BY federation)")

    def agreement(self, fingerprint: str | None = None) -> Agreement:
        """The accepted agreement whose fingerprint starts so, or else the only one in force."""
        if fingerprint is None:
            found = self.agreements()
        else:
            found = self._accepted("instr(fingerprint, ?) = 1", fingerprint.lower())
        if len(found) > 1:
            choices = ", ".join(terms.fingerprint[:16] for terms in found)
            raise KinhashError(f"this node has accepted several agreements; name one of {choices}")
        if not found:
            which = "no agreement" if fingerprint is None else f"no agreement {fingerprint}"
            raise KinhashError(f"this node has accepted {which}; run `kinhash agreement accept`")
        return found[0]

    def _account(self, terms: Agreement) -> Account:
        if not self.ledger.rows(
            "SELECT 1 FROM agreements WHERE fingerprint = ?", terms.fingerprint
        ):
            raise KinhashError(
                f"this node has not accepted agreement {terms.fingerprint[:16]}; read it with "
                "`kinhash agreement show`, then run `kinhash agreement accept`"
            )
        return Account(self.ledger, terms)

    def guarantee(self, terms: Agreement) -> Guarantee:
        """What an agreement promises, with the total over its syncs so far."""
        return Guarantee.of(terms, self._account(terms).record())

    # Syncs.

    def sync(self, terms: Agreement, events: Shards | None, period: str | None = None) -> Sync:
        """A sync, ready to start. One that any member left unfinished is resumed instead.

        Args:
            terms: An accepted agreement.
            events: The platform's events, under the catalogue's ids. Other items stay local.
            period: A date in the period to cover. By default the last period that has ended.
        """
        account = self._account(terms)
        check_trusted(self.ledger)
        check_current(terms, account.record())
        span = span_of(terms.period, period, self._clock())
        shareable = partial(self._shareable, terms, events)
        return Sync(account, self.identity, shareable, span, self._clock, self._noise_key)

    def syncs(self, terms: Agreement) -> int:
        """How many of the federation's syncs have finished."""
        return sum(sync.state == "finished" for sync in self._account(terms).record().values())

    def unfinished(self, terms: Agreement) -> bool:
        """Whether a sync has begun and not ended."""
        return open_sync(self._account(terms).record()) is not None

    def abandon(self, terms: Agreement) -> None:
        """Give up an unfinished sync. Its charges stay, and the peers follow at the next run."""
        self._account(terms).abandon()

    def preview(
        self, terms: Agreement, events: Shards | None, period: str | None = None
    ) -> log.Preview:
        """What the next sync would use. It sends and charges nothing."""
        account, now = self._account(terms), self._clock()
        record, span = account.record(), span_of(terms.period, period, now)
        number, budget = open_sync(record), next_budget(terms, record, span)
        if number:
            span, budget = record[number].span, record[number].budget
        survey = self._shareable(terms, events, span).survey
        tags = self.identity.tags(survey.users.texts)
        if number:
            chosen = account.enrol(number, record[number], survey, tags)
        else:
            chosen = spending.eligible(self.ledger, terms, span, budget, now, survey, tags)
        users, rows = int(chosen.sum()), int(survey.rows[chosen].sum())
        few = int(np.count_nonzero(~chosen & (survey.rows < terms.min_rows)))
        forecast = None
        if terms.privacy == "dp" and len(tags):
            forecast = Forecast.of(terms, users * len(terms.members), rows / max(users, 1), budget)
        return log.Preview(str(span), len(tags), users, few, rows, survey.clamped, forecast)

    # After a restored backup.

    def distrust(self) -> None:
        """Send nothing more until every federation has been recovered or written off."""
        distrust(self.ledger)

    def behind(self) -> list[Agreement]:
        """The agreements that must be recovered before this member sends anything."""
        waiting = unchecked(self.ledger)
        return [t for t in self.agreements() if t.federation in waiting] if waiting else []

    def recover(self, terms: Agreement) -> Sync:
        """A run that charges the missed rounds and fetches their totals, while the peers sync."""
        account, nothing = self._account(terms), partial(Shareable, terms, None)
        return Sync(
            account, self.identity, nothing, Span(), self._clock, new_secret, recovering=True
        )

    def write_off(self, terms: Agreement) -> None:
        """Recover without the peers: charge the whole budget to everyone with an event by now."""
        account = self._account(terms)
        with self.ledger.transaction():
            account.abandon()
            # Its number must be one that no sync can have.
            number = -1 - self.ledger.value("SELECT count(*) FROM cohorts WHERE sync < 0")
            account.charge_missed(number, Span(), self._clock(), (terms.budget,))
            account.note_checked()

    # At home.

    def shared(self, terms: Agreement) -> Shared:
        """What this member's model can take from a federation."""
        return Shared.of(self._account(terms))

    def fit(
        self,
        terms: Agreement,
        events: Interactions | Partitions,
        *,
        shared: bool = True,
        users: Any = None,
        items: Any = None,
        **settings: Any,
    ) -> Model[Any]:
        """The agreement's model, fitted on this platform's events and what the others shared."""
        learned = self.shared(terms) if shared else Shared()
        return fit_at_home(terms, settings, events, learned, users, items)

    def log(self, user: Id | None = None) -> list[log.Entry]:
        """Every round charged, or those that held or may have held one user."""
        names: dict[str, str] = {}
        for terms in self._accepted("true"):
            names[terms.federation] = names[terms.fingerprint] = terms.name_of(self.identity)
        cohorts = spending.cohorts(self.ledger) if user is None else self._cohorts_of(user)
        return [entry for cohort in cohorts for entry in log.entries(self.ledger, cohort, names)]

    def spent(self, user: Id) -> float:
        """A user's epsilon over all periods, at the cap's delta. Infinite after exact sharing."""
        cohorts = self._cohorts_of(user)
        if any(cohort.privacy != "dp" for cohort in cohorts):
            return math.inf
        return epsilon_of(sum(cohort.budget for cohort in cohorts) / UNIT, self.ledger.cap.delta)

    def _cohorts_of(self, user: Id) -> list[spending.Cohort]:
        tag, undated = self.identity.tags(Ids.of([user]).texts), np.array([-np.inf])
        return [cohort for cohort in spending.cohorts(self.ledger) if cohort.holds(tag, undated)[0]]

    def unused(self, events: Interactions, arrived: Floats | None = None) -> Mask:
        """The events that no sync has used. `arrived` says when each was imported."""
        return log.unused(self.ledger, events, self.identity.tags(events.users.texts), arrived)

    def forget(self, users: Any) -> None:
        """Keep these users out of all later syncs. Their keyed hashes and spending stay."""
        tags = self.identity.tags(Ids.of([users] if isinstance(users, Id) else users).texts)
        with self.ledger.transaction():
            for tag in tags:
                self.ledger.put("forgotten", tag.tobytes(), replace=True)
            for cohort in spending.cohorts(self.ledger):
                if cohort.tags is not None and np.isin(tags, cohort.tags).any():
                    query = "DELETE FROM pinned WHERE federation = ? AND sync = ?"
                    self.ledger.rows(query, cohort.federation, cohort.sync)
            # A paper's published index names users. Without it, the next sync sends a new one.
            self.ledger.rows("UPDATE outcomes SET memory = NULL")

    def knows(self, users: Ids) -> Mask:
        """Which of these users are recorded as having taken part, or as forgotten."""
        tags = self.identity.tags(users.texts)
        known = spending.forgotten(self.ledger, tags)
        for cohort in spending.cohorts(self.ledger):
            if cohort.tags is not None:
                known |= np.isin(tags, cohort.tags)
        return known

    def forgotten(self, users: Ids) -> Mask:
        """Which of these users have been forgotten."""
        if not self.ledger.rows("SELECT 1 FROM forgotten LIMIT 1"):
            return np.zeros(len(users), dtype=bool)
        return spending.forgotten(self.ledger, self.identity.tags(users.texts))
