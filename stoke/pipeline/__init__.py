"""From a function to its result: plan, search and prove, select, summarize."""
