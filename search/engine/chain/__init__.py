"""The hot loop: Python that Numba compiles. Only the engine's build imports it."""
