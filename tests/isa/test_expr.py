import random

import pytest

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import apply, concat, const, ite, substitution, var, variables, walk
from stoke.isa.bitvector.operators import ARITHMETIC, COMPARISONS, Op, mask, signed
from stoke.isa.machine.values import Values

UNARY = (Op.NOT, Op.POPCOUNT, Op.CLZ, Op.CTZ)
X, Y = var("x", 16), var("y", 16)


def random_terms(rng, inputs):
    """Expressions, each beside its value as worked out step by step with no simplifier."""
    values = Values(rng)
    pool = [(X, inputs["x"]), (Y, inputs["y"])]

    def operand(width):
        alike = [each for each in pool if each[0].width == width]
        number = rng.choice((0, 1, mask(width), width & mask(width), values.telling(width)))
        return rng.choice(alike[-4:]) if rng.random() < 0.6 else (const(number, width), number)

    for _ in range(30):
        a, x = rng.choice(pool[-6:])
        b, y = operand(a.width)
        op = rng.choice([each for each in ARITHMETIC if each is not Op.GFINV])  # that takes bytes
        args, numbers = ((a,), (x,)) if op in UNARY else ((a, b), (x, y))
        size = rng.choice([size for size in (1, 4, 8, 16, 32) if size <= a.width])
        low = rng.choice((0, a.width - size, rng.randint(0, a.width - size)))
        wider = rng.choice([size for size in (8, 16, 32, 64) if size >= a.width])
        choices = [(apply(op, *args), ARITHMETIC[op](a.width, *numbers))] * 3 + [
            (a + b, x + y),
            (a.bits(low, size), x >> low),
            (a.zext(wider), x),
            (a.sext(wider), signed(x, a.width)),
            (ite(a.ne(b), a, b + 1), x if x != y else y + 1),
            (a.with_bits(low, b.low(size)), x & ~(mask(size) << low) | (y & mask(size)) << low),
        ]
        if a.width in (4, 8, 16, 32):
            choices += [(concat(a, b), x << a.width | y), (concat(b, a), y << a.width | x)]
        term, value = rng.choice(choices)
        pool.append((term, value & mask(term.width)))
    return pool


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_and_substituting_preserve_values(seed):
    rng = random.Random(seed)
    for _ in range(60):
        inputs = {name: Values(rng).telling(16) for name in "xy"}
        terms, values = zip(*random_terms(rng, inputs), strict=True)
        assert evaluator(terms)(inputs) == list(values)
        fill = substitution({each: const(inputs[each.name], 16) for each in (X, Y)})
        assert all(fill(t) is const(v, t.width) for t, v in zip(terms, values, strict=True))


@pytest.mark.parametrize(
    ("op", "a", "b", "result"),
    [
        (Op.UDIV, 5, 0, 255),
        (Op.UREM, 5, 0, 5),
        (Op.SDIV, -7, 2, -3),
        (Op.SDIV, -7, 0, 1),
        (Op.SREM, -7, 2, -1),
        (Op.SHL, 1, 8, 0),
        (Op.ASHR, -2, 200, -1),
        (Op.SLT, -1, 0, 1),
        (Op.PDEP, 0b101, 0b11100, 0b10100),
        (Op.PEXT, 0b10100, 0b11100, 0b101),
    ],
)
def test_operators_are_total(op, a, b, result):
    assert apply(op, const(a, 8), const(b, 8)) is const(result, 1 if op in COMPARISONS else 8)


def test_expressions_that_are_built_alike_are_one_object():
    assert X + Y is Y + X
    assert (X + 5) - 8 is X + -3
    assert concat(*reversed(X.lanes(4))) is X
    assert X.zext(64).low(16) is X


def test_a_deep_expression_needs_no_recursion_to_walk():
    term = X
    for _ in range(2000):
        term = term * Y
    assert set(variables([term])) == {X, Y}
    assert len(list(walk([term]))) == 2002


@pytest.mark.parametrize(
    "misuse", [lambda: X + Y.low(8), lambda: X.bits(9, 8), lambda: X.zext(8), lambda: bool(X.eq(Y))]
)
def test_misuse_is_an_error(misuse):
    with pytest.raises(TypeError):
        misuse()
