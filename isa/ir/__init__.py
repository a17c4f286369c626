"""The dataflow graph of a program, and the analyses of what flows where."""
