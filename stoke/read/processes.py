"""Running another program, so that nothing that it starts outlives a time limit or a Ctrl-C."""

import contextlib
import os
import signal
import subprocess
import threading
from typing import IO


def run_in_group(
    command: list[str],
    seconds: float | None,
    *,
    stdout: IO[bytes] | int = subprocess.DEVNULL,
    stderr: IO[bytes] | int = subprocess.DEVNULL,
    directory: str | None = None,
) -> int | None:
    """Its exit status, or None if the time ran out."""
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        cwd=directory,
        start_new_session=True,
    )
    has_ended = threading.Event()  # `wait` with a limit polls, which would blur a timing

    def end() -> None:
        has_ended.set()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(seconds or threading.TIMEOUT_MAX, end)
    timer.start()
    try:
        status = process.wait()
    except BaseException:
        end()
        process.wait()
        raise
    finally:
        timer.cancel()
    return None if has_ended.is_set() else status
