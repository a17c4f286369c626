"""From a kernel to its fastest loop, by a search or from the cache."""

import contextlib
import tempfile
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import llvmlite
import msgspec

from stoke import __version__
from stoke.isa.cache import cached
from stoke.isa.code.abi import ABIS
from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.program import Program
from stoke.isa.compiled.host import host_description
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Features, features_of
from stoke.options import Options
from stoke.ratios import LEAST_SPEEDUP
from stoke.read.python.kernel import Kernel
from stoke.read.python.llvm import object_code, switches
from stoke.read.target import Source
from stoke.result import FORMAT, Result
from stoke.ufunc import bodies
from stoke.ufunc.bodies import VectorLayout
from stoke.ufunc.loop import loop_text
from stoke.ufunc.native import can_run, nanoseconds, ufunc_of

_VECTOR_SHARE = 1 / 3  # of the time


class LoopBody(StrEnum):
    SCALAR = "the scalar rewrite"
    VECTOR = "the vector rewrite"
    COMPILED = "LLVM's vector code"


@dataclass(frozen=True)
class ArrayLoop:
    """A way through contiguous arrays, `lanes` elements at a time. `result` has its proof."""

    body: LoopBody
    lanes: int
    result: Result | None
    needs: Features
    image: bytes
    nanoseconds: float | None = None  # for an element

    def __repr__(self) -> str:
        trust = "proved" if self.result else "tested, not proved"
        timing = f"{self.nanoseconds:.3f} ns an element" if self.nanoseconds else "not timed"
        return f"{self.body} ({trust}): {self.lanes} at a time, {timing}"


@dataclass(frozen=True)
class UfuncBuild:
    result: Result
    loops: tuple[ArrayLoop, ...]  # the chosen one first


def build(kernel: Kernel, file: str, options: Options) -> UfuncBuild:
    stored = cached("ufunc", _key(kernel, options), lambda: _search(kernel, file, options))
    found = msgspec.json.decode(stored, type=UfuncBuild)
    loops = sorted(found.loops, key=lambda each: not can_run(each.needs))
    return UfuncBuild(replace(found.result, file=file), tuple(loops))


def _key(kernel: Kernel, options: Options) -> str:
    """The IR is the whole meaning: it has the constants and the called functions in it."""
    versions = __version__, FORMAT, llvmlite.__version__
    meaning = kernel.signature, kernel.ir_text(options.abi)
    return ascii((versions, meaning, options.fingerprint, _start(options)))


def _start(options: Options) -> bytes | None:
    with contextlib.suppress(OSError):  # the search says what is wrong
        return Path(options.start).read_bytes() if options.start else None
    return None


def _search(kernel: Kernel, file: str, options: Options) -> bytes:
    from stoke.read.python.source import KernelSource  # a cached function needs none of the search

    abi, assumptions = ABIS[options.abi], parse_assumptions(options.assume)
    bodies.guard(kernel, abi, assumptions)
    has_vectors = bodies.can_vectorize(kernel)
    source = KernelSource(kernel, file, options.reading)
    result, program = _rewrite(source, options, 1 - _VECTOR_SHARE * has_vectors)
    scalar = bodies.proved_scalar(program, kernel, abi, assumptions)
    widths = [each.width for each in (*kernel.inputs, kernel.result)]

    def image(
        body: str, vector: VectorLayout | None, flags: list[str], cpu: str = "generic"
    ) -> bytes:
        loop = loop_text(widths, program.instruction_count, vector)
        return object_code("\n".join([scalar, body, loop]), flags, cpu)

    loops = [ArrayLoop(LoopBody.SCALAR, 1, result, program.features, image("", None, []))]
    if has_vectors:
        features = features_of(options.march or "x86-64")
        vector = VectorLayout.of(kernel, _widest(switches(features)))
        with contextlib.suppress(UnsupportedError):  # LLVM may use what is not modelled
            found, body = _vector_rewrite(kernel, vector, file, options)
            code = image(bodies.proved_vector(body, kernel, vector), vector, switches(features))
            loops.append(
                ArrayLoop(LoopBody.VECTOR, vector.lanes, found, features | program.features, code)
            )
    if not (options.measure and all(can_run(each.needs) for each in loops)):
        return msgspec.json.encode(UfuncBuild(result, tuple(sorted(loops, key=_modelled_cycles))))
    if has_vectors:
        _, cpu, flags = host_description()
        vector = VectorLayout.of(kernel, _widest(flags.split(",")))
        code = image(bodies.compiled_vector(kernel, vector), vector, [flags], cpu)
        loops.append(ArrayLoop(LoopBody.COMPILED, vector.lanes, None, program.features, code))
    return msgspec.json.encode(UfuncBuild(result, _by_the_clock(kernel, loops)))


def _rewrite(source: Source, options: Options, share: float) -> tuple[Result, Program]:
    from stoke.api import optimize
    from stoke.read.source import read_source

    options = replace(options, time=options.seconds and options.seconds * share)
    with tempfile.TemporaryDirectory() as folder:  # an output is checked against what was proved
        output = Path(folder, "rewrite.s")
        result = optimize(source, options, output=output)
        if result.interrupted:
            raise KeyboardInterrupt
        return replace(result, output=None), read_source(output, options.reading).target().program


def _vector_rewrite(
    kernel: Kernel, vector: VectorLayout, file: str, options: Options
) -> tuple[Result, Program]:
    """Rounds of the loop are independent, so it is throughput that counts."""
    from stoke.read.elf.file import Elf
    from stoke.read.elf.source import ElfSource

    march, signature = options.march or "x86-64", str(vector.signature(kernel))
    options = replace(options, sig=signature, march=march, abi="sysv", memory="ordinary")
    options = replace(options, goal="throughput", assume=(), start=None, model=None, endpoint=None)
    text = bodies.compiled_vector(kernel, vector, kernel.name)
    image = object_code(text, switches(features_of(march)))
    return _rewrite(ElfSource(Elf(image, file), options.reading), options, _VECTOR_SHARE)


def _widest(flags: list[str]) -> int:
    return 512 if "+avx512bw" in flags else 256 if "+avx2" in flags else 128


def _modelled_cycles(loop: ArrayLoop) -> float:
    """For an element. No round takes less than the cycle of its store."""
    assert loop.result and loop.result.rewrite
    return max(loop.result.rewrite.throughput, 1) / loop.lanes


def _by_the_clock(kernel: Kernel, loops: list[ArrayLoop]) -> tuple[ArrayLoop, ...]:
    """The fastest first. A loop that is not proved must win by more than the noise."""
    times = nanoseconds([ufunc_of(each.image, kernel) for each in loops], kernel)
    timed = (replace(each, nanoseconds=time) for each, time in zip(loops, times, strict=True))
    return tuple(
        sorted(timed, key=lambda x: (x.nanoseconds or 0) * (1 if x.result else LEAST_SPEEDUP))
    )
