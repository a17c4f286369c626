"""What a dataflow graph computes, as arithmetic on words, whichever instructions spelled it."""
