"""Small pieces of the dataflow graph of long code, each searched once for all its repeats."""
