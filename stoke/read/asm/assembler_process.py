"""The child process in which LLVM assembles: texts on standard input, objects on standard output.

LLVM ends its process at the first error, so each text gets a fork of its own. If that fails, the
reply is its exit status, and its message is on standard error. This file is run by its path and
imports nothing of ours, so that it starts quickly.
"""

import contextlib
import os
import pickle
import re
import resource
import signal
import sys
from typing import BinaryIO, NoReturn

from llvmlite import binding

TRIPLE = "x86_64-unknown-linux-gnu"


def serve(seconds: int, memory: int, largest_object: int) -> None:
    if not binding.get_process_triple().startswith("x86_64"):
        sys.exit("error: assembly text needs an x86-64 host: give an object file instead")
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(codemodel="small")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # `.print` writes to standard output
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            text: str = pickle.load(sys.stdin.buffer)
            if not os.fork():
                _confine(seconds, memory, largest_object)
                _reply_and_exit(_assemble(machine, text), largest_object, replies)
            if status := os.waitstatus_to_exitcode(os.wait()[1]):
                pickle.dump(status, replies)
                replies.flush()


def _confine(seconds: int, memory: int, output: int) -> None:
    signal.alarm(seconds)
    for kind, most in {
        resource.RLIMIT_NOFILE: 0,  # so that not even a macro can spell a working `.incbin`
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: output,
        resource.RLIMIT_AS: memory,
    }.items():
        with contextlib.suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(kind, (most, most))


def _assemble(machine: binding.TargetMachine, text: str) -> bytes:
    escaped = re.sub(r'[\\"\n\0]', lambda found: f"\\{ord(found[0]):02X}", text)
    module = binding.parse_assembly(f'target triple = "{TRIPLE}" module asm "{escaped}"')
    return bytes(machine.emit_object(module))


def _reply_and_exit(code: bytes, largest_object: int, replies: BinaryIO) -> NoReturn:
    signal.alarm(0)
    if len(code) > largest_object:
        sys.exit(f"error: it assembles to more than the limit of {largest_object >> 20} MiB")
    pickle.dump(code, replies)
    replies.flush()
    os._exit(0)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
