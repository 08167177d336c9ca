"""A round's total with its members' signatures, as it is kept and handed to an absent member.

Releases hold a basis, such as hyperplanes, whose floats each member computed itself and machines
may round differently. So every member signs all the rest, which they hold alike, together with a
hash of its own copy of the whole. A copy is taken only if a member signed it in its round.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kinhash.data.packing import unpack
from kinhash.errors import KinhashError
from kinhash.privacy.keys import Identity, digest, signed_cached
from kinhash.protocol.record import SyncRecord
from kinhash.rounds.releases import StoredRelease
from kinhash.schema import stored

_PURPOSE = "total"
_HASH, _ENDORSEMENT = 32, 96  # in bytes; an endorsement is a copy's hash and then a signature


@stored("digest", "packed", "ids", "salt", "endorsements")
@dataclass(frozen=True)
class SignedTotal:
    """Totals of release 0.1 have only the first two fields."""

    digest: bytes  # of what all members hold alike
    packed: bytes  # one member's copy of the releases
    ids: str = ""  # the round's list of vectors' ids
    salt: bytes = b""  # a secret of the members, so that the relay cannot test guesses of a total
    endorsements: bytes = b""  # one after another, in the order of the sync's members

    def endorse(self, identity: Identity, sync: SyncRecord, index: int) -> bytes:
        """A member's signature of the total as it holds it."""
        copy = digest(self.salt, self.packed)
        return copy + identity.sign(_PURPOSE, self._common(sync, index), copy)

    def check_endorsed(self, sync: SyncRecord, index: int, shown: Sequence[bytes]) -> None:
        """Refuse the total unless these are endorsements of it by each member of the sync."""
        common = self._common(sync, index)
        for name, key, one in zip(sync.members, sync.keys, shown, strict=True):
            if not signed_cached(key, one[_HASH:], _PURPOSE, common, one[:_HASH]):
                raise KinhashError(f"a total lacks the signature of {name!r}, so it is not taken")

    def check(self, sync: SyncRecord, index: int) -> None:
        """Refuse a total from a peer unless it stands as its round's members signed it."""
        common = common_digest(releases_in(self.packed))
        if not sync.keys:
            return
        starts = range(0, len(sync.keys) * _ENDORSEMENT, _ENDORSEMENT)
        shown = [self.endorsements[start : start + _ENDORSEMENT] for start in starts]
        self.check_endorsed(sync, index, shown)
        copies = {one[:_HASH] for one in shown}
        if common != self.digest or digest(self.salt, self.packed) not in copies:
            raise KinhashError("a total was changed after its members signed, so it is not taken")

    def _common(self, sync: SyncRecord, index: int) -> bytes:
        return digest(self.salt, sync.plan, str(index), self.ids, self.digest)


def common_digest(releases: Iterable[StoredRelease]) -> bytes:
    """A hash of all but the floats of each release's basis."""
    return digest(*(fact for release in releases for fact in release.facts()))


def releases_in(packed: bytes) -> list[StoredRelease]:
    try:
        return unpack(list[StoredRelease], packed)
    except ValueError as error:
        raise KinhashError(f"some released totals cannot be read: {error}") from error
