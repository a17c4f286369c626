"""Instruction forms: their operands, the extensions they need, and what they read and write."""
