"""Superword-level parallelism: AVX2 code for a whole graph, by rule and right by construction."""
