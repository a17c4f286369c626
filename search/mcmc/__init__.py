"""MCMC on instructions as Python drives it: the test suite, the walkers and their settings."""
