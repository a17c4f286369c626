"""The connection to a Dask cluster. Dask runs a task again if its worker is lost."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from importlib import metadata
from typing import Any

from stoke.isa.errors import InputError

_DISTRIBUTION = "stoke-superopt"
_CONNECTING_SECONDS = 5
_SECONDS_WITHOUT_WORKERS = 60


@contextlib.contextmanager
def open_cluster(address: str) -> Iterator[tuple[Executor, Callable[[], int]]]:
    """Its executor, and a function that counts the searches that it can run at once."""
    with _connect(address) as client:
        _capacity(client, address)
        _check_versions(client)
        yield client.get_executor(pure=False), lambda: _capacity(client, address)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install stoke with its extra `cluster`") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs what it also raises
    try:
        return Client(address, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None


def _capacity(client: Any, address: str) -> int:
    """One search for each of the workers' threads. Workers may come and go."""
    deadline = time.monotonic() + _SECONDS_WITHOUT_WORKERS
    while time.monotonic() < deadline:
        try:
            if client.status != "running":
                raise ConnectionError
            if threads := sum(client.nthreads().values()):
                return int(threads)
        except OSError:
            raise InputError(f"the scheduler at {address} was lost") from None
        time.sleep(0.2)
    raise InputError(f"the scheduler at {address} had no worker for {_SECONDS_WITHOUT_WORKERS} s")


def _check_versions(client: Any) -> None:
    ours = metadata.version(_DISTRIBUTION)
    for worker, theirs in client.run(metadata.version, _DISTRIBUTION, on_error="return").items():
        if theirs != ours and not isinstance(theirs, OSError):  # one that just left is no fault
            raise InputError(f"the worker {worker} needs {_DISTRIBUTION} {ours} installed")
