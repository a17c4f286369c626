"""Decorators that make the legacy form, and the 128-bit and 256-bit VEX forms, of one definition.

Each takes its mnemonics as keywords, with the width of their lanes: `paddb=8, paddw=16`. Patterns
are those of `isa.forms`, spelled as for VEX, with two more marks:

    (v)   the first source, for which the legacy form uses its destination
    <v>   a register for which the legacy form uses xmm0
"""

import re
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Literal, TypeVar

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
        return definition

    return register


def lanewise(
    pattern: str, needs: Feature = Feature.BASELINE, /, **lanes: int
) -> Callable[[Operation], Operation]:
    """The operation makes a lane of the result from that lane of each source."""

    def register(operation: Operation) -> Operation:
        @vector(pattern, needs, **lanes)
        @wraps(operation)
        def definition(m: Machine, lane: int, dst: Parameter, *sources: Parameter) -> None:
            m[dst] = each_lane(lane, operation, *(m[source] for source in sources))

        return operation

    return register


def blockwise(
    pattern: str, needs: Feature = Feature.BASELINE, /, **lanes: int
) -> Callable[[Operation], Operation]:
    """The operation takes the width of a lane, 128 bits of each source, and any immediate."""

    def register(operation: Operation) -> Operation:
        @vector(pattern, needs, **lanes)
        @wraps(operation)
        def definition(m: Machine, lane: int, dst: Parameter, *sources: Parameter) -> None:
            vectors = [m[source] for source in sources if source.width == dst.width]
            immediates = [m[source] for source in sources if source.width != dst.width]
            m[dst] = each_lane(128, lambda *blocks: operation(lane, *blocks, *immediates), *vectors)

        return operation

    return register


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
    def meaning(*, is_legacy: bool) -> Callable[..., None]:
        def define(m: Machine, *operands: Parameter) -> None:
            is_aligned = alignment == "always" or (alignment == "legacy" and is_legacy)
            for each in operands:
                if is_aligned and each.in_memory and each.width >= 128:
                    m.fault_if(ADDRESS.low((each.width // 8 - 1).bit_length()).ne(0))
            reused = operands[:1] if is_legacy and _FIRST_SOURCE.search(pattern) else ()
            definition(m, lane, *reused, *operands)

        define.__module__ = definition.__module__  # which tells its family
        return define

    if needs in _ONLY_VEX:
        features = {128: needs, 256: needs}
    else:
        legacy = meaning(is_legacy=True)
        for kinds in expand(_FIRST_SOURCE.sub("", pattern).replace("<v>", "xmm0"), 128):
            yield Form(mnemonic, kinds, needs, legacy, lane)
        is_integer = mnemonic.startswith("p") and mnemonic != "ptest"
        features = {128: Feature.AVX, 256: Feature.AVX2 if is_integer else Feature.AVX}
        mnemonic = f"v{mnemonic}"
    vex = meaning(is_legacy=False)
    for length, feature in features.items():
        for kinds in expand(re.sub("[()<>]", "", pattern), length):
            yield Form(mnemonic, kinds, feature, vex, lane)
