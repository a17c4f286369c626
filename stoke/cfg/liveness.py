"""What may still be read after each instruction of a function. In doubt, it is.

Only a modelled instruction ends a value's life. A call ends none: under gcc's `-fipa-ra`, and in
handwritten code, a caller keeps values in whatever registers its callee leaves alone. And a call
reads every register, which covers arguments, the `al` of a variadic call, the static chain, and
the callee-saved registers that a landing pad gets back.
"""

import re
from collections.abc import Sequence

from stoke.cfg.callees import is_stack_check_failure, may_take_flags
from stoke.cfg.graph import Cfg
from stoke.cfg.steps import Flow, Step
from stoke.isa.forms.registers import FLAGS, GENERAL, MASKS, REGISTERS, VECTOR
from stoke.isa.ir.liveness import EVERYTHING, Live, live_through, liveness, union

EVERY_VECTOR: Live = {name: EVERYTHING[name] for name in (*VECTOR, *MASKS)}
EVERY_REGISTER: Live = {**dict.fromkeys(GENERAL, 64), **EVERY_VECTOR}

_SETS_EVERY_FLAG = re.compile(r"v?(u?comis[sd]|ptest)")


def live_before(cfg: Cfg, on_return: Live) -> list[Live]:
    """For each step, and last for the end."""
    at_end = on_return if cfg.is_snippet else EVERYTHING

    def transfer(index: int, after: Live) -> Live:
        step = cfg.steps[index]
        if is_stack_check_failure(cfg.function, step):
            return {}
        after = union(
            after,
            read_on_return(cfg.steps, index, on_return) if step.flow is Flow.RETURN else {},
            at_end if cfg.falls_off(step) and step.flow is not Flow.CALL else {},
            _read_elsewhere(cfg, step, on_return),
        )
        return live_before_step(step, after)

    return liveness(cfg.flow, transfer, at_end)


def read_on_return(steps: Sequence[Step], index: int, on_return: Live) -> Live:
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
    if cfg.is_snippet and step.flow is not Flow.CALL:  # it goes on in the function around it
        return EVERYTHING
    is_tail_call = step in cfg.tail_calls and not cfg.entries
    if not is_tail_call and may_take_flags(cfg.function, step):
        return EVERYTHING
    return EVERY_REGISTER if step.flow is Flow.CALL else union(EVERY_REGISTER, on_return)


def live_before_step(step: Step, after: Live) -> Live:
    if step.instruction:
        return live_through(step.instruction, after)
    if step.flow in (Flow.CALL, Flow.JUMP, Flow.INDIRECT, Flow.RETURN):
        return union(after, _named_by(step))
    if not step.is_plain:
        return EVERYTHING
    if _SETS_EVERY_FLAG.fullmatch(step.mnemonic):
        after = {location: width for location, width in after.items() if location not in FLAGS}
    return union(after, _named_by(step), EVERY_VECTOR)


def _named_by(step: Step) -> Live:
    words = re.findall(r"\w+", step.raw.op_str)
    named = (REGISTERS[word].location for word in words if word in REGISTERS)
    return {location: 64 for location in named if location in GENERAL}
