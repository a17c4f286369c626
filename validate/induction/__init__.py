"""Whole functions with loops and calls, compared by induction over matched cut points."""
