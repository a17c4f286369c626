"""Float arithmetic on whole numbers, as in conversions from unsigned types."""

import random

import pytest
import z3

import stoke
from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import FALSE, apply, concat, const, var
from stoke.isa.bitvector.operators import Op, signed
from stoke.isa.machine.values import Values
from stoke.isa.semantics.vector.nans import unless_nan
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.tactics.conversions import encode, nearest_float
from stoke.validate.verdict import unmetered
from support.commands import needs_gcc
from support.proofs import answer_to

X = var("x", 64)
TO_FLOAT = {32: Op.ITOF32, 64: Op.ITOF64}


@pytest.mark.parametrize("width", TO_FLOAT)
def test_a_whole_number_is_rounded_as_ieee_754_has_it(width):
    values, evaluate = Values(random.Random(width)), evaluator([nearest_float(X, width)])
    ties = [(2 << ieee.FRACTION_BITS[width] | low) << up for low in range(8) for up in (0, 1, 7)]
    for number in [*ties, *(values.telling(64) for _ in range(2000))]:
        assert evaluate({"x": number}) == [ieee.rounded(width, signed(number, 64))]


def random_term(rng, width, depth):
    fraction_bits, piece = (
        ieee.FRACTION_BITS[width],
        X.bits(rng.randrange(32), rng.choice((8, 16, 23))),
    )
    number = rng.choice((1, -1, 1, 3, 0.5)) * 2.0 ** rng.choice((0, 16, 16, fraction_bits, 40))
    constant = const(ieee.bits_of(width, number), width)
    if depth:
        a, b = (random_term(rng, width, rng.randrange(depth)) for _ in range(2))
        op, *args = rng.choice(
            ((Op.FADD, a, b), (Op.FADD, a, a), (Op.FMUL, a, constant), (Op.FMA, a, constant, b))
        )
        return unless_nan(apply(op, *args), *args)
    source = rng.choice((X, piece.zext(64), piece.zext(64)))
    spelled = concat(constant.high(width - piece.width), piece)
    return rng.choice(
        (constant, apply(TO_FLOAT[width], source), spelled, constant | piece.zext(width))
    )


def test_it_admits_just_what_the_arithmetic_gives():
    rng, taken = random.Random(0), 0
    for _ in range(400):
        term = random_term(rng, rng.choice((32, 64)), 2)
        result = var("result", term.width)
        if query := encode(Obligation(term.eq(result), FALSE), unmetered):
            taken, x = taken + 1, Values(rng).telling(64)
            (value,) = evaluator([term])({"x": x})
            assert answer_to(query, {"x": x, "result": value}) == z3.sat
            assert answer_to(query, {"x": x, "result": value ^ 1}) == z3.unsat
    assert taken > 60


@needs_gcc
@pytest.mark.parametrize(
    ("subtrahend", "status"), [(0x53000080, "proved"), (0x53000081, "differs")]
)
def test_two_ways_from_unsigned_to_float(tmp_path, subtrahend, status):
    (tmp_path / "f.c").write_text("float f(unsigned x) { return x; }")
    (tmp_path / "f.s").write_text(
        f"""
        movzx eax, di; or eax, 0x4b000000; movd xmm1, eax
        shr edi, 16; or edi, 0x53000000; movd xmm0, edi
        mov eax, {subtrahend}; movd xmm2, eax; subss xmm0, xmm2; addss xmm0, xmm1; ret
    """.replace("; ", "\n")
    )
    report = stoke.verify(
        tmp_path / "f.c", tmp_path / "f.s", stoke.Options(cc="gcc", measure=False)
    )
    assert report.status == status
    assert not report.proved or "conversions" in report.proof.step
