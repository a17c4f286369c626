"""The generator of the timing tables in `cost/tables`."""
