"""A worker process: it runs the tasks that come over a connection, and ends when that closes."""

import os
import pickle
import sys
import threading
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import TYPE_CHECKING

from stoke.batch.workers import WorkerError, WorkerReply
from stoke.isa.errors import InputError
from stoke.result import cause_of

if TYPE_CHECKING:
    from stoke.pipeline.cegis import Progress


def serve(connection: Connection) -> None:
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    while True:
        connection.send(_answer(requests.get(), connection))


def _listen(connection: Connection, requests: "SimpleQueue[bytes]") -> None:
    """Listens during a search too, so that none outlives a parent that was killed."""
    try:
        while True:
            requests.put(connection.recv_bytes())
    finally:
        os._exit(0)


def _answer(request: bytes, connection: Connection) -> WorkerReply:
    stage = "started"

    def announce(progress: "Progress") -> None:
        nonlocal stage
        if progress.stage != stage:
            stage = progress.stage
            connection.send(stage)

    def keep(outcomes: object) -> None:
        connection.send(pickle.dumps(outcomes))

    try:
        task = pickle.loads(request)
        connection.send(stage)
        return WorkerReply(pickle.dumps(task(announce, keep=keep)))
    except InputError as error:
        return WorkerReply(None, error)
    except Exception as error:
        return WorkerReply(None, WorkerError(cause_of(error)))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
