"""The permutations that are new in AVX-512."""

from stoke.isa.bitvector.expr import Expr, apply, concat, const
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.semantics.extended.integers import funnel_right
from stoke.isa.semantics.extended.recipes import BW, VBMI, VBMI2, F, Trait, evex
from stoke.isa.semantics.vector.families import BINARY, by_lanes
from stoke.isa.semantics.vector.lanes import each_lane, either, join, pick

_PACKS = Trait.READS_MASK | Trait.NO_BROADCAST


def _looked_up(lane: int, indices: Expr, first: Expr, second: Expr) -> Expr:
    return each_lane(lane, lambda at: pick(concat(second, first), lane, at), indices)


@evex(BINARY, VBMI, Trait.WHOLE, vpermi2b=8)
@evex(BINARY, BW, Trait.WHOLE, vpermi2w=16)
@evex(BINARY, F, Trait.WHOLE, vpermi2d=32, vpermi2ps=32, vpermi2q=64, vpermi2pd=64)
def replace_indices(m: Machine, lane: int, dst: Parameter, a: Parameter, b: Parameter) -> None:
    m[dst] = _looked_up(lane, m[dst], m[a], m[b])


@evex(BINARY, VBMI, Trait.WHOLE, vpermt2b=8)
@evex(BINARY, BW, Trait.WHOLE, vpermt2w=16)
@evex(BINARY, F, Trait.WHOLE, vpermt2d=32, vpermt2ps=32, vpermt2q=64, vpermt2pd=64)
def replace_table(m: Machine, lane: int, dst: Parameter, indices: Parameter, b: Parameter) -> None:
    m[dst] = _looked_up(lane, m[indices], m[dst], m[b])


@evex(f"{BINARY}, i8", F, Trait.WHOLE, valignd=32, valignq=64)
def shift_pair_by_lanes(
    m: Machine, lane: int, dst: Parameter, high: Parameter, low: Parameter, count: Parameter
) -> None:
    both = concat(m[high], m[low])
    for bit in range((dst.width // lane).bit_length() - 1):
        moved = both.high(both.width - (lane << bit)).zext(both.width)
        both = either(m[count].bit(bit), moved, both)
    m[dst] = both.low(dst.width)


@evex(f"{BINARY}, i8", F, Trait.WHOLE | Trait.FROM_256, vshufi32x4=32, vshufi64x2=64)
@evex(f"{BINARY}, i8", F, Trait.WHOLE | Trait.FROM_256, vshuff32x4=32, vshuff64x2=64)
def shuffle_blocks(
    m: Machine, _: int, dst: Parameter, a: Parameter, b: Parameter, control: Parameter
) -> None:
    half = dst.width // 256  # the blocks that each source gives, and the bits that number one
    choices = zip([a] * half + [b] * half, m[control].lanes(half), strict=False)
    m[dst] = join(pick(m[source], 128, index) for source, index in choices)


@evex(BINARY, VBMI, Trait.WHOLE, 8, vpmultishiftqb=64)
@by_lanes
def select_bytes_at_bits(starts: Expr, row: Expr) -> Expr:
    return each_lane(8, lambda start: funnel_right(row, row, start.zext(64)).low(8), starts)


@evex("k, v, v/m", Feature.AVX512BITALG, vpshufbitqmb=8)
def select_bits(m: Machine, lane: int, dst: Parameter, rows: Parameter, places: Parameter) -> None:
    def select(row: Expr, indices: Expr) -> Expr:
        return each_lane(lane, lambda at: (row >> at.low(6).zext(64)).bit(0), indices)

    m[dst] = each_lane(64, select, m[rows], m[places]).zext(dst.width)


def _as_many_as(active: Expr) -> Expr:
    """As many ones, but all at the bottom."""
    return ~(const(-1, 64) << apply(Op.POPCOUNT, active.zext(64)))


@evex("v/m, v", VBMI2, _PACKS, vpcompressb=8, vpcompressw=16)
@evex("v/m, v", F, _PACKS, vpcompressd=32, vpcompressq=64, vcompressps=32, vcompresspd=64)
def compress(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    active = m.write_mask.low(dst.width // lane).zext(64)
    nth_ones = (apply(Op.PDEP, const(1 << n, 64), active) for n in range(dst.width // lane))
    m[dst] = join(pick(m[src], lane, apply(Op.CTZ, each)) for each in nth_ones)
    m.write_mask = _as_many_as(active)


@evex("v, v/m", VBMI2, _PACKS, vpexpandb=8, vpexpandw=16)
@evex("v, v/m", F, _PACKS, vpexpandd=32, vpexpandq=64, vexpandps=32, vexpandpd=64)
def expand(m: Machine, lane: int, dst: Parameter, src: Parameter) -> None:
    active = m.write_mask.low(dst.width // lane)
    earlier = (active.zext(64) & (1 << n) - 1 for n in range(active.width))
    m[dst] = join(pick(m[src], lane, apply(Op.POPCOUNT, each)) for each in earlier)
    if active.op is not Op.CONST:
        m.mask_access(_as_many_as(active).low(active.width))
