import pytest

from kinhash import KinhashError
from kinhash.privacy.keys import Ephemeral, Identity, digest, new_secret, seal, signed, unseal


def test_parts_of_a_digest_cannot_be_moved():
    assert digest("ab", "c") != digest("a", "bc")


def test_a_signature_holds_for_one_key_purpose_and_text():
    one, other = Identity(new_secret()), Identity(new_secret())
    signature = one.sign("message", b"text")
    assert signed(one.public, signature, "message", b"text")
    assert not signed(other.public, signature, "message", b"text")
    assert not signed(one.public, signature, "agreement", b"text")
    assert not signed(one.public, signature, "message", b"test")
    assert not signed("no key", signature, "message", b"text")


def test_tags_depend_on_the_node_and_the_id():
    secret, ids = new_secret(), ["7", "007", "Zoë"]
    tags = Identity(secret).tags(ids).tolist()
    assert tags == Identity(secret).tags(ids).tolist()
    assert len({*tags, *Identity(new_secret()).tags(ids).tolist()}) == 6


def test_a_shared_secret_is_bound_to_its_purpose_and_context():
    one, other = Ephemeral(), Ephemeral()
    secret = one.shared(other.public, "mask", b"x")
    assert secret == other.shared(one.public, "mask", b"x")
    assert secret != one.shared(other.public, "seal", b"x")
    assert secret != one.shared(other.public, "mask", b"y")
    with pytest.raises(KinhashError, match="cannot be used"):
        one.shared(bytes(32), "mask", b"x")


def test_sealed_bytes_open_only_whole_and_with_their_secret():
    secret = new_secret()
    sealed = seal(secret, b"some rows")
    assert b"some rows" not in sealed
    assert unseal(secret, sealed) == b"some rows"
    for key, text in [(new_secret(), sealed), (secret, sealed[:-1]), (secret, b"")]:
        with pytest.raises(KinhashError, match="decrypted"):
            unseal(key, text)
