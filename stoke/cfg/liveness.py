"""What may still be read after each instruction of a function. In doubt, it is.

Only a modelled instruction ends a value's life. A call ends none: under gcc's `-fipa-ra`, and in
handwritten code, a caller keeps values in whatever registers its callee leaves alone. And a call
reads every register, which covers arguments, the `al` of a variadic call, the static chain, and
the callee-saved registers that a landing pad gets back.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from stoke.cfg.callees import may_take_flags
from stoke.cfg.graph import Cfg
from stoke.cfg.loops import predecessors
from stoke.cfg.steps import Flow, Step
from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, VECTOR, WIDTHS
from stoke.isa.machine.trace import used_widths

Live = Mapping[str, int]  # for each location, how many of its low bits

EVERY_VECTOR: Live = dict.fromkeys(VECTOR, 256)
EVERY_REGISTER: Live = {**dict.fromkeys(GENERAL, 64), **EVERY_VECTOR}
EVERYTHING: Live = {**EVERY_REGISTER, **dict.fromkeys(FLAGS, 1)}

_SETS_EVERY_FLAG = re.compile(r"v?(u?comis[sd]|ptest)")


def live_before(cfg: Cfg, on_return: Live) -> list[Live]:
    """For each step, and last for the end."""
    steps, backwards = cfg.steps, predecessors(cfg.graph)
    at_end = on_return if cfg.is_snippet else EVERYTHING
    live: list[Live] = [*({} for _ in steps), at_end]
    pending = dict.fromkeys(range(len(steps)))
    while pending:
        index, _ = pending.popitem()
        step = steps[index]
        after = _union(
            *(live[each] for each in cfg.graph[index]),
            _read_on_return(steps, index, on_return) if step.flow is Flow.RETURN else {},
            at_end if cfg.falls_off(step) and step.flow is not Flow.CALL else {},
            _read_elsewhere(cfg, step, on_return),
        )
        before = _union(live[index], _before(step, after), {"rsp": 64})
        if before != live[index]:
            live[index] = before
            pending.update(dict.fromkeys(backwards[index]))
    return live


def _union(*sets: Live) -> Live:
    union: dict[str, int] = {}
    for each in sets:
        for location, width in each.items():
            union[location] = max(width, union.get(location, 0))
    return union


def _read_on_return(steps: Sequence[Step], index: int, on_return: Live) -> Live:
    """A `ret` is a jump to anywhere if the code before it supplies the address."""
    for step in reversed(steps[:index]):
        if step.mnemonic == "push" or "ptr [rsp]," in step.raw.op_str:
            return EVERYTHING
        if step.flow is not Flow.ON or (step.instruction and "rsp" in step.instruction.writes):
            break
    return on_return


def _read_elsewhere(cfg: Cfg, step: Step, on_return: Live) -> Live:
    """By the code that it calls or jumps to, or by whatever handles its trap."""
    if step.flow is not Flow.CALL and not cfg.leaves(step):
        return EVERYTHING if step.flow is Flow.STOP else {}
    if may_take_flags(cfg.function, step):
        return EVERYTHING
    return EVERY_REGISTER if step.flow is Flow.CALL else _union(EVERY_REGISTER, on_return)


def _before(step: Step, after: Live) -> Live:
    if step.instruction:
        written = step.instruction.writes
        wanted = tuple((each, after[each]) for each in sorted(written) if each in after)
        passed = {location: width for location, width in after.items() if location not in written}
        return _union(passed, _needed_by(step.instruction, wanted))
    if step.flow in (Flow.CALL, Flow.JUMP, Flow.INDIRECT):
        return _union(after, _named_by(step))
    if not step.is_plain:
        return EVERYTHING
    if _SETS_EVERY_FLAG.fullmatch(step.mnemonic):
        after = {location: width for location, width in after.items() if location not in FLAGS}
    return _union(after, _named_by(step), EVERY_VECTOR)


@lru_cache(maxsize=4096)
def _needed_by(instruction: Instruction, wanted: tuple[tuple[str, int], ...]) -> Live:
    """To give the wanted bits of its results, and to access, fault and jump as before."""
    effect, widths = instruction.effect, dict(wanted)
    results = [w.value.low(widths[str(w.target)]) for w in effect.writes if w.target in widths]
    used = used_widths([*results, *effect.expressions[len(effect.writes) :]])
    return {name: _rounded(name, width) for name, width in used.items() if name in EVERYTHING}


def _rounded(location: str, width: int) -> int:
    narrowest = 128 if location in VECTOR else 8
    return min(max(narrowest, 1 << (width - 1).bit_length()), WIDTHS[location])


def _named_by(step: Step) -> Live:
    words = re.findall(r"\w+", step.raw.op_str)
    named = (REGISTERS[word].location for word in words if word in REGISTERS)
    return {location: 64 for location in named if location in GENERAL}
