"""The mask registers: their own instructions, comparisons into them, and what they select."""

from collections.abc import Callable

from stoke.isa.bitvector.expr import Expr, concat, ite
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.extended.recipes import BW, CD, DQ, F, Trait, evex, vex
from stoke.isa.semantics.vector import floats, integers, logic
from stoke.isa.semantics.vector.families import BINARY
from stoke.isa.semantics.vector.lanes import each_lane, join, zeros

# The conditions of `vpcmpd` by number, as assemblers put them into its name. Some have none.
INTEGER_PREDICATES = (None, "lt", "le", None, "neq", "nlt", "nle", None)

_WIDTHS = {"b": 8, "w": 16, "d": 32, "q": 64}
_OF_MASKS = {"b": DQ, "w": F, "d": BW, "q": BW}
_OF_LANES = {"b": BW, "w": BW, "d": F, "q": F}
_COMPARISON = "k, v, v/m"


def _on_masks(name: str, pattern: str, definition: Callable[..., None], **others: Feature) -> None:
    for letter, width in _WIDTHS.items():
        needs = (_OF_MASKS | others)[letter]
        vex(pattern.format(width, max(width, 32)), needs, (128,), **{name + letter: width})(
            definition
        )


def _computing(operation: Callable[..., Expr]) -> Callable[..., None]:
    def definition(m: Machine, width: int, dst: Parameter, *sources: Parameter) -> None:
        m[dst] = operation(*(m[each].zext(64).low(width) for each in sources)).zext(dst.width)

    return definition


def _test_either(m: Machine, width: int, a: Parameter, b: Parameter) -> None:
    either = m[a].low(width) | m[b].low(width)
    m.set_flags(zf=either.eq(0), cf=either.eq(-1), pf=0, af=0, sf=0, of=0)


def _test_both(m: Machine, width: int, a: Parameter, b: Parameter) -> None:
    x, y = m[a].low(width), m[b].low(width)
    m.set_flags(zf=(x & y).eq(0), cf=(~x & y).eq(0), pf=0, af=0, sf=0, of=0)


_on_masks("kmov", "k, k/m{0}/r{1} | m{0}/r{1}, k", _computing(lambda a: a))
_on_masks("knot", "k, k", _computing(lambda a: ~a))
_on_masks("kand", "k, k, k", _computing(logic.bitwise_and))
_on_masks("kandn", "k, k, k", _computing(logic.and_not))
_on_masks("kor", "k, k, k", _computing(logic.bitwise_or))
_on_masks("kxor", "k, k, k", _computing(logic.bitwise_xor))
_on_masks("kxnor", "k, k, k", _computing(lambda a, b: ~(a ^ b)))
_on_masks("kadd", "k, k, k", _computing(integers.add), w=DQ)
_on_masks("kshiftl", "k, k, i8", _computing(lambda a, count: a << count))
_on_masks("kshiftr", "k, k, i8", _computing(lambda a, count: a >> count))
_on_masks("kortest", "k, k", _test_either)
_on_masks("ktest", "k, k", _test_both, w=DQ)


@vex("k, k, k", F, (128,), kunpckbw=8)
@vex("k, k, k", BW, (128,), kunpckwd=16, kunpckdq=32)
def unpack(m: Machine, width: int, dst: Parameter, high: Parameter, low: Parameter) -> None:
    m[dst] = concat(m[high].low(width), m[low].low(width)).zext(dst.width)


def into_mask(test: Callable[..., Expr]) -> Callable[..., None]:
    """The test takes a lane of each source and any immediate. Its lowest bit is the answer."""

    def definition(m: Machine, lane: int, dst: Parameter, *sources: Parameter) -> None:
        vectors = [m[each] for each in sources if each.width > 8]
        immediates = [m[each] for each in sources if each.width == 8]
        bits = each_lane(lane, lambda *lanes: test(*lanes, *immediates).bit(0), *vectors)
        m[dst] = bits.zext(dst.width)

    return definition


def _holds(less: Expr, equal: Expr, predicate: Expr) -> Expr:
    low, high, opposite = predicate.low(3).lanes(1)
    return ite(high, ~low & (less | equal), ite(low, less, equal)) ^ opposite


def expand_bits(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = join(m[src].bit(n).sext(lane) for n in range(dst.width // lane))


@evex(BINARY, F, Trait.BLENDS, vpblendmd=32, vpblendmq=64, vblendmps=32, vblendmpd=64)
@evex(BINARY, BW, Trait.BLENDS, vpblendmb=8, vpblendmw=16)
def take_second(m: Machine, _: int, dst: Parameter, __: Parameter, second: Parameter) -> None:
    m[dst] = m[second]


_TESTS: dict[str, Callable[..., Expr]] = {
    "vpcmpeq": integers.compare_equal,
    "vpcmpgt": integers.compare_greater,
    "vptestm": lambda a, b: (a & b).ne(0),
    "vptestnm": lambda a, b: (a & b).eq(0),
}
_BY_PREDICATE: dict[str, Callable[..., Expr]] = {
    "vpcmp": lambda a, b, predicate: _holds(a.slt(b), a.eq(b), predicate),
    "vpcmpu": lambda a, b, predicate: _holds(a.ult(b), a.eq(b), predicate),
}
for _letter, _lane in _WIDTHS.items():
    for _name, _test in (_TESTS | _BY_PREDICATE).items():
        _pattern = _COMPARISON + ", i8" * (_name in _BY_PREDICATE)
        evex(_pattern, _OF_LANES[_letter], **{_name + _letter: _lane})(into_mask(_test))
    _needs = BW if _lane < 32 else DQ
    evex("v, k", _needs, Trait.UNMASKED, **{f"vpmovm2{_letter}": _lane})(expand_bits)
    evex("k, v", _needs, Trait.UNMASKED, **{f"vpmov{_letter}2m": _lane})(
        into_mask(lambda a: a.sign)
    )

evex(f"{_COMPARISON}, i8", F, Trait.SILENCES, vcmpps=32, vcmppd=64)(into_mask(floats.compared))


@evex("k, x, x/m32, i8", F, Trait.SILENCES, vcmpss=32)
@evex("k, x, x/m64, i8", F, Trait.SILENCES, vcmpsd=64)
def compare_lowest(
    m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter, control: Parameter
) -> None:
    m[dst] = floats.compared(m[a].low(lane), m[b].low(lane), m[control]).bit(0).zext(dst.width)


@evex("v, k", CD, Trait.UNMASKED, vpbroadcastmw2d=32, vpbroadcastmb2q=64)
def broadcast_mask(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = join([m[src].low(512 // lane).zext(lane)] * (dst.width // lane))


@vex("v, v, m | m, v, v", Feature.AVX, vmaskmovps=32, vmaskmovpd=64)
@vex("v, v, m | m, v, v", Feature.AVX2, vpmaskmovd=32, vpmaskmovq=64)
def move_by_signs(m: Machine, lane: int, dst: Parameter, signs: Parameter, src: Parameter) -> None:
    selected = each_lane(lane, lambda at, x: ite(at.sign, x, zeros(lane)), m[signs], m[src])
    m[dst] = m[src] if dst.in_memory else selected
    m.mask_access(each_lane(lane, lambda at: at.sign, m[signs]))
