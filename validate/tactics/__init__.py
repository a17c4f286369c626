"""The steps of the ladder. Each turns an obligation into a query that can only prove it."""
