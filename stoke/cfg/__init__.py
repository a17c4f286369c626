"""Functions that cannot be searched whole: their flow, what is live in them, and their regions."""
