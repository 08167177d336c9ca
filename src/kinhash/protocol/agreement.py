"""The public terms under which platforms share."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from kinhash.data.files import write_private
from kinhash.data.ids import Ids
from kinhash.data.interactions import Better, Kind
from kinhash.data.limits import ROWS, whole
from kinhash.data.readers.options import ReadOptions
from kinhash.errors import KinhashError
from kinhash.privacy.accounting import budget_for
from kinhash.protocol import term_checks as checks
from kinhash.protocol.periods import period_name
from kinhash.rounds.releases import Prior, Scale

if TYPE_CHECKING:
    from kinhash.privacy.keys import Identity

Method: TypeAlias = Literal["factors", "lsh", "simhash"]
Privacy: TypeAlias = Literal["dp", "aggregate", "paper"]

FORMAT, VERSION = "kinhash agreement", 1

_AMENDABLE = {"items", "members", "colluders", "relay", "certificate", "amends"}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Agreement:
    """What the members of a federation agree on. All of it is public.

    `simulate` fills in the members, and takes a missing catalogue, kind or range from the data.

    Args:
        items: The catalogue: the ids about which members share, in any order.
        kind: "ratings", "implicit" or "qos".
        value_range: `(low, high)`, or with several values, a range for each name. Values outside
            it are clamped for sharing. Implicit data has none.
        better: "lower" or "higher", or one for each name. Members' data must say the same.
        method: "factors", "lsh" or "simhash".
        privacy: "dp" for noisy sums, "aggregate" for exact sums, or "paper" for the published
            protocols, which promise nothing.
        epsilon: With `delta`, each user's budget under "dp".
        delta: See `epsilon`.
        period: Grant the budget anew for each "month", "quarter", "year" or length such as "90d".
        colluders: How many members may pool what they know. By default just under half.
        min_rows: A user takes part once they have this many of the catalogue's items.
        min_users: Under "aggregate", the fewest users behind any sum but the first counts.
        refine: Use the papers' methods with their improvements.
        seed: Of the shared hyperplanes and codes.
        settings: Other settings of a paper's model that members must share, such as `tables`.
        members: Each member's public key, by name.
        relay: The relay's address.
        certificate: The relay's certificate (PEM), which nodes pin.
        amends: The fingerprints of the agreements that this one follows, oldest first.
        signatures: Members' signatures of the fingerprint, by name.
    """

    items: Any = None
    kind: Kind | None = None
    value_range: Any = None
    better: Any = None
    method: Method = "factors"
    privacy: Privacy = "dp"
    epsilon: float = 4.0
    delta: float = 1e-6
    period: str | None = None
    colluders: int | None = None
    min_rows: int = 1
    min_users: int = 5
    refine: bool = False
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    members: Mapping[str, str] = field(default_factory=dict)
    relay: str | None = None
    certificate: str | None = None
    amends: tuple[str, ...] = ()
    signatures: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        tidied = {
            "items": checks.catalogue(self.items),
            "value_range": checks.each_value(self.value_range, checks.value_range),
            "better": checks.each_value(
                self.better, lambda one: checks.choice("better", one, Better)
            ),
            "epsilon": checks.number("epsilon", self.epsilon),
            "delta": checks.number("delta", self.delta),
            "period": None if self.period is None else period_name(self.period),
            "colluders": None if self.colluders is None else whole("colluders", self.colluders, 1),
            "min_rows": whole("min_rows", self.min_rows, 1, ROWS),
            "min_users": whole("min_users", self.min_users, 3, ROWS),
            "seed": whole("seed", self.seed, 0, 2**63 - 1),
            "settings": dict(sorted(self.settings.items())),
            "members": checks.members(self.members),
            "amends": tuple(self.amends),
            "signatures": dict(self.signatures),
        }
        for name, value in tidied.items():
            object.__setattr__(self, name, value)
        self._check_choices()
        self._check_values()
        self._check_members()

    def _check_choices(self) -> None:
        checks.choice("method", self.method, Method)
        checks.choice("privacy", self.privacy, Privacy)
        budget_for(self.epsilon, self.delta)
        if self.privacy == "paper" and self.method == "factors":
            raise KinhashError(
                'privacy="paper" runs a paper\'s protocol; use method lsh or simhash'
            )
        if self.privacy == "paper" and self.period:
            raise KinhashError('privacy="paper" has no budget, so it takes no period')
        if not isinstance(self.refine, bool):
            raise KinhashError(f"refine is {self.refine!r}; give true or false")
        if not all(isinstance(value, int | float | str | None) for value in self.settings.values()):
            raise KinhashError("each of an agreement's settings is a number or a word")
        if own := sorted(self.settings.keys() & {"seed", "refine"}):
            raise KinhashError(f"{own[0]} is a term of its own; take it out of settings")
        if not all(isinstance(text, str | None) for text in (self.relay, self.certificate)):
            raise KinhashError("the relay's address and certificate are text")
        if not all(checks.HEX_32.fullmatch(fingerprint) for fingerprint in self.amends):
            raise KinhashError("amends must list fingerprints; make amendments with `amend`")

    def _check_values(self) -> None:
        if self.kind is not None:
            checks.choice("kind", self.kind, Kind)
        if self.kind == "implicit" and self.value_range is not None:
            raise KinhashError("implicit data has no values to share; leave value_range out")
        if self.kind == "qos" and any(low < 0 for low, _ in self._ranges):
            raise KinhashError("a negative QoS value is a failed call; start value_range from 0 up")
        if isinstance(self.better, dict) and self.names and set(self.better) != set(self.names):
            raise KinhashError(f"better must name the same values as value_range: {self.names}")

    def _check_members(self) -> None:
        if not (count := len(self.members)):
            return
        if self.privacy == "aggregate" and count < 3:
            raise KinhashError(
                f'"aggregate" needs 3 members and has {count}: with fewer, each could read the '
                'other\'s sums. Add members or use privacy="dp"'
            )
        least = _usual_colluders(count)
        if self.colluders is not None and not least <= self.colluders < count:
            raise KinhashError(
                f"colluders is {self.colluders}; with {count} members, give {least} to {count - 1}"
            )

    def __repr__(self) -> str:
        sizes = f"{len(self.items or ()):,} items, {len(self.members)} members"
        return f"<Agreement: {self.method}, {self.privacy}, {sizes}>"

    def __str__(self) -> str:
        from kinhash.protocol.wording import describe

        return describe(self)

    @property
    def catalogue(self) -> Ids:
        """The items, in the order that every member's vectors follow."""
        if self.items is None:
            raise KinhashError("the agreement has no catalogue; give it items=")
        return self.items

    @property
    def names(self) -> tuple[str, ...]:
        """The values' names in the order of `scales`, where `value_range` names them."""
        return tuple(self.value_range) if isinstance(self.value_range, dict) else ()

    @property
    def _ranges(self) -> list[tuple[float, float]]:
        if isinstance(self.value_range, dict):
            return list(self.value_range.values())
        return [] if self.value_range is None else [self.value_range]

    @property
    def scales(self) -> tuple[Scale, ...]:
        """Each value's public range."""
        return tuple(Scale(low, high, self.kind == "qos") for low, high in self._ranges)

    @cached_property
    def budget(self) -> int:
        """What a user may spend, in billionths of rho. The other modes count nothing."""
        return budget_for(self.epsilon, self.delta) if self.privacy == "dp" else 0

    @property
    def tolerated(self) -> int:
        """How many members may collude."""
        return self.colluders or _usual_colluders(len(self.members))

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of every term, in hexadecimal. Members compare it outside the relay."""
        from kinhash.privacy.keys import digest

        terms = self._terms() | {"items": self.catalogue.texts}
        return digest(FORMAT, str(VERSION), json.dumps(terms)).hex()

    @property
    def federation(self) -> str:
        """The first agreement's fingerprint, under which totals and spending are kept."""
        return self.amends[0] if self.amends else self.fingerprint

    @property
    def read_options(self) -> ReadOptions:
        """How to read a member's data so that it means what the terms say."""
        values = list(self.names) if len(self.names) > 1 else None
        return {"kind": self.kind, "value": values, "better": self.better}

    def prior(self) -> Prior:
        """The prior before anything is released."""
        return Prior(self.catalogue, self.scales)

    def check_complete(self) -> None:
        """Refuse terms that only `simulate` could complete."""
        needs_range = self.kind != "implicit" and self.privacy != "paper"
        lacking = {
            "a catalogue (items)": self.items is None,
            "a kind of data": self.kind is None,
            "a value_range": needs_range and self.value_range is None,
            "members": not self.members,
        }
        if missing := [term for term, lacks in lacking.items() if lacks]:
            raise KinhashError(f"the agreement needs {' and '.join(missing)}")

    def amend(
        self,
        *,
        items: Iterable[Any] = (),
        add: Mapping[str, str] | None = None,
        remove: Iterable[str] = (),
        **changes: Any,
    ) -> Agreement:
        """The next agreement of this federation, unsigned. Totals and spending carry over.

        Args:
            items: Ids to add to the catalogue.
            add: Joiners' public keys, by name.
            remove: Leavers' names.
            **changes: A new `relay`, `certificate` or `colluders`.
        """
        staying = dict(self.members)
        for name in remove:
            if staying.pop(name, None) is None:
                raise KinhashError(f'cannot remove "{name}": the members are {list(self.members)}')
        if taken := sorted(staying.keys() & (add or {})):
            raise KinhashError(
                f'"{taken[0]}" is a member already; to change its key, remove it too'
            )
        if not staying:
            raise KinhashError("an amendment needs a continuing member; make a new agreement")
        amended = replace(
            self,
            items=self.catalogue.union(Ids.of(items)),
            members=staying | dict(add or {}),
            amends=(*self.amends, self.fingerprint),
            signatures={},
            **changes,
        )
        amended.check_follows(self)
        return amended

    def check_follows(self, earlier: Agreement) -> None:
        """Refuse an amendment under which earlier totals or spending would change their meaning."""
        ours, theirs = self._terms(), earlier._terms()
        for name in ours.keys() - _AMENDABLE:
            if json.dumps(ours[name]) != json.dumps(theirs[name]):
                raise KinhashError(f"an amendment cannot change {name}; make a new agreement")

    def signed_by(self, identity: Identity) -> Agreement:
        """A copy that also holds this member's signature."""
        signature = identity.sign(FORMAT, self.fingerprint).hex()
        return replace(self, signatures={**self.signatures, self.name_of(identity): signature})

    def name_of(self, identity: Identity) -> str:
        """The name under which this agreement lists a member."""
        for name, key in self.members.items():
            if key == identity.public:
                return name
        raise KinhashError(
            f"this node is not among the agreement's members; ask to add its key, {identity.public}"
        )

    def _terms(self) -> dict[str, Any]:
        apart = ("items", "signatures")
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in apart}

    def to_text(self) -> str:
        """The agreement's file: JSON, with the catalogue last."""
        self.check_complete()
        terms = {
            "format": FORMAT,
            "version": VERSION,
            **self._terms(),
            "signatures": self.signatures,
        }
        head = json.dumps(terms, indent=2, ensure_ascii=False).removesuffix("\n}")
        # Indenting takes JSON's slow path, which a catalogue of millions would feel.
        items = json.dumps(list(self.catalogue), separators=(",\n    ", ": "), ensure_ascii=False)
        return f'{head},\n  "items": [\n    {items[1:-1]}\n  ]\n}}\n'

    @staticmethod
    def from_text(text: str | bytes) -> Agreement:
        """Read what `to_text` wrote, and check its signatures."""
        from kinhash.privacy.keys import signed

        try:
            terms = json.loads(text)
            if terms.pop("format", None) != FORMAT:
                raise ValueError("it does not name that format")
            if (version := terms.pop("version")) != VERSION:
                raise KinhashError(
                    f"the agreement has version {version!r} and this kinhash reads {VERSION}; "
                    "upgrade kinhash"
                )
            if not isinstance(terms["items"], list):
                raise ValueError("its items are not a list")
            agreement = Agreement(**terms)
            agreement.check_complete()
            for name, signature in agreement.signatures.items():
                key = agreement.members.get(name, "")
                if not signed(key, bytes.fromhex(signature), FORMAT, agreement.fingerprint):
                    raise KinhashError(
                        f"the agreement was changed after {name!r} signed it; get a new copy"
                    )
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise KinhashError(f"this is not a kinhash agreement: {error}") from error
        return agreement

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agreement's file."""
        write_private(Path(path), self.to_text().encode())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Agreement:
        """Read an agreement's file."""
        try:
            return Agreement.from_text(Path(path).read_bytes())
        except OSError as error:
            raise KinhashError(f"cannot read {path}: {error.strerror}") from error
        except KinhashError as error:
            raise KinhashError(f"{path}: {error}") from error


def _usual_colluders(members: int) -> int:
    return 0 if members == 1 else max(1, (members - 1) // 2)
