"""Programs as graphs of values, free of any choice of registers."""
