"""The hot loop of the MCMC over the dataflow graph: Python that Numba compiles."""
