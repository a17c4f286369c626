"""What DWARF says of a function: its types, where its arguments are, and how it was built."""
