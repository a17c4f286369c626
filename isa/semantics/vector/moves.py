"""Copies of vectors and of their lanes: loads, stores, insertions, extensions and broadcasts."""

from stoke.isa.bitvector.expr import Expr, concat, ite
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.registers import VEX_VECTOR, part_of
from stoke.isa.semantics.vector.families import UNARY, vector
from stoke.isa.semantics.vector.lanes import join, pick, replaced, zeros

_EITHER_WAY = "v, v/m | m, v"


@vector(_EITHER_WAY, Feature.BASELINE, "always", movdqa=64, movaps=32, movapd=64)
@vector(_EITHER_WAY, Feature.BASELINE, "never", movdqu=64, movups=32, movupd=64)
@vector("v, m", Feature.SSE3, "never", lddqu=64)
def move(m: Machine, _: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = m[src]


@vector("x, r32/m32 | r32/m32, x", movd=32)
@vector("x, x/r64/m64 | r64/m64, x", movq=64)
@vector("x, m32 | m32, x", movss=32)
@vector("x, m64 | m64, x", movsd=64)
@vector("m64, x", movlps=64, movlpd=64)
def move_lowest_lane(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = m[src].low(lane).zext(dst.width)


@vector("x, (x), x", movss=32, movsd=64)
@vector("x, (x), m64", movlps=64, movlpd=64)
def merge_lowest_lane(m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter) -> None:
    m[dst] = m[a].with_bits(0, m[b].low(lane))


@vector("x, (x), x", movlhps=64)
@vector("x, (x), m64", movhps=64, movhpd=64)
def merge_into_high_half(m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter) -> None:
    m[dst] = concat(m[b].low(lane), m[a].low(lane))


@vector("x, (x), x", movhlps=64)
def merge_from_high_half(m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter) -> None:
    m[dst] = concat(m[a].high(lane), m[b].high(lane))


@vector("m64, x", movhps=64, movhpd=64)
def store_high_half(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = m[src].high(lane)


@vector(UNARY, Feature.SSE3, movsldup=32)
@vector("x, x/m64", Feature.SSE3, movddup=64)
@vector("y, y/m256", Feature.AVX, vmovddup=64)
def duplicate_even_lanes(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = join(concat(each, each) for each in m[src].lanes(lane)[::2])


@vector(UNARY, Feature.SSE3, movshdup=32)
def duplicate_odd_lanes(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = join(concat(each, each) for each in m[src].lanes(lane)[1::2])


@vector("v, x/m8", Feature.AVX2, vpbroadcastb=8)
@vector("v, x/m16", Feature.AVX2, vpbroadcastw=16)
@vector("v, x/m32", Feature.AVX2, vpbroadcastd=32)
@vector("v, x/m64", Feature.AVX2, vpbroadcastq=64)
@vector("y, m128", Feature.AVX2, vbroadcasti128=128)
@vector("v, x", Feature.AVX2, vbroadcastss=32)
@vector("y, x", Feature.AVX2, vbroadcastsd=64)
@vector("v, m32", Feature.AVX, vbroadcastss=32)
@vector("y, m64", Feature.AVX, vbroadcastsd=64)
@vector("y, m128", Feature.AVX, vbroadcastf128=128)
def broadcast(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = join([m[src].low(lane)] * (dst.width // lane))


@vector("r32/m8, x, i8", Feature.SSE41, pextrb=8)
@vector("r32, x, i8", pextrw=16)
@vector("m16, x, i8", Feature.SSE41, pextrw=16)
@vector("r32/m32, x, i8", Feature.SSE41, pextrd=32, extractps=32)
@vector("r64/m64, x, i8", Feature.SSE41, pextrq=64)
@vector("x/m128, y, i8", Feature.AVX, vextractf128=128)
@vector("x/m128, y, i8", Feature.AVX2, vextracti128=128)
def extract(m: Machine, lane: int, dst: Parameter, src: Parameter, index: Parameter) -> None:
    m[dst] = pick(m[src], lane, m[index]).zext(dst.width)


@vector("x, (x), r32/m8, i8", Feature.SSE41, pinsrb=8)
@vector("x, (x), r32/m16, i8", pinsrw=16)
@vector("x, (x), r32/m32, i8", Feature.SSE41, pinsrd=32)
@vector("x, (x), r64/m64, i8", Feature.SSE41, pinsrq=64)
@vector("y, y, x/m128, i8", Feature.AVX, vinsertf128=128)
@vector("y, y, x/m128, i8", Feature.AVX2, vinserti128=128)
def insert(
    m: Machine, lane: int, dst: Parameter, into: Parameter, src: Parameter, index: Parameter
) -> None:
    m[dst] = replaced(m[into], m[index], m[src].low(lane))


@vector("x, (x), x/m32, i8", Feature.SSE41, insertps=32)
def insert_and_clear(
    m: Machine, lane: int, dst: Parameter, into: Parameter, src: Parameter, control: Parameter
) -> None:
    cleared, destination, source = m[control].low(4), m[control].bits(4, 2), m[control].high(2)
    lanes = replaced(m[into], destination, pick(m[src], lane, source)).lanes(lane)
    m[dst] = join(ite(cleared.bit(n), zeros(lane), each) for n, each in enumerate(lanes))


def _define_extensions(suffix: str, narrow: int, wide: int) -> None:
    pattern = f"v, v:{wide // narrow}/m:{wide // narrow}"

    def sources(m: Machine, dst: Parameter, src: Parameter) -> list[Expr]:
        return m[src].lanes(narrow)[: dst.width // wide]

    @vector(pattern, Feature.SSE41, **{f"pmovzx{suffix}": narrow})
    def zero_extend(m: Machine, _: int, dst: Parameter, src: Parameter) -> None:
        m[dst] = join(each.zext(wide) for each in sources(m, dst, src))

    @vector(pattern, Feature.SSE41, **{f"pmovsx{suffix}": narrow})
    def sign_extend(m: Machine, _: int, dst: Parameter, src: Parameter) -> None:
        m[dst] = join(each.sext(wide) for each in sources(m, dst, src))


_define_extensions("bw", 8, 16)
_define_extensions("bd", 8, 32)
_define_extensions("bq", 8, 64)
_define_extensions("wd", 16, 32)
_define_extensions("wq", 16, 64)
_define_extensions("dq", 32, 64)


@vector("r32, v", pmovmskb=8, movmskps=32, movmskpd=64)
def gather_signs(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    m[dst] = join(each.sign for each in m[src].lanes(lane)).zext(dst.width)


@vector("", Feature.AVX, vzeroupper=128)
def clear_upper_halves(m: Machine, lane: int) -> None:
    for location in VEX_VECTOR:
        m[location] = m[part_of(location, lane)].zext(512)


@vector("", Feature.AVX, vzeroall=128)
def clear_all(m: Machine, _: int) -> None:
    for location in VEX_VECTOR:
        m[location] = zeros(512)
