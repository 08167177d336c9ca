"""An agreement as a document: its file, its signatures and its amendments."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kinhash.data.files import write_private
from kinhash.data.ids import Ids
from kinhash.errors import KinhashError
from kinhash.protocol.terms import FORMAT, FORMAT_1, VERSION, PublicTerms
from kinhash.protocol.wording import describe

if TYPE_CHECKING:
    from kinhash.privacy.keys import Identity

_AMENDABLE = {"items", "categories", "members", "colluders", "quorum", "wait"}
_AMENDABLE |= {"relay", "certificate", "amends"}
_HANDOVER = "key handover"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Agreement(PublicTerms):
    """What the members of a federation agree on. All of it is public.

    `simulate` fills in the members, and takes a missing catalogue, kind, range or order from the
    data.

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
        max_syncs: With `period`, one budget for life instead, spread over this many periods.
        ordered: Share which items follow which, and not only which go together.
        recent: The length of the window in which items' recent users are counted, or None.
        categories: The ids in each category of the catalogue. Under "dp", pairs within a category
            get more of the budget, since they are the likelier to show.
        quorum: How many members can sync without the rest, or "all". By default two thirds.
        wait: How long they wait for the rest, or for a member that falls silent.
        colluders: How many members may pool what they know. By default just under half.
        min_rows: A user takes part once they have this many of the catalogue's items.
        min_users: Under "aggregate", an item with fewer users is in no sum but the first counts.
        refine: Use the papers' methods with their improvements.
        seed: Of the shared hyperplanes and codes.
        settings: Other settings of a paper's model that members must share, such as `tables`.
        members: Each member's public key, by name.
        relay: The relay's address.
        certificate: The relay's certificate (PEM), which nodes pin.
        amends: The fingerprints of the agreements that this one follows, oldest first.
        signatures: Members' signatures of the fingerprint, by name.
        handovers: For a member whose key has changed, its old key's signature of the fingerprint.
        version: Of the file's format, which the fingerprint covers.
    """

    def __repr__(self) -> str:
        sizes = f"{len(self.items or ()):,} items, {len(self.members)} members"
        return f"<Agreement: {self.method}, {self.privacy}, {sizes}>"

    def __str__(self) -> str:
        return describe(self)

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
            **changes: A new `relay`, `certificate`, `colluders`, `quorum`, `wait` or `categories`.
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
            handovers={},
            version=VERSION,
            **changes,
        )
        amended.check_follows(self)
        return amended

    def check_follows(self, earlier: Agreement) -> None:
        """Refuse an amendment under which earlier totals or spending would change their meaning."""
        ours, theirs = (FORMAT_1 | terms._terms() for terms in (self, earlier))
        for name in ours.keys() - _AMENDABLE:
            if json.dumps(ours[name]) != json.dumps(theirs[name]):
                raise KinhashError(f"an amendment cannot change {name}; make a new agreement")

    def with_key(self, name: str, key: str, old: Identity | None) -> Agreement:
        """The amendment that gives a member a new key. The old one signs it, unless it is lost."""
        amended = replace(self.amend(), members={**self.members, name: key})
        if old is None:
            return amended
        return replace(amended, handovers={name: old.sign(_HANDOVER, amended.fingerprint).hex()})

    def keeps_parties(self, earlier: Agreement) -> bool:
        """Whether it has the same quorum and members, each new key being signed by the old one."""
        from kinhash.privacy.keys import signed

        def same(name: str, old: str) -> bool:
            handover = bytes.fromhex(self.handovers.get(name, ""))
            return self.members[name] == old or signed(old, handover, _HANDOVER, self.fingerprint)

        alike = (self.members.keys(), self.needed) == (earlier.members.keys(), earlier.needed)
        return alike and all(same(name, key) for name, key in earlier.members.items())

    def signed_by(self, identity: Identity) -> Agreement:
        """A copy that also holds this member's signature."""
        signature = identity.sign(FORMAT, self.fingerprint).hex()
        signed = copy(self)  # `replace` would check and hash the catalogue again.
        object.__setattr__(
            signed, "signatures", {**self.signatures, self.name_of(identity): signature}
        )
        return signed

    def name_of(self, identity: Identity) -> str:
        """The name under which this agreement lists a member."""
        for name, key in self.members.items():
            if key == identity.public:
                return name
        raise KinhashError(
            f"this node is not among the agreement's members; ask to add its key, {identity.public}"
        )

    def to_text(self) -> str:
        """The agreement's file: JSON, with the catalogue last."""
        self.check_complete()
        terms = {
            "format": FORMAT,
            "version": self.version,
            **self._terms(),
            "signatures": self.signatures,
            **({"handovers": self.handovers} if self.handovers else {}),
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
            if (version := terms["version"]) not in (1, VERSION):
                raise KinhashError(
                    f"the agreement has version {version!r} and this kinhash reads {VERSION}; "
                    "upgrade kinhash"
                )
            if not isinstance(terms["items"], list):
                raise ValueError("its items are not a list")
            agreement = Agreement(**(FORMAT_1 | terms if version == 1 else terms))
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
