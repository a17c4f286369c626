"""The ways to propose rewrites: one module or folder each, listed in `registry`."""
