"""A round's total with its members' signatures, as it is kept and handed to an absent member."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kinhash.data.packing import unpack
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints
from kinhash.privacy.keys import digest, signed
from kinhash.protocol.record import SyncRecord
from kinhash.rounds.releases import StoredRelease
from kinhash.schema import stored

INTEGER = np.dtype("<i8")
PURPOSE = "total"

_SIGNATURE = 64


@stored("digest", "packed", "salt", "signatures")
@dataclass(frozen=True)
class SignedTotal:
    """Totals of release 0.1 have neither salt nor signatures."""

    digest: bytes  # of the summed vector
    packed: bytes  # its releases
    salt: bytes  # a secret of the members, so that the relay cannot test guesses on a signature
    signatures: bytes  # of `statement`, one after another in the order of the sync's members

    def check(self, number: int, index: int, sync: SyncRecord) -> None:
        """Refuse a total that every member of its round has not signed as it stands."""
        releases = releases_in(self.packed)
        if not sync.keys:
            return
        words = statement(number, index, sync, self.salt, self.digest, releases)
        for at, key in enumerate(sync.keys):
            if not signed(key, self.signatures[at * _SIGNATURE :][:_SIGNATURE], PURPOSE, words):
                raise KinhashError(
                    f"a total of sync {number} lacks the signature of {sync.members[at]!r}, so "
                    "it is not taken"
                )


def statement(
    number: int,
    index: int,
    sync: SyncRecord,
    salt: bytes,
    total: bytes,
    kept: Iterable[StoredRelease],
) -> bytes:
    """What each member signs: the sync, the round's list of ids and the released numbers."""
    numbers = [
        digest(
            json.dumps([float(one.variance), float(one.users), one.sync, one.total.shape]),
            one.items.hashes.astype("<u8").tobytes(),
            one.total.astype("<f8").tobytes(),
        )
        for one in kept
    ]
    return digest(salt, sync.plan, f"{number} {index}", sync.lists[index], total, *numbers)


def releases_in(packed: bytes) -> list[StoredRelease]:
    try:
        return unpack(list[StoredRelease], packed)
    except ValueError as error:
        raise KinhashError(f"some released totals cannot be read: {error}") from error


def raw(integers: Ints) -> memoryview:
    return np.ascontiguousarray(integers, INTEGER).data
