"""Assembler text and disassembly listings."""
