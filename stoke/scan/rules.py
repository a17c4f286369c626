"""A rewrite for any constants: the condition under which it holds, and its proof.

As in Hydra (Mukherjee and Regehr, 2024), the constants become variables. The condition is made of
relations that hold in the examples: each counterexample adds the most general one that excludes it.
"""

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, islice, permutations, product
from typing import Any

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import TRUE, Expr, const, var
from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.code.instruction import Instruction, bind
from stoke.isa.code.packing import unpacked
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax
from stoke.isa.forms.effect import is_undefined
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import WIDTHS
from stoke.isa.machine.symbolic import execute
from stoke.options import Options
from stoke.report.findings import GeneralRule
from stoke.scan.solving import ProvedRewrite, text_of_code
from stoke.validate.smt.backend import Satisfiability
from stoke.validate.smt.solver import Solver, Stopped
from stoke.validate.verdict import Budget

_MOST_CONSTANTS, _MOST_GUESSES = 8, 8
_MOST_CONDITIONS = 3  # more say little that the example does not
_WORK, _QUERY_WORK = 1_000_000, 200_000
_FIRST_MARK = 101  # stands for a constant until the code is text

_Relations = dict[str, Expr]  # by their texts, the most general first


@dataclass(frozen=True)
class _Constant:
    line: int  # of the target and then the rewrite
    position: int
    width: int  # of the arithmetic that it takes part in
    encoded_width: int
    name: str

    @property
    def variable(self) -> Expr:
        """Sign-extended."""
        return var(self.name, self.encoded_width).sext(64)

    def value_in(self, code: Sequence[Instruction]) -> int:
        operand = code[self.line].operands[self.position]
        assert isinstance(operand, Immediate | Memory)
        number = operand.value if isinstance(operand, Immediate) else operand.displacement
        return signed(number, self.encoded_width)


def rules_for(
    families: Sequence[tuple[Sequence[ProvedRewrite], Any]], options: Options
) -> list[GeneralRule | None]:
    """Each family comes with the conditions that the store has for it."""
    rules: list[GeneralRule | None] = []
    for examples, stored in families:
        try:
            rules.append(_Generalization(examples, options).rule(stored))
        except Stopped:
            rules.append(None)
    return rules


class _Generalization:
    """Of the first example. The others guide it, if they differ from that in constants alone."""

    def __init__(self, examples: Sequence[ProvedRewrite], options: Options) -> None:
        first, self._syntax = examples[0], Syntax(options.syntax or Syntax.INTEL)
        job = first.target.job(options)
        self._contract, self._split = job.contract, len(first.target.code)
        codes = [
            unpacked(each.target.code + each.rewrite).for_cpus_with(job.features).instructions
            for each in examples
        ]
        self._code, self._constants = codes[0], _constants_in(codes[0])
        marked = self._marked(codes[0])
        alike = [
            each
            for each in codes
            if _constants_in(each) == self._constants and self._marked(each) == marked
        ]
        self._examples = [{c.name: c.value_in(each) for c in self._constants} for each in alike]
        self._solver = Solver(Budget(work=_WORK))

    def rule(self, stored: Any) -> GeneralRule | None:
        free = [each for each in self._constants if each.line < self._split]
        failure = self._failure() if free and len(self._constants) <= _MOST_CONSTANTS else None
        if failure is None:
            return None
        first = self._examples[0]
        pins = {each.name: _pin(each, first[each.name]) for each in self._constants}
        relations = self._true(_relations(free)) | dict(pins[each.name] for each in free)
        options = (
            self._true(_formulas(each, free)).items() or [pins[each.name]]
            for each in self._constants[len(free) :]
        )
        # Few examples fit several formulas by chance, so one that needs no condition goes first.
        guesses = [dict(each) for each in islice(product(*options), _MOST_GUESSES)]
        exact = (each for each in guesses if self._counterexample(failure, each) is None)
        formulas = next(exact, guesses[0]) if len(guesses) > 1 else guesses[0]
        chosen = {
            text: each
            for text, each in relations.items()
            if isinstance(stored, list) and text in stored
        }
        known = len(chosen)
        while (model := self._counterexample(failure, formulas | chosen)) is not None:
            holds = evaluator(list(relations.values()))(dict.fromkeys(first, 0) | model)
            text = next(
                (text for text, is_so in zip(relations, holds, strict=True) if not is_so), None
            )
            if text is None:
                return None
            chosen[text] = relations[text]
        for text in list(chosen)[known:-1]:
            rest = {other: each for other, each in chosen.items() if other != text}
            chosen = rest if self._counterexample(failure, formulas | rest) is None else chosen
        conditions = formulas | chosen
        is_another = reduce(operator.or_, (~pins[each.name][1] for each in free))
        if len(chosen) > _MOST_CONDITIONS or self._counterexample(is_another, conditions) is None:
            return None
        return GeneralRule(*self._texts(), conditions=(*chosen, *formulas))

    def _true(self, relations: Iterator[tuple[str, Expr]]) -> _Relations:
        """Those that hold in the first example, by the number of others in which they do."""
        texts, conditions = zip(*relations, strict=True)
        rows = list(zip(*map(evaluator(conditions), self._examples), strict=True))
        order = sorted((n for n, row in enumerate(rows) if row[0]), key=lambda n: -sum(rows[n]))
        return {texts[n]: conditions[n] for n in order}

    def _counterexample(self, failure: Expr, conditions: _Relations) -> dict[str, int] | None:
        """Raises `Stopped` if the solver cannot tell."""
        answer = self._solver.satisfy([failure, *conditions.values()], _QUERY_WORK, "rule")
        if answer.status is Satisfiability.UNKNOWN:
            raise Stopped
        return None if answer.status is Satisfiability.UNSAT else dict(answer.model)

    def _failure(self) -> Expr | None:
        """When the two sides differ. None unless they make the same accesses in the same order."""
        lines = range(len(self._code))
        if any(each.is_evex and each.memory for each in self._code):  # which may be masked
            return None
        (old, old_faults), (new, new_faults) = map(
            self._observed, (lines[: self._split], lines[self._split :])
        )
        if [(kind, each.width) for kind, each in old] != [(kind, each.width) for kind, each in new]:
            return None
        same = reduce(
            operator.and_, (a.eq(b) for (_, a), (_, b) in zip(old, new, strict=True)), TRUE
        )
        premises = (each.condition for each in self._contract.assumptions)
        return reduce(operator.and_, premises, ~old_faults & (new_faults | ~same))

    def _observed(self, lines: range) -> tuple[list[tuple[str, Expr]], Expr]:
        """The accesses and then the live results; and the condition for a fault."""
        values: dict[str, Expr] = {}
        seen: list[tuple[str, Expr]] = []
        faults, line = ~TRUE, 0

        def read(variable: Expr) -> Expr:
            if is_undefined(variable):
                return var(f"{variable.name}.{line}", variable.width)
            return values.get(variable.name, variable)

        def load(address: Expr, size: int) -> Expr:
            seen.append((f"load {size}", address))
            return var(f"loaded.{len(seen)}", 8 * size)

        for line in lines:
            constants = {
                each.position: each.variable for each in self._constants if each.line == line
            }
            effect = execute(bind(self._code[line], constants), read, load)
            values |= {str(each.target): each.value for each in effect.writes}
            seen += (
                [("store", effect.store.address), ("value", effect.store.value)]
                if effect.store
                else []
            )
            faults |= effect.faults
        for at, bits in self._contract.live_out.items():
            seen.append((at, read(var(at, WIDTHS[at])) & bits))
        return seen, faults

    def _marked(self, code: Sequence[Instruction]) -> list[Instruction]:
        marked = list(code)
        for mark, each in enumerate(self._constants, _FIRST_MARK):
            operands = list(marked[each.line].operands)
            old = operands[each.position]
            operands[each.position] = (
                replace(old, displacement=mark) if isinstance(old, Memory) else Immediate(mark)
            )
            marked[each.line] = replace(marked[each.line], operands=tuple(operands))
        return marked

    def _texts(self) -> tuple[str, str]:
        names = {str(mark): each.name for mark, each in enumerate(self._constants, _FIRST_MARK)}
        code = self._marked(self._code)
        target, rewrite = (
            re.sub(
                r"\b\d+\b",
                lambda n: names.get(n[0], n[0]),
                text_of_code(Program(tuple(side)), self._syntax),
            )
            for side in (code[: self._split], code[self._split :])
        )
        return target, rewrite


def _constants_in(code: Sequence[Instruction]) -> list[_Constant]:
    found: list[_Constant] = []
    for line, instruction in enumerate(code):
        kinds = instruction.form.kinds
        for position, (kind, operand) in enumerate(zip(kinds, instruction.operands, strict=True)):
            name = f"C{len(found) + 1}"
            if isinstance(operand, Immediate) and not (kind.only or instruction.form.is_vector):
                found.append(_Constant(line, position, kind.width, kind.encoded_width, name))
            elif isinstance(operand, Memory) and operand.displacement:
                is_narrow = any(each.width < 64 for each in operand.registers)
                if not (is_narrow or operand.symbol):
                    found.append(
                        _Constant(line, position, 64 if operand.width else kinds[0].width, 32, name)
                    )
    return found


def _pin(constant: _Constant, value: int) -> tuple[str, Expr]:
    text = str(value) if abs(value) < 256 else hex(value & mask(constant.width))
    return f"{constant.name} == {text}", constant.variable.eq(value & mask(64))


def _relations(constants: Sequence[_Constant]) -> Iterator[tuple[str, Expr]]:
    """The weakest first."""
    named = [(each.name, each.variable) for each in constants]
    yield from ((f"{a} != 0", x.ne(0)) for a, x in named)
    yield from ((f"{a} >= 0", ~x.sign) for a, x in named)
    yield from ((f"{a} < 0", x.sign) for a, x in named)
    for (a, x), (b, y) in permutations(named, 2):
        yield f"{a} <= {b}", ~y.slt(x)
        yield f"{a} & {b} == {a}", (x & y).eq(x)
    for limit in (1 << 32, 1 << 31, 1 << 16, 1 << 15, 256, 128, 64, 32, 16, 8, 4):
        yield from (
            (f"0 <= {a} < {limit if limit < 999 else hex(limit)}", x.ult(limit)) for a, x in named
        )
    for (a, x), (b, y) in combinations(named, 2):
        yield f"{a} & {b} == 0", (x & y).eq(0)
        yield f"{a} == {b}", x.eq(y)
        yield from ((f"{a} + {b} == {n}", (x + y).eq(n)) for n in (0, 32, 64))
    for (a, x), (b, y) in permutations(named, 2):
        yield f"{a} == (1 << {b}) - 1", x.eq((const(1, 64) << y) - 1)
        yield f"{a} == 1 << {b}", x.eq(const(1, 64) << y)
    for a, x in named:
        yield f"{a} is a power of 2", (x & x - 1).eq(0) & x.ne(0)
        yield f"{a} + 1 is a power of 2", (x & x + 1).eq(0)
        yield f"-{a} is a power of 2", (-x & ~x).eq(0) & x.ne(0)


def _formulas(result: _Constant, constants: Sequence[_Constant]) -> Iterator[tuple[str, Expr]]:
    """For a constant of the rewrite, the simplest first."""
    named = [(each.name, each.variable) for each in constants]
    terms = list(named)
    for a, x in named:
        terms += [(f"-{a}", -x), (f"~{a}", ~x), (f"{a} + 1", x + 1), (f"{a} - 1", x - 1)]
        terms += [(f"1 << {a}", const(1, 64) << x), (f"(1 << {a}) - 1", (const(1, 64) << x) - 1)]
        terms += [(f"{n} * {a}", x * n) for n in (2, 4, 8)]
    for (a, x), (b, y) in permutations(named, 2):
        terms += [(f"{a} + {b}", x + y), (f"{a} - {b}", x - y), (f"{a} & {b}", x & y)]
        terms += [(f"{a} | {b}", x | y), (f"{a} ^ {b}", x ^ y), (f"{a} * {b}", x * y)]
        terms += [(f"{a} << {b}", x << y), (f"{a} >> {b}", x.ashr(y))]
    own = result.variable.low(result.width)
    return ((f"{result.name} == {text}", own.eq(term.low(result.width))) for text, term in terms)
