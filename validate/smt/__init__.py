"""Queries in SMT-LIB, and the solver that answers them."""
