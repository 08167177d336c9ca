import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinhash import HashIndex, KinhashError


def random_bits(count, bits, seed):
    return np.random.default_rng(seed).random((count, bits)) < 0.5


def index_of(bits):
    index = HashIndex(bits.shape[1])
    for part in np.array_split(np.packbits(bits, axis=1), 3):
        index.add(part)
    return index


def scanned(queries, codes):
    return (queries[:, None] != codes[None]).sum(axis=2)


@given(st.sampled_from([1, 5, 13, 64, 100, 256, 1024]), st.integers(0, 300), st.integers(0, 70))
def test_search_equals_a_scan_with_ties_to_the_earlier_row(bits, count, k):
    codes, queries = random_bits(count, bits, 0), random_bits(9, bits, 1)
    distances, rows = index_of(codes).search(np.packbits(queries, axis=1), k)
    expected = scanned(queries, codes)
    assert np.array_equal(rows, np.argsort(expected, axis=1, kind="stable")[:, :k])
    assert np.array_equal(distances, np.sort(expected, axis=1)[:, :k])


@pytest.mark.parametrize(("bits", "count", "radius"), [(13, 500, 2), (70, 9000, 99), (8, 0, 1)])
def test_radius_search_equals_a_scan(bits, count, radius):
    codes, queries = random_bits(count, bits, 0), random_bits(70, bits, 1)
    starts, distances, rows = index_of(codes).within(np.packbits(queries, axis=1), radius)
    expected = scanned(queries, codes)
    query, row = np.nonzero(expected <= radius)
    assert np.array_equal(starts, np.searchsorted(query, np.arange(71)))
    assert np.array_equal(rows, row)
    assert np.array_equal(distances, expected[query, row])


@pytest.mark.parametrize("queries", [1, 7, 100])
def test_the_number_of_threads_changes_nothing(monkeypatch, queries):
    codes = np.random.default_rng(0).integers(0, 256, (200_001, 128), dtype=np.uint8)
    index = HashIndex(1024)
    index.add(codes)
    found = []
    for threads in "13":
        monkeypatch.setenv("KINHASH_THREADS", threads)
        found.append(index.search(codes[-queries:], 20))
    assert np.array_equal(*found)
    assert np.array_equal(found[0][1][:, 0], np.arange(len(codes))[-queries:])


def test_searches_go_on_during_adds():
    codes = np.packbits(random_bits(4000, 64, 0), axis=1)
    index = HashIndex(64)
    index.add(codes[0])
    with ThreadPoolExecutor(4) as pool:
        adds = [pool.submit(index.add, part) for part in np.array_split(codes[1:], 50)]
        found = list(pool.map(lambda _: index.search(codes[0], 1)[1].item(), adds))
    assert set(found) == {0}
    assert not index.search(codes, 1)[0].any()


def test_a_copy_is_independent():
    index = HashIndex(8)
    index.add(np.array([[1], [2]], dtype=np.uint8), ids=["one", "two"])
    other = copy.copy(index)
    index.add(np.array([0xF0], dtype=np.uint8), ids="ours")
    other.add(np.array([0x0F], dtype=np.uint8), ids="theirs")
    for held, code, name in ((index, 0xF0, "ours"), (other, 0x0F, "theirs")):
        distances, ids = held.search(np.array([code], dtype=np.uint8))
        assert (distances[0, 0], ids.tolist()) == (0, [[name, "one", "two"]])


@pytest.mark.parametrize("bits", [5, 40, 64, 128])
def test_whole_numbers_are_the_codes_of_their_bits(bits):
    codes = random_bits(50, bits, 0)
    texts = ["".join(map(str, row)) for row in codes.astype(int)]
    numbers = [[int(text[at : at + 64], 2) for at in range(0, bits, 64)] for text in texts]
    numbers, index = np.array(numbers, dtype=np.uint64).squeeze(), HashIndex(bits)
    index.add(numbers, ids=np.arange(50) + 1000)
    distances, rows = index_of(codes).search(np.packbits(codes, axis=1), 7)
    for queries in (numbers, np.packbits(codes, axis=1)):
        assert np.array_equal(index.search(queries, 7), (distances, rows + 1000))
    assert np.array_equal(index.search(numbers[3], 7)[0], distances[3:4])
    first = np.flatnonzero(scanned(codes[:1], codes) <= bits // 2)[:3]
    assert np.array_equal(index.within(numbers[0], bits // 2, limit=3)[2], first + 1000)


def test_spare_bits_are_ignored():
    index = HashIndex(4)
    index.add(np.array([[0b1010_1111]], dtype=np.uint8))
    assert index.search(np.array([0b1010_0000], dtype=np.uint8))[0].tolist() == [[0]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda index: index.add(np.zeros((2, 4), dtype=np.uint8)), r"\(n, 8\).*\(2, 4\)"),
        (lambda index: index.add(np.zeros((2, 8))), "uint8"),
        (lambda index: index.search([[1] * 8]), "packbits"),
        (lambda index: index.search(np.zeros(8, dtype=np.uint8), -1), "k is -1"),
        (lambda index: index.within(np.zeros(8, dtype=np.uint8), 0.5), "radius"),
        (lambda index: index.add(np.zeros(2, dtype=np.uint64), ids=[1]), "2 codes and 1 ids"),
        (lambda index: index.add(np.zeros(1, dtype=np.uint64), ids=[1]), "without ids"),
        (lambda index: HashIndex(8).add(np.uint64(256)), "over 8 bits"),
        (lambda index: HashIndex(0), "bits is 0"),
        (lambda index: HashIndex(10**9), "at most"),
    ],
)
def test_bad_input_is_refused_before_anything_changes(call, cause):
    index = index_of(random_bits(5, 64, 0))
    with pytest.raises(KinhashError, match=cause):
        call(index)
    assert len(index) == 5
