"""Vector expressions: instructions on loads, constants and the results of packs."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from stoke.isa.code.instruction import forms_of
from stoke.isa.cost.cpu import Cpu
from stoke.isa.forms.operands import Category
from stoke.search.strategies.packs.slp.lanes import InMemory

XMM, YMM = 4, 8  # dwords

CONSTANT, PLAIN_LOAD, RESULT = "constant", "load", "result"

_LOAD_WORK = 0.4
_VECTOR_PORTS = 3


class VectorTiming:
    """Rough figures for choosing among layouts. The cost model and the clock judge the programs."""

    def __init__(self, cpu: Cpu, *, has_avx512: bool) -> None:
        self.has_avx512 = has_avx512
        self._cpu, self.of = cpu, cache(self._latency_and_work)

    def _latency_and_work(self, mnemonic: str, size: int) -> tuple[float, float]:
        """Work is a mean of the micro-ops and the time on the busiest ports: about 1 for a sum."""
        forms = [
            form
            for form in forms_of(mnemonic)
            if max(kind.width for kind in form.kinds) == 32 * size
            if not form.is_masked and all(x.category is not Category.MEMORY for x in form.kinds)
        ]
        row = self._cpu.summary(min(forms, key=lambda form: form.kinds[-1].width))
        return row.latency, (row.uops + _VECTOR_PORTS * max(row.pressure)) / 2


@dataclass(frozen=True, eq=False, slots=True)
class Vector:
    """Those that are built alike are one object.

    `detail` is an instruction's immediate, a load's place, a constant's dwords, a general
    register, or the number of a pack and of its result.
    """

    mnemonic: str
    size: int  # in dwords; for a load, those that it reads
    args: tuple["Vector", ...]
    detail: Hashable
    timing: VectorTiming
    own_work: float
    parts: frozenset["Vector"]  # all that it is made of, down to the results of packs
    delays: dict[int, float]  # the cycles from each pack; from the start, under -1

    @property
    def is_load(self) -> bool:
        return isinstance(self.detail, InMemory)

    @property
    def is_constant(self) -> bool:
        return self.mnemonic == CONSTANT

    @property
    def price(self) -> float:
        """For choosing among ways to one vector. A load or an unpack mostly serves several."""
        shared = (each for each in self.parts if each.mnemonic.startswith((PLAIN_LOAD, "vpunpck")))
        work = self.own_work + math.fsum(each.own_work for each in self.parts)
        return work + (max(self.delays.values()) - math.fsum(each.own_work for each in shared)) / 2


def instruction(mnemonic: str, size: int, *args: Vector, detail: Hashable = None) -> Vector:
    return _instruction(mnemonic, size, args, detail)


@lru_cache(maxsize=1 << 16)
def _instruction(mnemonic: str, size: int, args: tuple[Vector, ...], detail: Hashable) -> Vector:
    timing, delays = args[0].timing, dict[int, float]()
    latency, work = timing.of(mnemonic, size)
    for arg in args:
        for pack, delay in arg.delays.items():
            delays[pack] = max(delays.get(pack, 0), delay + latency)
    parts = frozenset(args).union(*(each.parts for each in args))
    return Vector(mnemonic, size, args, detail, timing, work, parts, delays)


def load(timing: VectorTiming, place: InMemory, size: int, mnemonic: str = PLAIN_LOAD) -> Vector:
    """Plain, unless `mnemonic` is that of a broadcast."""
    return _leaf(timing, mnemonic, size, place, _LOAD_WORK)


def constant(timing: VectorTiming, lanes: Sequence[int], width: int = 32) -> Vector:
    data = b"".join((each % (1 << width)).to_bytes(width // 8, "little") for each in lanes)
    return _leaf(timing, CONSTANT, len(data) // 4, data, _LOAD_WORK / 2)


def from_register(timing: VectorTiming, location: str, size: int) -> Vector:
    return _leaf(
        timing, "vmovq" if size == 2 else "vmovd", size, location, timing.of("vmovd", XMM)[1]
    )


def result_of(timing: VectorTiming, pack: int, result: int) -> Vector:
    return _leaf(timing, RESULT, YMM, (pack, result), 0.0)


@lru_cache(maxsize=1 << 16)
def _leaf(timing: VectorTiming, mnemonic: str, size: int, detail: Hashable, work: float) -> Vector:
    pack = detail[0] if type(detail) is tuple else -1
    return Vector(mnemonic, size, (), detail, timing, work, frozenset(), {pack: 0})
