"""Searches in child processes, so that one that crashes or hangs takes nothing else with it.

`ProcessPoolExecutor` will not do: it cannot end one task, and one death fails them all.
"""

import logging
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from multiprocessing import Pipe

from stoke.isa.errors import InputError

_STARTING_SECONDS = 30.0
_COMPILING_SECONDS = 600.0
_TASKS_A_PROCESS = 250  # then a fresh one takes over, and whatever the libraries kept is freed


class WorkerError(InputError):
    """A search gave no answer."""


@dataclass(frozen=True)
class WorkerReply:
    """Beside a `failure`, `outcomes` are what had been proved before it."""

    outcomes: bytes | None  # pickled, so that a cluster's worker passes them on unread
    failure: InputError | None = None


class _WorkerProcess:
    def __init__(self) -> None:
        self.tasks = 0
        self._connection, far_end = Pipe()
        level = logging.getLogger("stoke").getEffectiveLevel()
        with far_end:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "stoke.batch.child",
                    str(far_end.fileno()),
                    str(level),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )

    def ask(self, request: bytes, seconds: float) -> WorkerReply:
        """Before its reply a child sends each stage, its log and its outcomes so far."""
        self.tasks += 1
        kept, patience, since = None, max(seconds, _STARTING_SECONDS), time.monotonic()
        try:
            self._connection.send_bytes(request)
            while self._connection.poll(max(0, since + patience - time.monotonic())):
                match self._connection.recv():
                    case WorkerReply(outcomes, failure):
                        return WorkerReply(outcomes or kept, failure)
                    case bytes(outcomes):
                        kept = outcomes
                    case logging.LogRecord() as record:
                        logging.getLogger(record.name).handle(record)
                    case stage:
                        patience = _COMPILING_SECONDS if stage == "compiling" else seconds
                        since = time.monotonic()
            cause = f"its worker hung: no answer in {patience:g} s (see --timeout)"
        except (EOFError, OSError):
            cause = f"its worker died: {_ending(self.process.wait())}"
        return WorkerReply(kept, WorkerError(cause))

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Workers:
    """As many processes as there are calls at once. They are kept between calls."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_WorkerProcess] = []
        self._busy: set[_WorkerProcess] = set()
        self._is_closed = False

    def run(self, request: bytes, seconds: float) -> WorkerReply:
        """`request` is a pickled function that takes the callbacks of `search_in_turn`."""
        child = self._take()
        reply = child.ask(request, seconds)
        with self._lock:
            self._busy.remove(child)
            has_failed = isinstance(reply.failure, WorkerError)
            if has_failed or child.tasks >= _TASKS_A_PROCESS or self._is_closed:
                child.stop()
            else:
                self._idle.append(child)
        return reply

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for child in (*self._idle, *self._busy):
                child.stop()

    def _take(self) -> _WorkerProcess:
        with self._lock:
            if self._is_closed:
                raise WorkerError("the run has ended")
            self._idle = [child for child in self._idle if child.process.poll() is None]
            child = self._idle.pop() if self._idle else _WorkerProcess()
            self._busy.add(child)
            return child


def _ending(status: int) -> str:
    return signal.strsignal(-status) or "a signal" if status < 0 else f"exit status {status}"


_ON_THIS_MACHINE = Workers()


def run_here(request: bytes, seconds: float) -> WorkerReply:
    """What a cluster's worker is asked to call."""
    return _ON_THIS_MACHINE.run(request, seconds)
