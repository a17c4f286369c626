"""What a worker of the pool is handed."""

from collections.abc import Callable


def run_task(call: Callable[[], object], *_: object, **__: object) -> object:
    """A scan's tasks are short, so they have nothing to announce or keep on the way."""
    return call()
