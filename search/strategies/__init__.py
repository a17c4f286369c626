"""The ways to improve a program.

A tactic takes a workbench, a find and a number of proposals to spend, and yields programs that
pass the tests.
"""
