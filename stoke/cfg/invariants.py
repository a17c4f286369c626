"""What the general registers are known to hold: a constant, or a number of few bits.

It is a forward analysis to its fixed point, so what it finds at a loop's header holds in every
round. A call, and any instruction that is not modelled, ends all knowledge.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from stoke.cfg.graph import Cfg
from stoke.cfg.steps import Step
from stoke.isa.bitvector.expr import Expr, substitution, var
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.registers import GENERAL
from stoke.validate.symbolic.known_bits import PossibleOnes

Known = Mapping[str, Expr]  # a constant, or the register's low bits with zeros above

_WIDTHS = (1, 8, 16, 32)


def known_before(cfg: Cfg) -> dict[int, Known]:
    """For each step that can run."""
    known: dict[int, Known] = {index: {} for index in (0, *cfg.entries)}
    known |= {index: {} for index in cfg.reachable - cfg.flow.reachable(known)}
    pending = set(known)
    while pending:
        pending.remove(index := min(pending))
        after = known_after(cfg.steps[index], known[index])
        for successor in cfg.flow.successors[index]:
            merged = common([known.get(successor, after), after])
            if merged != known.get(successor):
                known[successor] = merged
                pending.add(successor)
    return known


def known_after(step: Step, before: Known) -> Known:
    if not (instruction := step.instruction) or step.is_pinned:
        return {}
    kept = {name: value for name, value in before.items() if name not in instruction.writes}
    inputs = tuple((name, before[name]) for name in sorted(instruction.reads) if name in before)
    return kept | _results(instruction, inputs)


def common(sides: Iterable[Known]) -> Known:
    """What holds on all of these ways to a step."""
    first, *others = sides
    names = set(first).intersection(*others)
    values = {name: _summary(name, {each[name] for each in (first, *others)}) for name in names}
    return {name: value for name, value in values.items() if value is not None}


@lru_cache(maxsize=1 << 12)
def significant_bits(value: Expr) -> int:
    return PossibleOnes()(value).bit_length()


@lru_cache(maxsize=1 << 12)
def _results(instruction: Instruction, inputs: tuple[tuple[str, Expr], ...]) -> dict[str, Expr]:
    bound = substitution({var(name, 64): value for name, value in inputs})
    writes = (each for each in instruction.effect.writes if each.target in GENERAL)
    results = {str(w.target): _summary(str(w.target), {bound(w.value)}) for w in writes}
    return {name: value for name, value in results.items() if value is not None}


def _summary(name: str, values: set[Expr]) -> Expr | None:
    if len(values) == 1 and (value := next(iter(values))).op is Op.CONST:
        return value
    bits = max(map(significant_bits, values))
    width = next((each for each in _WIDTHS if bits <= each), None)
    return var(name, 64).low(width).zext(64) if width else None
