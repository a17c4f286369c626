"""`stoke scan`: the missed optimizations in all the code of some files."""
