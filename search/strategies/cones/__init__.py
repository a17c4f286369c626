"""One value of a program, computed anew from a few earlier ones."""
