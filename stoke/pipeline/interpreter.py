"""Python's own settings, as a search or a proof wants them."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_INTERVAL = 0.0003  # a chain needs the GIL only for moments, and should not wait long for it
_ALLOCATIONS_A_COLLECTION = 30_000  # at Python's 700, collecting takes a fifth of a long proof


@contextmanager
def tuned_interpreter() -> Iterator[None]:
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        gc.set_threshold(*thresholds)
