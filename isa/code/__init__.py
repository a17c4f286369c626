"""Instructions and programs, their bytes and text, and the contract that a rewrite must keep."""
