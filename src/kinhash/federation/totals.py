"""A round's total with its members' signatures, as it is kept and handed to an absent member.

All members of a round sign the same bytes: its releases, with the hyperplanes and weights from
which they were made. Each member computes those itself, and machines may round them differently.
The members then sign the first one's copy, after checking it against their own.
"""

import json
from dataclasses import dataclass

import numpy as np

from kinhash.data.packing import to_tensors, unpack
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array
from kinhash.privacy.keys import Identity, digest, signed_cached
from kinhash.protocol.record import SyncRecord
from kinhash.rounds.releases import StoredRelease
from kinhash.schema import stored

_PURPOSE = "total"
_SIGNATURE = 64  # bytes
# How far rounding may move an array, as a share of its norm. Arrays come from iterations in single
# precision. Single numbers are in double precision, and some are dates.
_ARRAY_ROUNDING, _NUMBER_ROUNDING = 1e-2, 1e-9


@stored("digest", "packed", "salt", "signatures")
@dataclass(frozen=True)
class SignedTotal:
    """Totals of release 0.1 have only the first two fields."""

    digest: bytes  # of `packed`
    packed: bytes  # the releases
    salt: bytes = b""  # a secret of the members, so that the relay cannot test guesses of a total
    signatures: bytes = b""  # one after another, in the order of the sync's members

    def signature(self, identity: Identity, sync: SyncRecord, index: int) -> bytes:
        """One member's."""
        return identity.sign(_PURPOSE, self._signed_text(sync, index))

    def unsigned_by(self, sync: SyncRecord, index: int) -> str | None:
        """The first member of the sync whose signature it lacks."""
        text = self._signed_text(sync, index)
        for at, (name, key) in enumerate(zip(sync.members, sync.keys, strict=True)):
            signature = self.signatures[at * _SIGNATURE : (at + 1) * _SIGNATURE]
            if not signed_cached(key, signature, _PURPOSE, text):
                return name
        return None

    def check(self, sync: SyncRecord, index: int) -> None:
        """Refuse a total unless it stands as all of its round's members signed it."""
        releases_in(self.packed)
        if not sync.keys:
            return
        if digest(self.packed) != self.digest:
            raise KinhashError("a total was changed after its members signed, so it is not taken")
        if name := self.unsigned_by(sync, index):
            raise KinhashError(f"a total lacks the signature of {name!r}, so it is not taken")

    def can_become(self, copy: bytes) -> bool:
        """Whether another member's copy may replace this one.

        A copy that all have signed never changes, or many retries could move it far in small steps.
        """
        if self.signatures:
            return copy == self.packed
        own, other = releases_in(self.packed), releases_in(copy)
        ours, theirs = to_tensors(own), to_tensors(other)
        return (
            ours.keys() == theirs.keys()
            and all(_equal_but_for_rounding(ours[name], theirs[name]) for name in ours)
            and all(np.array_equal(a.total, b.total) for a, b in zip(own, other, strict=True))
        )

    def _signed_text(self, sync: SyncRecord, index: int) -> bytes:
        """It names the sync's members and the round's list of ids."""
        return digest(self.salt, sync.plan, str(index), json.dumps(sync.ids(index)), self.digest)


def releases_in(packed: bytes) -> list[StoredRelease]:
    try:
        return unpack(list[StoredRelease], packed)
    except ValueError as error:
        raise KinhashError(f"some released totals cannot be read: {error}") from error


def _equal_but_for_rounding(own: Array, other: Array) -> bool:
    if (own.dtype, own.shape) != (other.dtype, other.shape):
        return False
    if own.dtype.kind != "f" or not np.isfinite(own).all():
        return own.tobytes() == other.tobytes()
    share = _ARRAY_ROUNDING if own.ndim else _NUMBER_ROUNDING
    return bool(np.linalg.norm(own - other) <= share * np.linalg.norm(own))
