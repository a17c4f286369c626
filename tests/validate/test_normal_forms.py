"""The normal forms of `words`, held to plain evaluation at widths of a few bits."""

import random
from itertools import combinations
from math import prod

import pytest

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import FALSE, apply, concat, const, ite, var, walk
from stoke.isa.bitvector.operators import OPERATIONS, Op, mask
from stoke.isa.semantics.arithmetic import _sum_and_carry
from stoke.validate.algebra import normal_forms
from stoke.validate.algebra.carries import CarryRing
from stoke.validate.algebra.normal_forms import NormalForms
from stoke.validate.algebra.thresholds import Thresholds
from stoke.validate.concrete.arrays import ArrayEvaluator, limbs_of, number_at
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.terms import Normalizer, narrowed
from stoke.validate.tactics.words import WordProver
from support.small_terms import EVERY_OPERATOR, Space

ROUNDS = 12


def unmetered(_):
    pass


def machine_words(rng, inputs, count):
    """As compilers and people combine them: carry chains, double products, masks, rotations."""
    width, words, bits = inputs[0].width, list(inputs), [FALSE]
    for _ in range(count):
        a, b, c = (rng.choice(words[-rng.choice((3, 50)) :]) for _ in range(3))
        if rng.random() < 0.25:
            b = const(rng.choice((0, 1, -1, -2, rng.getrandbits(width))), width)
        bit, shift = rng.choice(bits[-rng.choice((1, 4)) :]), rng.randrange(1, width)
        carry = bit.zext(width)
        match rng.randrange(14):
            case 0 | 1 | 2:
                total, carry_out = _sum_and_carry(a, b, bit)
                new = [total, carry_out]
            case 3 | 4:
                new = [a - b - carry, a.ult(b) | (a - b).ult(carry)]
            case 5:
                extend = rng.choice((type(a).zext, type(a).zext, type(a).sext))
                new = (extend(a, 2 * width) * extend(rng.choice((a, b)), 2 * width)).lanes(width)
            case 6:
                new = [carry, -carry, a.sign.sext(width), a.bit(shift - 1)]
            case 7:
                new = [a << shift | rng.choice((a, c)) >> width - shift, a >> shift, a << shift]
            case 8:
                new = [a & b, a | c, ~a & c, a + a | c, a << shift | c]
            case 9:
                new = [a ^ b, a ^ c ^ b, (a & b) + (~a & c)]
            case 10:
                new = [
                    ite(bit, a, b),
                    a & -carry | c & ~-carry,
                    ite(bit, a + b, a),
                    a + (b & -carry),
                ]
                new += [ite(bit, (a + b) >> shift, a >> shift), a + (b & -carry) >> shift]
            case 11:
                new = [a.eq(b), a.slt(b), bit ^ rng.choice(bits), bit & rng.choice(bits)]
            case 12:
                new = [concat(a.low(shift), c.high(width - shift)), a.ashr(shift)]
            case _:
                new = [a * b, a + carry, a + c - b]
        for each in rng.sample(new, len(new)):
            (bits if each.width == 1 else words).append(each)
    return narrowed(list(map(Normalizer(), words + bits)))


class Valuation:
    """The value of each atom and form on one input."""

    def __init__(self, forms, values):
        self.words, self.values, self.atoms = forms._words, values, {}
        made = forms.ring._made.items()
        self.keys = {m[0]: key[0] for key, x in made if len(key) == 3 for m in x.terms if m}

    def of_sum(self, value):
        return sum(factor * prod(map(self.of_atom, each)) for each, factor in value.terms.items())

    def of_atom(self, atom):
        if atom not in self.atoms:
            self.atoms[atom] = self._atom(atom)
            assert 0 <= self.atoms[atom] <= atom.high
        return self.atoms[atom]

    def of_form(self, form):
        total = 0
        for term, bits in form.items():
            for number, shift in term:
                word = self.words.meanings[number]
                value = self.of_sum(word.value) & mask(word.width)
                bits &= -value if shift is None else value << 99 >> 99 + shift
            total ^= bits
        return total

    def _atom(self, atom):
        if atom.dividend:
            return self.of_sum(atom.dividend) // atom.divisor
        if atom in self.words.forms:
            return self.of_form(self.words.forms[atom])
        if isinstance(key := self.keys[atom], frozenset):
            return self.of_form({key: atom.high})
        return self.values[key[0].name] >> key[1] & mask(atom.high.bit_length())


@pytest.mark.parametrize(("width", "longest"), [(2, 256), (3, 256), (4, 3), (9, 256), (64, 256)])
def test_every_form_has_the_value_of_its_term_and_keeps_its_bounds(width, longest, monkeypatch):
    monkeypatch.setattr(normal_forms, "_LONGEST_SUM", longest)
    monkeypatch.setattr(normal_forms, "_LONGEST_FORM", min(longest, normal_forms._LONGEST_FORM))
    rng, inputs = random.Random(width), [var(name, width) for name in "xyz"]
    for _ in range(ROUNDS):
        limits = {each: rng.randint(1, mask(width)) for each in inputs if rng.random() < 0.3}
        nodes = list(walk(machine_words(rng, inputs, 20)))
        forms = NormalForms(nodes, limits, CarryRing(unmetered))
        sums = [(forms.congruent(node), forms.unsigned(node), forms._form(node)) for node in nodes]
        spelled = [forms._words.spelled_out(form) for _, _, form in sums]
        evaluate = evaluator(nodes)
        for _ in range(12):
            tops = {each.name: limits.get(each, mask(width)) for each in inputs}
            values = {
                x: rng.choice((0, 1, top, top, rng.randint(0, top))) for x, top in tops.items()
            }
            meaning = Valuation(forms, values)
            for node, value, (congruent, exact, form), long in zip(
                nodes, evaluate(values), sums, spelled, strict=True
            ):
                assert meaning.of_sum(congruent) & mask(node.width) == value
                assert meaning.of_sum(exact) == meaning.of_form(form) == value
                assert long is None or meaning.of_sum(long) == value
                for each in filter(None, (congruent, exact, long)):
                    assert each.low <= meaning.of_sum(each) <= each.high


@pytest.mark.parametrize("longest", [2, 256])
def test_terms_are_proved_equal_only_if_they_are(longest, monkeypatch):
    monkeypatch.setattr(normal_forms, "_LONGEST_SUM", longest)
    monkeypatch.setattr(normal_forms, "_LONGEST_FORM", longest)
    rng, space, proved = random.Random(longest), Space("xy", 3), 0
    for _ in range(ROUNDS):
        terms = machine_words(rng, space.variables, 10)
        terms += [space.term(rng, EVERY_OPERATOR, 3) for _ in range(4)]
        prover, tables = WordProver(terms, [], unmetered), {x: space.table(x) for x in terms}
        for one, other in combinations(tables, 2):
            if one.width == other.width and prover.are_equal(one, other):
                assert tables[one] == tables[other]
                proved += 1
    assert proved >= ROUNDS


def test_a_difference_on_one_input_survives_the_merging():
    x, y = (var(name, 16) for name in "xy")
    rare = Obligation(x * y + (x ^ y), y * x + (x | y) - (x & y) + (x.eq(7) & y.eq(9)).zext(16))
    [after] = WordProver(rare.terms, [], unmetered).simplified([rare])
    assert after.is_broken_by({"x": 7, "y": 9})
    assert not after.is_broken_by({"x": 7, "y": 8})


def test_thresholds_prove_exactly_the_minima_and_maxima_that_are_equal():
    rng, space, proved = random.Random(0), Space("xyz", 2), 0
    for order in (Op.ULT, Op.SLT) * 4:
        lattice, others = list(space.variables), []
        for _ in range(20):
            a, b, c, d = (rng.choice(lattice) for _ in range(4))
            lattice.append(ite(apply(order, a, b), *rng.sample((a, b), 2)))
            others.append(ite(apply(rng.choice((Op.ULT, Op.SLT)), a, b), c, rng.choice((a, d))))
        thresholds = Thresholds(unmetered)
        tables = {each: space.table(each) for each in lattice + others if each.op is Op.ITE}
        for one, other in combinations(tables, 2):
            is_proved = thresholds.are_equal(one, other)
            proved += is_proved
            if is_proved or {one, other} <= set(lattice):
                assert is_proved == (tables[one] == tables[other])
    assert proved >= ROUNDS


@pytest.mark.parametrize("width", [1, 7, 32, 64, 100, 128, 256])
def test_arrays_agree_with_plain_evaluation(width):
    rng, (x, y) = random.Random(width), (var(name, width) for name in "xy")
    unary = (Op.NOT, Op.POPCOUNT, Op.CLZ, Op.CTZ)
    operators = [op for op in EVERY_OPERATOR if op in OPERATIONS]
    terms = [apply(op, x) if op in unary else apply(op, x, y) for op in operators]
    terms += [x.sext(width + 70), x.zext(300), concat(x, y, x), ite(x.sign, y, 1), x + 1]
    terms += [concat(x, y).bits(rng.randrange(width), width), x.sext(2 * width) * y.zext(2 * width)]
    numbers = [0, 1, width - 1, width & mask(width), mask(width), 1 << width - 1]
    columns = {each: rng.choices([*numbers, rng.getrandbits(width)], k=50) for each in (x, y)}
    found = ArrayEvaluator(terms)({each: limbs_of(columns[each], width) for each in columns})
    for index, pair in enumerate(zip(*columns.values(), strict=True)):
        expected = evaluator(terms)(dict(zip("xy", pair, strict=True)))
        assert [number_at(each, index) for each in found] == expected
