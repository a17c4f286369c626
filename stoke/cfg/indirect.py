"""What decides where an indirect jump or call goes, and how far into its table that may be."""

import math
from typing import NamedTuple

from capstone import x86

from stoke.cfg.graph import Cfg
from stoke.cfg.steps import Flow, Step
from stoke.isa.bitvector.expr import Expr, variables
from stoke.isa.forms.operands import Immediate, Memory, value_of
from stoke.isa.forms.registers import FLAGS, REGISTERS

_FARTHEST_BOUND = 24  # steps before the jump
_KEEPS_INDEX = ("mov", "add", "cdqe")  # it copies the index, loads its entry, or adds the table


class _Trail(NamedTuple):
    """A way back from a jump. Before step `at`, its index is in one of `sources`.

    If it `is_tested`, the jump is reached only where the flags say "below" or "equal".
    """

    at: int
    sources: frozenset[str]
    is_tested: bool = False


def highest_index(cfg: Cfg, jump: int) -> float:
    """That a comparison or a mask lets through on any way to it. Infinite if a way has neither."""
    trails, bounds = {_Trail(jump, _inputs(cfg.steps[jump]))}, list[int]()
    for _ in range(_FARTHEST_BOUND):
        found = [_back(cfg, x, at) for x in trails for at in cfg.flow.predecessors[x.at]]
        if None in found or any(x.at == 0 or x.at in cfg.entries_from_outside for x in trails):
            break
        bounds += (each for each in found if isinstance(each, int))
        if not (trails := {each for each in found if isinstance(each, _Trail)}):
            return max(bounds, default=math.inf)
    return math.inf


def _back(cfg: Cfg, trail: _Trail, at: int) -> _Trail | int | None:
    """The way one step longer, or the bound that this step sets. None if the index is lost."""
    step, sources, is_tested = cfg.steps[at], trail.sources, trail.is_tested
    if step.flow in (Flow.BRANCH, Flow.JUMP):
        passing = ("ja", "jae") if at + 1 == trail.at else ("jb", "jbe")
        return _Trail(at, sources, is_tested or step.mnemonic in passing)
    if step.flow is Flow.ON and step in cfg.tables:
        return _Trail(at, sources | _inputs(step), is_tested)
    if (instruction := step.instruction) is None:
        return None
    numbers = [each.value for each in instruction.operands if isinstance(each, Immediate)]
    is_source = not instruction.writes.isdisjoint(sources)
    is_compared = step.mnemonic == "cmp" and is_tested and instruction.reads & sources
    if numbers and (is_compared or (is_source and step.mnemonic == "and")):
        return numbers[0] if numbers[0] >= 0 else None
    if is_source and (numbers or not step.mnemonic.startswith(_KEEPS_INDEX)):
        return None
    sources |= instruction.reads if is_source else frozenset()
    return _Trail(at, sources, is_tested and instruction.writes.isdisjoint(FLAGS))


def _inputs(step: Step) -> frozenset[str]:
    return frozenset(each.name for each in variables(operands_of(step)))


def operands_of(step: Step) -> tuple[Expr, ...]:
    """What decides the last operand of a jump, a call, or a load from a table."""
    raw, operand = step.raw, step.raw.operands[-1]
    if operand.type == x86.X86_OP_REG:
        return (value_of(REGISTERS[raw.reg_name(operand.reg)]),)
    if step.uses_rip:
        return ()
    base, index = (
        REGISTERS[raw.reg_name(x)] if x else None for x in (operand.mem.base, operand.mem.index)
    )
    # Without a base, the displacement is a table's address, which the step's key stands for.
    return (Memory(0, base, index, operand.mem.scale, operand.mem.disp if base else 0).address,)
