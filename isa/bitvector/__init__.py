"""Bit-vector expressions, in which every instruction's meaning is written."""
