"""The tactics. Most turn an obligation into a query for the solver that can only prove it."""
