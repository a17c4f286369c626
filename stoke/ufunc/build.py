"""From a kernel to its proved loop, by a search or from the cache."""

import contextlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite
import msgspec

from stoke import __version__
from stoke.isa.cache import cached
from stoke.isa.code.abi import ABIS
from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.forms.features import Features
from stoke.options import Options
from stoke.read.python.kernel import Kernel
from stoke.result import FORMAT, Result
from stoke.ufunc.loop import fallback_text, loop_text


@dataclass(frozen=True)
class ProvedLoop:
    result: Result
    loop: str
    needs: Features


def build(kernel: Kernel, file: str, options: Options) -> ProvedLoop:
    stored = cached("python", _key(kernel, options), lambda: _search(kernel, file, options))
    found = msgspec.json.decode(stored, type=ProvedLoop)
    return replace(found, result=replace(found.result, file=file))


def _key(kernel: Kernel, options: Options) -> str:
    """The IR is the whole meaning: it has the constants and the called functions in it."""
    versions = __version__, FORMAT, llvmlite.__version__
    return ascii((versions, kernel.ir_text(options.abi), options.fingerprint, _start(options)))


def _start(options: Options) -> bytes | None:
    with contextlib.suppress(OSError):  # the search says what is wrong
        return Path(options.start).read_bytes() if options.start else None
    return None


def _search(kernel: Kernel, file: str, options: Options) -> bytes:
    from stoke.api import optimize  # a cached function needs none of the search
    from stoke.read.python.source import KernelSource
    from stoke.read.source import read_source

    abi = ABIS[options.abi]
    fallback = fallback_text(kernel, abi, parse_assumptions(options.assume))
    with tempfile.TemporaryDirectory() as folder:  # an output is checked against what was proved
        output = Path(folder, "rewrite.s")
        result = optimize(KernelSource(kernel, file, options.reading), options, output=output)
        if result.interrupted:
            raise KeyboardInterrupt
        program = read_source(output, options.reading).target().program
    loop = loop_text(program, kernel.signature, abi, fallback)
    return msgspec.json.encode(ProvedLoop(replace(result, output=None), loop, program.features))
