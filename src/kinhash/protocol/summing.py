"""The messages of one secure sum."""

import numpy as np

from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array, Ints
from kinhash.privacy.keys import new_secret
from kinhash.privacy.secure_sum import WORD, masked, padded, unpadded
from kinhash.protocol.conversation import Conversation, Steps


def secure_total(talk: Conversation, label: str, vector: Ints, collector: str) -> Steps[Ints]:
    """The sum of every member's vector. The members must have shown new keys just before.

    Only the collector downloads the masked vectors. It learns the total and no more, as the others
    do, and it signs the total, so the relay cannot change it.
    """
    secrets = {peer: talk.secret_with(peer, "mask") for peer in talk.others}

    def read(sender: str, body: memoryview) -> Array:
        if body.nbytes != vector.nbytes:
            raise KinhashError(f"{sender!r} sent a vector of the wrong length, so the sync stops")
        return np.frombuffer(body, dtype=WORD)

    if talk.name != collector:
        talk.send(f"{label} vector", masked(vector, talk.name, secrets).data, to=collector)
        total = yield from talk.collect(f"{label} total", [collector])
        pad = yield from talk.collect_encrypted(f"{label} pad", [collector])
        return unpadded(read(collector, total[collector]), pad[collector])

    words, secret = masked(vector, talk.name, secrets), new_secret()
    yield from talk.listen(
        f"{label} vector", talk.others, lambda *sent: np.add(words, read(*sent), out=words)
    )
    talk.send(f"{label} total", padded(words, secret).data)
    for peer in talk.others:
        talk.send_encrypted(f"{label} pad", secret, to=peer)
    return words.astype(np.int64)
