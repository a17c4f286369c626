"""The compiled MCMC chain, its kernels, and the memory that they share with Python."""
