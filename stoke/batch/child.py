"""A worker process: it runs the tasks that come over a connection, and ends when that closes."""

import logging
import os
import pickle
import sys
import threading
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import TYPE_CHECKING

from stoke.batch.workers import WorkerError, WorkerReply
from stoke.isa.errors import InputError
from stoke.result import cause_of

if TYPE_CHECKING:
    from stoke.pipeline.cegis import Progress


class _Outbox:
    """The connection as a queue that any thread may put into, as the log does."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock = connection, threading.Lock()

    def put_nowait(self, message: object) -> None:
        with self._lock:
            self._connection.send(message)


def serve(connection: Connection, log_level: int) -> None:
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    outbox, logger = _Outbox(connection), logging.getLogger("stoke")
    logger.setLevel(log_level)
    logger.addHandler(QueueHandler(outbox))  # type: ignore[arg-type]  # it only ever puts
    while True:
        outbox.put_nowait(_answer(requests.get(), outbox))


def _listen(connection: Connection, requests: "SimpleQueue[bytes]") -> None:
    """Listens during a search too, so that none outlives a parent that was killed."""
    try:
        while True:
            requests.put(connection.recv_bytes())
    finally:
        os._exit(0)


def _answer(request: bytes, outbox: _Outbox) -> WorkerReply:
    stage = "started"

    def announce(progress: "Progress") -> None:
        nonlocal stage
        if progress.stage != stage:
            stage = progress.stage
            outbox.put_nowait(stage)

    def keep(outcomes: object) -> None:
        outbox.put_nowait(pickle.dumps(outcomes))

    try:
        task = pickle.loads(request)
        outbox.put_nowait(stage)
        return WorkerReply(pickle.dumps(task(announce, keep=keep)))
    except InputError as error:
        return WorkerReply(None, error)
    except Exception as error:
        return WorkerReply(None, WorkerError(cause_of(error)))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
