"""Copies of ELF files with rewrites in them."""
