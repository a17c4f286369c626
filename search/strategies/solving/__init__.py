"""Masks, multipliers, immediates and controls that are solved for from the test cases."""
