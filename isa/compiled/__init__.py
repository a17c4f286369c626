"""Python that Numba compiles for this CPU, and the records that it shares with NumPy."""
