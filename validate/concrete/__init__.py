"""Checks that run code on concrete states."""
