"""The cost model: cycles predicted from a timing table for each CPU."""
