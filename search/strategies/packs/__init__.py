"""Vector code for adjacent scalars: by rule in `slp`, and else by a chain for each pack."""
