"""From scalar code on adjacent memory to vector code."""
