"""Assembler text to an ELF object, by LLVM in a child process that is kept for the next text."""

import atexit
import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from stoke.read import limits
from stoke.read.asm.commuting import in_written_order

_DIAGNOSTIC = re.compile(r"error: (?:<([\w ]+)>:(\d+):(?:\d+:)? )?(.*)")


class AssemblyError(Exception):
    """LLVM's complaint. `line` counts from 1, and is None if it blames no line of the text."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class _AssemblerProcess:
    def __init__(self) -> None:
        caps = limits.ASSEMBLER_SECONDS, limits.ASSEMBLER_MEMORY, limits.ASSEMBLED_BYTES
        script = Path(__file__).with_name("assembler_process.py")
        self.messages = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", script, *map(str, caps)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.messages,
            start_new_session=True,  # out of the reach of Ctrl-C; it ends with its input
        )

    def assemble(self, text: str) -> bytes:
        assert self.process.stdin and self.process.stdout
        self.messages.seek(0)
        self.messages.truncate()
        try:
            pickle.dump(text, self.process.stdin)
            self.process.stdin.flush()
            reply: bytes | int = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            reply = self.process.wait()
        if isinstance(reply, int):
            raise self._failure(reply)
        return reply

    def close(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        with contextlib.suppress(BrokenPipeError), self.messages, self.process:
            pass

    def _failure(self, status: int) -> AssemblyError:
        self.messages.seek(0)
        messages = self.messages.read(limits.MEBIBYTE).decode(errors="replace")
        if found := _DIAGNOSTIC.search(messages):
            return AssemblyError(found[3], int(found[2]) if found[1] == "inline asm" else None)
        if status == -signal.SIGALRM:
            return AssemblyError(f"assembling passed the limit of {limits.ASSEMBLER_SECONDS} s")
        if re.search("out of memory|bad_alloc|MemoryError", messages):
            most = limits.ASSEMBLER_MEMORY // limits.MEBIBYTE
            return AssemblyError(f"assembling passed the limit of {most} MiB of memory")
        last_words = messages.strip().rpartition("\n")[2] or f"status {status}"
        return AssemblyError(f"the assembler gave up on it ({last_words})")


_children: dict[int, _AssemblerProcess] = {}  # by parent: a forked process must not share the pipes
_lock = threading.Lock()


def assemble(text: str) -> bytes:
    """Raises `AssemblyError`. The text can run nothing and open no file."""
    with _lock:
        if os.getpid() not in _children:
            _children[os.getpid()] = _AssemblerProcess()
        try:
            return _children[os.getpid()].assemble(in_written_order(text))
        except BaseException as error:
            is_alive = _children[os.getpid()].process.poll() is None
            if not (isinstance(error, AssemblyError) and is_alive):  # a reply may yet be under way
                _dismiss()
            raise


@atexit.register
def _dismiss() -> None:
    if child := _children.pop(os.getpid(), None):
        child.close()
