"""Whether the code at the far end of a call or a jump takes a flag, as handwritten code may."""

import re
from functools import lru_cache

from stoke.cfg.naming import destination_of
from stoke.cfg.steps import Flow, Step, first_step
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import FLAGS
from stoke.read.elf.file import Elf
from stoke.read.elf.place import Place
from stoke.read.function import Function

_INNER_PLACE = re.compile(r"(^|\+)0x|^\.L|\.cold\b")  # code that a paste does not show
_STACK_CHECKS = ("__stack_chk_fail", "__stack_chk_fail_local")
_MOST_STEPS = 200
_LONGEST_INSTRUCTION = 15


def may_take_flags(function: Function, step: Step) -> bool:
    if _obeys_abi(step):
        return False
    if function.elf is None or step.reached is None or not step.is_direct:
        return True
    return _reads_flags(function.elf, step.reached)


def is_stack_check_failure(function: Function, step: Step) -> bool:
    """The stack protector's call, which takes no argument and does not return."""
    if not (step.flow is Flow.CALL and step.is_direct and step.reached):
        return False
    symbol, offset = destination_of(function, step)
    return not offset and symbol.name.partition("@")[0] in _STACK_CHECKS


def _obeys_abi(step: Step) -> bool:
    """Whether it goes to another file, or to a function by its pointer."""
    if not step.is_direct or step.reached is None:
        return step.flow is Flow.CALL or step.uses_rip
    section = step.reached.section
    if section:
        return section.name.startswith(".plt")
    return any(not _INNER_PLACE.search(each.symbol.name) for each in step.relocations)


@lru_cache(maxsize=1024)
def _reads_flags(elf: Elf, start: Place) -> bool:
    """Follows each path until it has set every flag, or returns."""
    pending, seen = [(start, frozenset(FLAGS))], set[tuple[Place, frozenset[str]]]()
    while pending:
        place, flags = visit = pending.pop()
        if not flags or visit in seen:
            continue
        seen.add(visit)
        step = _step_at(elf, place)
        if step is None or len(seen) > _MOST_STEPS:
            return True
        if step.instruction:
            if flags & step.instruction.reads:
                return True
            flags -= step.instruction.writes
        elif step.flow not in (Flow.CALL, Flow.JUMP) and not (step.is_plain or _obeys_abi(step)):
            return True
        if step.is_direct and step.reached and not _obeys_abi(step):
            pending.append((step.reached, flags))
        if step.flow in (Flow.ON, Flow.CALL, Flow.BRANCH):
            pending.append((Place(place.section, step.end), flags))
    return False


def _step_at(elf: Elf, place: Place) -> Step | None:
    section, address = place.section, place.address
    if not (section and section.is_code and section.address <= address < section.end):
        return None
    code = elf.read(section, address, min(_LONGEST_INSTRUCTION, section.end - address))
    try:
        return first_step(Function("", elf.name, code, address, elf, section))
    except UnsupportedError:
        return None
