"""From a dataflow graph to instructions in one pass: selection, flags and registers."""
