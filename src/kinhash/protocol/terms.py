"""The public terms under which platforms share, and what follows from them."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

from kinhash.caching import cached_property
from kinhash.data.ids import Ids
from kinhash.data.interactions import Better, Kind
from kinhash.data.limits import ROWS, whole
from kinhash.data.readers.options import ReadOptions
from kinhash.data.recency import seconds
from kinhash.errors import KinhashError
from kinhash.privacy.accounting import LEAST_BUDGET, budget_for
from kinhash.protocol import term_checks as checks
from kinhash.protocol.periods import period_name
from kinhash.rounds.releases import Scale

Privacy: TypeAlias = Literal["dp", "aggregate", "paper"]

FORMAT, VERSION = "kinhash agreement", 2
# The terms that format 1 lacks, as it means them.
FORMAT_1: dict[str, Any] = {
    "max_syncs": None,
    "ordered": False,
    "recent": None,
    "quorum": "all",
    "wait": "10min",
    "categories": {},
}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PublicTerms:
    """An agreement's terms, checked and in one spelling. `Agreement` describes each."""

    items: Any = None
    kind: Kind | None = None
    value_range: Any = None
    better: Any = None
    method: str = "factors"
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
    max_syncs: int | None = None
    ordered: bool | None = None
    recent: Any = "30d"
    quorum: int | Literal["all"] | None = None
    wait: Any = "10min"
    categories: Mapping[Any, Any] = field(default_factory=dict)
    signatures: Mapping[str, str] = field(default_factory=dict)
    handovers: Mapping[str, str] = field(default_factory=dict)
    version: int = VERSION

    def __post_init__(self) -> None:
        items = checks.catalogue(self.items)
        tidied = {
            "items": items,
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
            "max_syncs": None if self.max_syncs is None else whole("max_syncs", self.max_syncs, 1),
            "recent": None if self.recent is None else checks.duration("recent", self.recent),
            "quorum": self.quorum if self.quorum in (None, "all") else whole("quorum", self.quorum),
            "wait": checks.duration("wait", self.wait),
            "categories": checks.categories(self.categories, items),
            "signatures": dict(self.signatures),
            "handovers": {name: bytes.fromhex(one).hex() for name, one in self.handovers.items()},
        }
        for name, value in tidied.items():
            object.__setattr__(self, name, value)
        self._check_choices()
        self._check_budget()
        self._check_values()
        self._check_members()

    def _check_choices(self) -> None:
        if not isinstance(self.method, str):
            raise KinhashError(f'method is {self.method!r}; give its name, such as "factors"')
        checks.choice("privacy", self.privacy, Privacy)
        if not isinstance(self.refine, bool):
            raise KinhashError(f"refine is {self.refine!r}; give true or false")
        if not isinstance(self.ordered, bool | None):
            raise KinhashError(f"ordered is {self.ordered!r}; give true or false")
        if whole("version", self.version, 1, VERSION) == 1 and any(
            getattr(self, name) != value for name, value in FORMAT_1.items()
        ):
            raise KinhashError(f"format 1 has no {', '.join(FORMAT_1)}; amend the agreement")
        if not all(isinstance(value, int | float | str | None) for value in self.settings.values()):
            raise KinhashError("each of an agreement's settings is a number or a word")
        if own := sorted(self.settings.keys() & {"seed", "refine"}):
            raise KinhashError(f"{own[0]} is a term of its own; take it out of settings")
        if not all(isinstance(text, str | None) for text in (self.relay, self.certificate)):
            raise KinhashError("the relay's address and certificate are text")
        if not all(checks.HEX_32.fullmatch(fingerprint) for fingerprint in self.amends):
            raise KinhashError("amends must list fingerprints; make amendments with `amend`")

    def _check_budget(self) -> None:
        budget = budget_for(self.epsilon, self.delta)
        if self.privacy == "paper" and self.period:
            raise KinhashError('privacy="paper" has no budget, so it takes no period')
        if self.max_syncs is None:
            return
        if self.privacy != "dp" or not self.period:
            raise KinhashError('max_syncs spreads a budget over periods; give period= and "dp"')
        if self.max_syncs > (most := budget // LEAST_BUDGET):
            raise KinhashError(f"max_syncs leaves each sync only noise; give at most {most:,}")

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
        least = usual_colluders(count)
        if self.colluders is not None and not least <= self.colluders < count:
            raise KinhashError(
                f"colluders is {self.colluders}; with {count} members, give {least} to {count - 1}"
            )
        least = _least_quorum(count) if self.privacy == "dp" else count
        if isinstance(self.quorum, int) and not least <= self.quorum <= count:
            raise KinhashError(
                f'quorum is {self.quorum}; with {count} members and "{self.privacy}", give '
                f"{least} to {count}"
            )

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
    def sync_budget(self) -> int:
        """What each sync plans to spend."""
        return self.budget // (self.max_syncs or 1)

    @property
    def budget_period(self) -> str | None:
        """The period for which the budget is granted anew, unless it is for life."""
        return None if self.max_syncs else self.period

    @property
    def window(self) -> float | None:
        """`recent`, in seconds."""
        return None if self.recent is None else seconds(self.recent)

    @property
    def wait_seconds(self) -> float:
        return seconds(self.wait)

    @property
    def needed(self) -> int:
        """How many members a sync needs."""
        count = len(self.members)
        if self.privacy != "dp" or self.quorum == "all":
            return count
        return self.quorum or max(_least_quorum(count), math.ceil(2 * count / 3))

    @property
    def tolerated(self) -> int:
        """How many members may collude."""
        return self.colluders or usual_colluders(len(self.members))

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of every term, in hexadecimal. Members compare it outside the relay."""
        from kinhash.privacy.keys import digest

        terms = self._terms() | {"items": self.catalogue.texts}
        return digest(FORMAT, str(self.version), json.dumps(terms)).hex()

    @property
    def federation(self) -> str:
        """The first agreement's fingerprint, under which totals and spending are kept."""
        return self.amends[0] if self.amends else self.fingerprint

    @property
    def read_options(self) -> ReadOptions:
        """How to read a member's data so that it means what the terms say."""
        values = list(self.names) if len(self.names) > 1 else None
        return {"kind": self.kind, "value": values, "better": self.better}

    def check_complete(self) -> None:
        """Refuse terms that only `simulate` could complete."""
        needs_range = self.kind != "implicit" and self.privacy != "paper"
        lacking = {
            "a catalogue (items)": self.items is None,
            "a kind of data": self.kind is None,
            "a value_range (--range)": needs_range and self.value_range is None,
            "members": not self.members,
        }
        if missing := [term for term, lacks in lacking.items() if lacks]:
            raise KinhashError(f"the agreement needs {' and '.join(missing)}")

    def _terms(self) -> dict[str, Any]:
        """Those that the fingerprint covers, but for the catalogue."""
        apart = {"items", "signatures", "handovers", "version"}
        terms = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in apart}
        terms["ordered"] = bool(self.ordered)
        return {name: terms[name] for name in terms if self.version > 1 or name not in FORMAT_1}


def usual_colluders(members: int) -> int:
    return 0 if members == 1 else max(1, (members - 1) // 2)


def _least_quorum(members: int) -> int:
    """Any two syncs then share two members."""
    return min(members, math.ceil((members + 2) / 2))
