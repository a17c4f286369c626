"""Decorators that make the legacy form, and the 128-bit and 256-bit VEX forms, of one definition.

Each takes its mnemonics as keywords, with the width of their lanes: `paddb=8, paddw=16`. Patterns
are those of `isa.forms`, spelled as for VEX, with two more marks:

    (v)   the first source, for which the legacy form uses its destination
    <v>   a register for which the legacy form uses xmm0
"""

import re
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Literal, NamedTuple, TypeVar

from stoke.isa.bitvector.expr import Expr
from stoke.isa.forms.effect import ADDRESS, Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import VECTOR_FORMS, Definition, Form, expand
from stoke.isa.semantics.vector.lanes import each_lane

Operation = TypeVar("Operation", bound=Callable[..., Expr])
Alignment = Literal["legacy", "always", "never"]  # which forms fault on a misaligned vector

UNARY = "v, v/m"
BINARY = "v, (v), v/m"

_ONLY_VEX = (Feature.AVX, Feature.AVX2, Feature.FMA)
_FIRST_SOURCE = re.compile(r"\(\w\)")


class Spelling(NamedTuple):
    """What AVX-512 takes over from an instruction of AVX."""

    pattern: str
    lane: int
    definition: Callable[..., None]


SPELLINGS: dict[str, list[Spelling]] = {}  # by the VEX mnemonic


def vector(
    patterns: str,
    needs: Feature = Feature.BASELINE,
    alignment: Alignment = "legacy",
    /,
    **lanes: int,
) -> Callable[[Definition], Definition]:
    """The definition takes the machine, the width of a lane, and the operands of the VEX form."""

    def register(definition: Definition) -> Definition:
        for mnemonic, lane in lanes.items():
            for pattern in patterns.split("|"):
                for form in _forms(mnemonic, pattern, needs, alignment, lane, definition):
                    VECTOR_FORMS.setdefault(form.name, form)
                spellings = SPELLINGS.setdefault("v" + mnemonic.removeprefix("v"), [])
                spellings.append(Spelling(for_vex(pattern), lane, definition))
        return definition

    return register


def lanewise(
    pattern: str, needs: Feature = Feature.BASELINE, /, **lanes: int
) -> Callable[[Operation], Operation]:
    def register(operation: Operation) -> Operation:
        vector(pattern, needs, **lanes)(by_lanes(operation))
        return operation

    return register


def by_lanes(operation: Callable[..., Expr]) -> Callable[..., None]:
    """The operation makes a lane of the result from that lane of each source."""

    @wraps(operation)
    def definition(m: Machine, lane: int, dst: Parameter, *sources: Parameter) -> None:
        m[dst] = each_lane(lane, operation, *(m[source] for source in sources))

    return definition


def blockwise(
    pattern: str, needs: Feature = Feature.BASELINE, /, **lanes: int
) -> Callable[[Operation], Operation]:
    def register(operation: Operation) -> Operation:
        vector(pattern, needs, **lanes)(by_blocks(operation))
        return operation

    return register


def by_blocks(operation: Callable[..., Expr]) -> Callable[..., None]:
    """The operation takes the width of a lane, 128 bits of each source, and any immediate."""

    @wraps(operation)
    def definition(m: Machine, lane: int, dst: Parameter, *sources: Parameter) -> None:
        vectors = [m[source] for source in sources if source.width == dst.width]
        immediates = [m[source] for source in sources if source.width != dst.width]
        m[dst] = each_lane(128, lambda *blocks: operation(lane, *blocks, *immediates), *vectors)

    return definition


def scalar(**lanes: int) -> Callable[[Operation], Operation]:
    """The operation takes the lowest lane of both sources; the first gives the other lanes."""

    def register(operation: Operation) -> Operation:
        @wraps(operation)
        def definition(m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter) -> None:
            m[dst] = m[a].with_bits(0, operation(m[a].low(lane), m[b].low(lane)))

        for mnemonic, lane in lanes.items():
            vector(f"x, (x), x/m{lane}", **{mnemonic: lane})(definition)
        return operation

    return register


def _forms(
    mnemonic: str,
    pattern: str,
    needs: Feature,
    alignment: Alignment,
    lane: int,
    definition: Callable[..., None],
) -> Iterator[Form]:
    if needs in _ONLY_VEX:
        features = {128: needs, 256: needs}
    else:
        yield from legacy_forms(mnemonic, pattern, needs, lane, definition, alignment)
        is_integer = mnemonic.startswith("p") and mnemonic != "ptest"
        features = {128: Feature.AVX, 256: Feature.AVX2 if is_integer else Feature.AVX}
        mnemonic = f"v{mnemonic}"
    vex = meaning(definition, lane, is_aligned=alignment == "always")
    for length, feature in features.items():
        for kinds in expand(for_vex(pattern), length):
            yield Form(mnemonic, kinds, feature, vex, lane)


def legacy_forms(
    mnemonic: str,
    pattern: str,
    needs: Feature,
    lane: int,
    definition: Callable[..., None],
    alignment: Alignment = "legacy",
) -> Iterator[Form]:
    reuses = bool(_FIRST_SOURCE.search(pattern))
    legacy = meaning(definition, lane, is_aligned=alignment != "never", reuses_destination=reuses)
    for kinds in expand(_FIRST_SOURCE.sub("", pattern).replace("<v>", "xmm0"), 128):
        yield Form(mnemonic, kinds, needs, legacy, lane)


def for_vex(pattern: str) -> str:
    return re.sub("[()<>]", "", pattern)


def meaning(
    definition: Callable[..., None],
    lane: int,
    *,
    is_aligned: bool = False,
    reuses_destination: bool = False,
) -> Callable[..., None]:
    """What a form takes as its definition."""

    def define(m: Machine, *operands: Parameter) -> None:
        for each in operands:
            if is_aligned and each.in_memory and each.width >= 128:
                m.fault_if(ADDRESS.low((each.width // 8 - 1).bit_length()).ne(0))
        definition(m, lane, *operands[:reuses_destination], *operands)

    define.__module__ = definition.__module__  # which tells its family
    return define
