"""Exact Hamming search against FAISS, with equal threads and the same distances."""

import faiss
import harness
import numpy as np

import kinhash as kh
from kinhash.kernels.threads import thread_count

CODES, QUERIES, K = 500_000, 1000, 50


def flat_index(codes, use_heap):
    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.use_heap = use_heap
    index.add(codes)
    return index


def compare(indexes, queries):
    searches = {
        name: lambda index=index: index.search(queries, K) for name, index in indexes.items()
    }
    times, found = harness.race(searches, repeats=3, calls=30 if len(queries) == 1 else 1)
    ours = times.pop("kinhash")
    peer = min(times, key=times.get)
    same = np.array_equal(found["kinhash"][0], found[peer][0])
    work = f"Hamming search, {'one query' if len(queries) == 1 else f'{len(queries):,} queries'}"
    size = f"{CODES:,} codes of {8 * queries.shape[1]} bits, k = {K}"
    accuracy = "same distances" if same else "DISTANCES DIFFER"
    return harness.Row(work, size, ours, peer, times[peer], 2, accuracy)


def rows(lengths=(64, 128, 256, 512, 1024)):
    faiss.omp_set_num_threads(thread_count())
    rng = np.random.default_rng(0)
    for bits in lengths:
        codes = rng.integers(0, 256, (CODES, bits // 8), dtype=np.uint8)
        queries = rng.integers(0, 256, (QUERIES, bits // 8), dtype=np.uint8)
        indexes = {
            "kinhash": kh.HashIndex(bits),
            "FAISS IndexBinaryFlat, heap": flat_index(codes, True),
            "FAISS IndexBinaryFlat, counting": flat_index(codes, False),
        }
        indexes["kinhash"].add(codes)
        yield compare(indexes, queries[:1])
        yield compare(indexes, queries)


if __name__ == "__main__":
    harness.main(rows)
