"""Instruction selection: from terms to the nodes that the chain schedules."""
