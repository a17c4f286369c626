"""What the process tells its parent."""

from enum import IntEnum


class ExitStatus(IntEnum):
    DONE = 0
    NOT_EQUIVALENT = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    INTERRUPTED = 130
