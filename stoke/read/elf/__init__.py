"""ELF files: their functions, relocations and debug information."""
