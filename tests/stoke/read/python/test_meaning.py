"""What a function is lowered to, against NumPy itself. `STOKE_FUZZ_ROUNDS` tries more."""

import itertools
import os
import random
import warnings

import numpy as np
import pytest

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.code.signature import Signature
from stoke.isa.errors import UnsupportedError
from stoke.read.python.kernel import Kernel
from stoke.read.python.script import PythonFile
from stoke.read.python.source import KernelSource
from stoke.read.source import ReadOptions

ROUNDS = int(os.environ.get("STOKE_FUZZ_ROUNDS", "1"))
TYPES = {f"{s[0]}{w}": np.dtype(f"{s}{w}") for s in ("uint", "int") for w in (8, 16, 32, 64)}
BINARY = ["+", "-", "*", "//", "%", "<<", ">>", "&", "|", "^", "<", "<=", "==", "!=", ">", ">="]
CALLS = ["min", "max", "np.minimum", "np.maximum", "np.add", "np.logical_xor", "np.right_shift"]
UNARY = ["-", "~", "+", "not ", "abs", "int", "bool", "np.bitwise_count", "np.sign", "np.square"]
UNARY += ["np.bool_", *(f"np.{dtype}" for dtype in TYPES.values())]


def lowered(text, signature):
    definition = PythonFile(f"import numpy as np\n{text}", "t.py").lookup("f")
    return Kernel.lower(definition, Signature.parse(signature), definition)


def in_numpy(text):
    """The function as plain Python runs it, with nothing of ours in between."""
    names = {"np": np}
    with warnings.catch_warnings(action="ignore"):
        exec(text, names)
    return names["f"]


def edges(dtype):
    info = np.iinfo(dtype)
    values = (0, 1, 2, 7, -1, -2, -7, info.bits - 1, info.bits, 100, info.min, info.max)
    return [dtype.type(each) for each in set(values) if info.min <= each <= info.max]


def assert_agrees(text, kernel, cases):
    function, evaluate = in_numpy(text), evaluator([kernel.result])
    for case in cases:
        with np.errstate(all="ignore"):
            expected = int(function(*case)) % 2**kernel.result.width
        found = evaluate({v.name: int(each) for v, each in zip(kernel.inputs, case, strict=True)})
        assert found == [expected], f"{kernel.signature} {case}\n{text}"


@pytest.mark.parametrize("operator", BINARY)
def test_an_operator_on_every_pair_of_types(operator):
    # The complement shows the type of a result: its width, and whether it is signed.
    text = f"def f(a, b): return ~(a {operator} b)"
    for first, second in itertools.product(TYPES, repeat=2):
        is_float = np.result_type(TYPES[first], TYPES[second]).kind == "f"
        if is_float and operator not in BINARY[10:]:
            with pytest.raises(UnsupportedError, match=r"t\.py:2: .*cast"):
                lowered(text, f"i64({first},{second})")
            continue
        cases = itertools.product(edges(TYPES[first]), edges(TYPES[second]))
        assert_agrees(text, lowered(text, f"i64({first},{second})"), cases)


@pytest.mark.parametrize(
    "expression",
    [
        *(f"{each}(a)" for each in UNARY),
        *("a ** 3", "2 ** (a & 127)", "3 ** (a & 15)", "1 << a", "100 // a", "a // 4", "a % 4"),
        *("divmod(a, 7)[1]", "a < 300", "a > -1", "a == 2**70", "np.clip(a, -5, 300)"),
        *("a.byteswap()", "a.bit_count()", "int(a).bit_length()", "a.astype(np.int16)"),
        *("a.item() + 1", "a.dtype.type(1) - a", "a in (1, 7)", "0 < a <= 7", "a and 5 or -1"),
        *("(a > 1) + (a > 2)", "(a > 1) + 1", "(a > 1) << (a > 2)", "(not a) + (not a)"),
        *("np.where(a, 1, 2) << 40", "np.where(a > 1, a, -1)", "min(a, 100) * 100"),
        *("(5, 6, 7)[a % 3]", "(5, 6, 7)[int(a & 3) - 3]", "sum(a >> n & 1 for n in range(8))"),
        *("int(a) * int(a) >> 64", "int(a) // 10", "-int(a & 99) % 7", "any([a == 1, a == 7])"),
    ],
)
def test_an_expression_on_every_type(expression):
    text = f"def f(a): return ~({expression}) if a != 2 else {expression}"
    for name, dtype in TYPES.items():
        assert_agrees(text, lowered(text, f"i64({name})"), zip(edges(dtype)))


class Writer:
    """Writes random functions. Many mix types in ways that NumPy refuses, and so must we."""

    def __init__(self, rng):
        self.rng = rng

    def function(self):
        body = ["t = 0", *self.block(2, is_in_loop=False), f"return {self.expression(3)}"]
        return "\n    ".join(["def f(a, b, c):", *body])

    def block(self, depth, is_in_loop):
        count = self.rng.randint(1, 2)
        return [line for _ in range(count) for line in self.statement(depth, is_in_loop)]

    def statement(self, depth, is_in_loop):
        pick, part = self.rng.choice, self.expression

        def inner(is_in_loop=is_in_loop):
            return [f"    {line}" for line in self.block(depth - 1, is_in_loop)]

        leave = pick([f"return {part(1)}", *["break", "continue"] * is_in_loop])
        simple = [
            lambda: [f"{pick('abt')} = {part(2)}"],
            lambda: [f"{pick('abt')} {pick(BINARY[:10])}= {part(1)}"],
            lambda: [f"a, t = {part(1)}, {part(1)}"],
            lambda: [f"if {part(1)}: {leave}"],
        ]
        compound = [
            lambda: [f"if {part(2)}:", *inner()],
            lambda: [f"if {part(1)}:", *inner(), "else:", *inner()],
            lambda: ["for c in range(3):", *inner(True)],
            lambda: ["for _ in (1, 2):", *inner(True), "else:", *inner()],
        ]
        return pick(simple + compound * bool(depth))()

    def expression(self, depth):
        pick = self.rng.choice
        if not depth or self.rng.random() < 0.15:
            return pick(
                [*"aaaabbbcctt", "1", "3", "100", "True", pick(["0", "-1", "200", "2**31"])]
            )
        x, y, z = (self.expression(depth - 1) for _ in range(3))
        return pick(
            [
                *[f"({x} {pick(BINARY)} {y})"] * 6,
                *[f"({pick(UNARY)}({x}))"] * 2,
                f"{pick(CALLS)}({x}, {y})",
                f"({x} {pick(['and', 'or'])} {y})",
                pick([f"({x} if {y} else {z})", f"np.where({x}, {y}, {z})", f"({x} < {y} <= {z})"]),
            ]
        )


@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_random_functions(seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(40):
        text, palette = Writer(rng).function(), rng.sample(list(TYPES), rng.choice((1, 1, 2)))
        names = rng.choices(palette, k=3)
        try:
            kernel = lowered(text, f"{rng.choice(['i64', *TYPES])}({','.join(names)})")
        except UnsupportedError as error:
            assert str(error).startswith("t.py:")
            continue
        accepted += 1
        values = [edges(TYPES[name]) for name in names]
        assert_agrees(text, kernel, (tuple(map(rng.choice, values)) for _ in range(100)))
        if accepted % 4 == 0:  # reading it checks LLVM's code against Python
            options = ReadOptions(march=rng.choice([None, "x86-64-v3"]))
            assert KernelSource(kernel, "t.py", options).target().program.is_function
    assert accepted >= 10
