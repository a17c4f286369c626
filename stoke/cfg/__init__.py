"""Functions that cannot be searched whole: their control flow, liveness and regions."""
