"""A few neighbouring instructions, searched apart from the rest of the program."""
