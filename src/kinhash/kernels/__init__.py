"""Array types, threads, SIMD, top-k and sparse rows: what every method computes with."""
