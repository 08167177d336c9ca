"""Hashes, signatures and sealed bytes. Every primitive comes from `cryptography`."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from unicodedata import normalize

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from kinhash.data.ids import id_key
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array, Ints

_NONCE = 12
_MOST_DECIMALS = 18


def new_secret() -> bytes:
    """256 bits from the operating system."""
    return secrets.token_bytes(32)


def digest(*parts: bytes | memoryview | str) -> bytes:
    """SHA-256 of some parts. Each follows its length, so no two lists of parts look alike."""
    state = hashes.Hash(hashes.SHA256())
    for part in parts:
        data = memoryview(part.encode(errors="surrogatepass") if isinstance(part, str) else part)
        state.update(data.nbytes.to_bytes(8))
        state.update(data.cast("B"))
    return state.finalize()


class Identity:
    """A member's lasting keys: one to sign, and one to hash users' ids, which outlives the first.

    Without `tagging`, that key is derived from the secret.
    """

    def __init__(self, secret: bytes, tagging: bytes | None = None) -> None:
        if len(secret) != 32:
            raise KinhashError("a member's secret key is 32 bytes; this one is damaged")
        self._signing = Ed25519PrivateKey.from_private_bytes(_derive(secret, b"signing"))
        self.tagging = _derive(secret, b"user tags") if tagging is None else tagging
        self.public = self._signing.public_key().public_bytes_raw().hex()

    def sign(self, purpose: str, *parts: bytes | memoryview | str) -> bytes:
        """An Ed25519 signature that `signed` accepts for this purpose alone."""
        return self._signing.sign(digest("kinhash", purpose, *parts))

    def tags(self, ids: Iterable[str]) -> Array:
        """A keyed hash (uint64) of each id, which is the same in each of its spellings.

        Two ids that collide are only charged together.
        """
        return self._hashed(map(id_key, ids))

    def _hashed(self, ids: Iterable[str]) -> Array:
        keyed, tags = hmac.HMAC(self.tagging, hashes.SHA256()), bytearray()
        for text in ids:
            state = keyed.copy()
            state.update(text.encode(errors="surrogatepass"))
            tags += state.finalize()[:8]
        return np.frombuffer(tags, dtype="<u8")

    def former_tags(self, ids: Sequence[str]) -> Iterator[tuple[Ints, Array]]:
        """Some ids' positions and tags, for each way in which release 0.1 could misread an id.

        It read 7 as "7.00" or with an exponent from a column of decimals, kept the quotes in some
        files, and told an id's Unicode forms apart.
        """
        keys = list(map(id_key, ids))
        yield np.arange(len(ids)), self._hashed(f'"{key}"' for key in keys)
        for texts in (ids, [normalize("NFD", key) for key in keys]):
            other = np.flatnonzero([text != key for text, key in zip(texts, keys, strict=True)])
            for quote in ("", '"'):
                yield other, self._hashed(quote + texts[at] + quote for at in other.tolist())
        whole = np.flatnonzero([key.removeprefix("-").isdecimal() for key in keys])
        yield whole, self._hashed(f"{float(keys[at]):.18e}" for at in whole.tolist())
        for zeros in range(1, _MOST_DECIMALS + 1):
            yield whole, self._hashed(f"{keys[at]}.{'0' * zeros}" for at in whole.tolist())


def signed(public: str, signature: bytes, purpose: str, *parts: bytes | memoryview | str) -> bool:
    """Whether the holder of this public key signed these parts for this purpose."""
    data = digest("kinhash", purpose, *parts)
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public)).verify(signature, data)
    except (InvalidSignature, ValueError):
        return False
    return True


# For short parts. Every member's record repeats the same signatures, and a simulation checks each
# for every member.
signed_cached = lru_cache(maxsize=4096)(signed)


class Ephemeral:
    """An X25519 key for one attempt. It lives in memory only."""

    def __init__(self) -> None:
        self._private = X25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes_raw()

    def shared(self, peer: bytes, purpose: str, context: bytes) -> bytes:
        """A secret that only this key's holder and the peer can derive."""
        try:
            point = self._private.exchange(X25519PublicKey.from_public_bytes(peer))
        except ValueError as error:
            raise KinhashError("a member sent a key that cannot be used") from error
        return _derive(point, purpose.encode() + context)


def seal(secret: bytes, plain: bytes) -> bytes:
    """Encrypt and authenticate with ChaCha20-Poly1305."""
    nonce = secrets.token_bytes(_NONCE)
    return nonce + ChaCha20Poly1305(secret).encrypt(nonce, plain, None)


def unseal(secret: bytes, sealed: bytes | memoryview) -> bytes:
    """The bytes that `seal` was given."""
    try:
        return ChaCha20Poly1305(secret).decrypt(sealed[:_NONCE], sealed[_NONCE:], None)
    except (InvalidTag, ValueError) as error:
        raise KinhashError("a member sent a message that cannot be decrypted") from error


def _derive(material: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt=None, info=b"kinhash " + purpose).derive(material)
