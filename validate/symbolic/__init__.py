"""Symbolic execution, and the proof obligations that it gives."""
