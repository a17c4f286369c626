"""Each tactic alone, at a width at which every input can be tried."""

import random
from collections import Counter

import pytest
import z3

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.expr import FALSE, apply, concat, const, ite, var, variables
from stoke.isa.bitvector.operators import Op
from stoke.isa.semantics.vector.nans import negated
from stoke.validate.portfolio import TACTICS
from stoke.validate.symbolic.known_bits import PossibleOnes
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.terms import Normalizer, narrowed
from stoke.validate.tactics.cuts import generalizations
from stoke.validate.tactics.diagrams import never_hold
from stoke.validate.tactics.merging import merged
from support.proofs import answer_to
from support.small_terms import EVERY_OPERATOR, SmallFloat, Space

TERMS = 25
PAIRS, TRIPLES, SINGLES = Space("xy", 4), Space("xyz", 3), Space("x", 10)
LINEAR = (Op.ADD, Op.SUB, Op.MUL, Op.UDIV, Op.SDIV, Op.SREM, Op.EXTRACT, Op.ZEXT, Op.SLT)
WITH_DIAGRAMS = [op for op in EVERY_OPERATOR if op.name not in "MUL UDIV UREM SDIV SREM ZEXT SEXT"]


def anything(rng):
    return PAIRS, PAIRS.term(rng, EVERY_OPERATOR, 4)


def arithmetic(rng):
    return SINGLES, SINGLES.term(rng, LINEAR, 3)


def midpoint(rng):
    (x,), width = SINGLES.variables, SINGLES.width
    high = (x.zext(2 * width) * rng.getrandbits(width)).high(width)
    return SINGLES, Normalizer()(high + (x - high >> 1) >> rng.randrange(width - 1))


def with_a_product(rng):
    return PAIRS, PAIRS.term(rng, (*EVERY_OPERATOR, *[Op.MUL, Op.ZEXT] * 8), 4)


def with_a_count(rng):
    return PAIRS, PAIRS.term(rng, (*EVERY_OPERATOR, *[Op.POPCOUNT, Op.XOR, Op.OR] * 8), 5)


def with_a_shift(rng):
    return PAIRS, PAIRS.term(rng, (*EVERY_OPERATOR, *[Op.SHL, Op.LSHR, Op.ASHR] * 8), 4)


def selections(rng):
    return TRIPLES, TRIPLES.term(rng, [Op.ITE], 12)


def with_decisions(rng):
    return PAIRS, PAIRS.term(rng, (*EVERY_OPERATOR, *[Op.ITE, Op.ITE, Op.SLT] * 12), 8)


def divisibility(rng):
    factor = pow(rng.choice((3, 5, -3, -5, 7)), -1, 1 << SINGLES.width)
    product = SINGLES.variables[0] * factor + rng.choice((0, rng.getrandbits(SINGLES.width)))
    return SINGLES, rng.choice((product, product.with_bits(0, product.bit(0) ^ product.bit(1))))


MAKERS = {
    "diagrams": [selections],
    "orders": [selections],
    "counting": [with_a_count],
    "inverses": [divisibility],
    "limbs": [with_a_product],
    "integers": [anything, arithmetic, midpoint],
    "unknowns": [with_a_product],
    "products": [with_a_product],
    "shifts": [with_a_shift],
    "branches": [selections, with_decisions],
    "bit-vectors": [anything],
}


@pytest.fixture
def small_floats(monkeypatch):
    monkeypatch.setitem(ieee.FRACTION_BITS, SmallFloat.WIDTH, SmallFloat.FRACTION_BITS)
    monkeypatch.setitem(ieee._LEAST_EXPONENT, SmallFloat.WIDTH, SmallFloat.LEAST_EXPONENT)
    monkeypatch.setitem(ieee._FORMATS, SmallFloat.WIDTH, SmallFloat())
    monkeypatch.setattr(ieee, "number_of", SmallFloat().number_of)
    return Space("xy", SmallFloat.WIDTH)


def unmetered(_):
    pass


def claims_about(space, term, rng):
    """Each with the inputs that break it: none, or as few as can be."""
    table = space.table(term)
    counts = Counter(table)
    rarest = min(counts, key=counts.get)
    missing = [value for value in range(1 << space.width) if value not in counts]
    conditions = [term.eq(each) for each in (rarest, rng.choice(table), *missing[:1])]
    conditions += [const(max(table) - less, space.width).ult(term) for less in (0, 1)]
    first, *others = space.variables
    conditions.append(first.ult(term) & term.ne(rng.choice(others or [first])))
    if others:  # one input decides
        conditions.append(first.ult(term) & others[0].ult(term) & others[-1].ult(term))
    for condition in conditions:
        broken = zip(space.inputs, space.table(condition), strict=True)
        yield Obligation(condition, FALSE), [values for values, is_met in broken if is_met]


@pytest.mark.parametrize("name", MAKERS)
def test_a_tactic_proves_true_claims_and_admits_every_counterexample(name):
    rng, tally = random.Random(name), Counter()
    for _ in range(TERMS):
        space, term = rng.choice(MAKERS[name])(rng)
        for claim, counterexamples in claims_about(space, term, rng):
            query = TACTICS[name](claim, unmetered)
            if counterexamples:
                tally["false"] += bool(query) or name == "diagrams"
                assert not query or answer_to(query, rng.choice(counterexamples)) != z3.unsat
            elif query:
                tally["proved"] += answer_to(query) == z3.unsat
    assert tally["proved"] >= 3
    assert tally["false"] >= TERMS // 2


@pytest.mark.parametrize("shift", [0, 3])
def test_repeated_squaring_keeps_the_numbers_of_a_query_short(shift):
    x = power = SINGLES.variables[0]
    for _ in range(30):
        power = (power * power).high(SINGLES.width - shift).zext(SINGLES.width) + 1
    query = TACTICS["integers"](Obligation(power, x), unmetered)
    assert max(map(len, query.body.split())) < 1000


def test_floats_admit_what_the_arithmetic_gives_on_every_input(small_floats):
    """All terms in one query, so that any two that it wrongly took for alike would clash."""
    x, y = small_floats.variables
    two, three = (const(ieee.bits_of(small_floats.width, n), small_floats.width) for n in (2, 3))
    operands = [(x, y), (y, x), (negated(x), y), (x, x), (x, two), (x, three)]
    terms = [apply(op, a, b) for op in (Op.FADD, Op.FMUL, Op.FDIV) for a, b in operands]
    terms += [apply(Op.FMA, *each) for each in [(x, y, x), (x, y, y), (negated(x), y, x)]]
    terms += [apply(op, a) for op in (Op.FSQRT, Op.FFLOOR, Op.FNEAREST) for a in (x, negated(y))]
    together = concat(*terms)
    claim = Obligation(together.eq(var("results", together.width)), FALSE)
    solver = z3.SimpleSolver()
    solver.from_string(TACTICS["floats"](claim, unmetered).body)
    symbols = {each.name: z3.BitVec(each.name, each.width) for each in variables(claim.terms)}
    for values, results in zip(small_floats.inputs, small_floats.table(together), strict=True):
        pins = [symbols[name] == value for name, value in (values | {"results": results}).items()]
        assert solver.check(pins) == z3.sat, values


def test_floats_know_what_needs_no_adder(small_floats):
    x, y = small_floats.variables
    two, half = (const(ieee.bits_of(small_floats.width, n), small_floats.width) for n in (2, 0.5))
    for left, right in [
        (apply(Op.FADD, x, x), apply(Op.FMUL, x, two)),
        (apply(Op.FDIV, x, two), apply(Op.FMUL, x, half)),
        (apply(Op.FMUL, negated(x), y), apply(Op.FMUL, x, negated(y))),
    ]:
        assert small_floats.table(left) == small_floats.table(right)
        assert answer_to(TACTICS["floats"](Obligation(left, right), unmetered)) == z3.unsat


def test_diagrams_know_exactly_which_values_a_term_takes():
    rng = random.Random(0)
    for _ in range(2 * TERMS):
        term = PAIRS.term(rng, WITH_DIAGRAMS, 5)
        taken = {each for each in range(16) if not never_hold((term.eq(each),), unmetered)}
        assert taken == set(PAIRS.table(term))


def test_normal_forms_keep_every_value_and_no_impossible_bit_is_set():
    rng = random.Random(0)
    for _ in range(4 * TERMS):
        term = PAIRS.term(rng, EVERY_OPERATOR, 5).low(rng.choice((1, 2, 4, 4)))
        table = PAIRS.table(term)
        assert PAIRS.table(Normalizer()(term)) == PAIRS.table(*narrowed([term])) == table
        assert not any(value & ~PossibleOnes()(term) for value in table)


def test_merging_trusts_proofs_and_not_samples():
    rng, settled = random.Random(0), 0
    for _ in range(2 * TERMS):
        (x, y), rare = PAIRS.variables, rng.choice([0, 1])
        inner = PAIRS.term(rng, EVERY_OPERATOR, 3)
        twin = (inner | x) + (inner & x) - x
        claim = Obligation(inner * y, ite(x.eq(13) & y.eq(7), twin ^ rare, twin) * y)
        samples = rng.sample(PAIRS.inputs, 8)
        [after] = merged([claim], samples, lambda a, b: PAIRS.table(a) == PAIRS.table(b), unmetered)
        assert PAIRS.table(after.negation[0]) == PAIRS.table(claim.negation[0])
        settled += after.is_trivial
    assert settled >= TERMS / 2


def test_only_an_accumulator_that_cancels_is_taken_for_zero():
    total, x = var("total", 4), var("x", 4)
    counted = ite(x.bit(0), total + 1, total)
    (general,) = generalizations(Obligation(counted, total + (x & 1)))
    assert variables(general.terms) == [x]
    for other in (total ^ x & 1, total + total + (x & 1), (x & 1) - total, x & 1):
        assert not list(generalizations(Obligation(counted, other)))
    assert not list(generalizations(Obligation(ite(total.eq(0), total, total + x), total)))


def test_a_cut_keeps_every_counterexample():
    rng, seen = random.Random(0), 0
    for _ in range(TERMS):
        past = PAIRS.term(rng, EVERY_OPERATOR, 12)
        for value in set(PAIRS.table(past)):
            for general in generalizations(Obligation(ite(past.eq(value), ~past, past), past)):
                seen += 1
                assert answer_to(TACTICS["bit-vectors"](general, unmetered)) == z3.sat
    assert seen >= TERMS
