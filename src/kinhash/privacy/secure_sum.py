"""Adding members' vectors modulo 2^64 so that only the total can be read.

Each pair of members derives a mask from a secret of their own. One adds it and the other subtracts
it, so the masks cancel in the sum of all vectors and in no smaller sum. To anyone who lacks the
mask of two honest members, their vectors are uniformly random apart from their sum.

The masks would cancel for the relay too, so the member who adds the vectors covers the total with
a pad whose secret only the members get.
"""

from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from kinhash.kernels.arrays import Array, Ints

WORD = np.dtype("<u8")

_BLOCK = 1 << 15  # words; a block of keystream stays in the processor's cache
_ZEROS = memoryview(bytes(_BLOCK * WORD.itemsize))


def masked(vector: Ints, name: str, secrets: Mapping[str, bytes]) -> Array:
    """A member's vector under its masks, given its one-time secret with each other member."""
    words = vector.astype(WORD)
    for peer, secret in secrets.items():
        _apply(np.add if name < peer else np.subtract, words, secret)
    return words


def padded(words: Array, secret: bytes) -> Array:
    """The sum of all masked vectors, hidden from whoever lacks the one-time secret."""
    return _apply(np.add, words.copy(), secret)


def unpadded(words: Array, secret: bytes) -> Ints:
    """The total that `padded` hid, as signed integers."""
    return _apply(np.subtract, words.copy(), secret).astype(np.int64)


def _apply(operation: np.ufunc, words: Array, secret: bytes) -> Array:
    """Add or subtract ChaCha20's keystream in place. A secret makes one stream, so no nonce."""
    stream = Cipher(algorithms.ChaCha20(secret, bytes(16)), mode=None).encryptor()
    keystream = np.empty(min(len(words), _BLOCK), dtype=WORD)
    for start in range(0, len(words), _BLOCK):
        block = words[start : start + _BLOCK]
        stream.update_into(_ZEROS[: block.nbytes], keystream.data.cast("B"))
        operation(block, keystream[: len(block)], out=block)
    return words
