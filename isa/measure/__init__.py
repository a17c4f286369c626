"""Timing on the real CPU."""
