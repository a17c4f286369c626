"""Which runs of a function's steps may be replaced: straight lines, and self-contained loops."""

import math
from collections.abc import Iterator, Sequence

from stoke.cfg.graph import Cfg
from stoke.cfg.steps import Flow, Step
from stoke.isa.code.flow import NaturalLoop
from stoke.isa.forms.operands import Immediate, Memory, Symbol
from stoke.isa.forms.registers import FLAGS
from stoke.read.asm.statements import quoted

LONGEST_LOOP = 40  # instructions, of one that may be unrolled
_LONGEST = 4000  # of a straight line
_CANARY = Memory(64, displacement=0x28, thread_local=True)
_STEPS_TO_WIPE_A_CANARY = 3
_NEVER_REPLACED = ("nop", "endbr64", "vzeroupper", "vzeroall")


class Spans:
    def __init__(self, cfg: Cfg) -> None:
        self._cfg, self._fixed = cfg, _fixed(cfg)

    def straight(self) -> Iterator[range]:
        start, end = 0, len(self._cfg.steps)
        for index in range(end + 1):
            if index in self._fixed or index in self._cfg.borders or index == end:
                yield from _pieces(start, index)
                start = index + (index in self._fixed)

    def around(self, loop: NaturalLoop) -> range | None:
        """The loop with as much as can be had of the code before it, which may bound its rounds."""
        first, stop = min(loop.body), max(loop.body) + 1
        starts = range(max(stop - LONGEST_LOOP, 0), first + 1)
        return next(filter(self._is_self_contained, (range(start, stop) for start in starts)), None)

    def may_go(self, index: int) -> bool:
        """Whether a rewrite may take its place: a jump's too, and that of padding."""
        cfg, step = self._cfg, self._cfg.steps[index]
        is_jump = step.instruction is not None and cfg.destination(step) is not None
        is_jump &= step.flow is not Flow.BRANCH or index + 1 < len(cfg.steps)  # it has two ways on
        is_spelled = not cfg.text or step.address in cfg.text.statement_of
        is_control = step.is_padding or (is_jump and is_spelled)
        return (is_control and not step.is_pinned) or index not in self._fixed

    def is_closed(self, steps: Sequence[int]) -> bool:
        """Whether all of them may go, and only the first is entered from elsewhere."""
        cfg, inside = self._cfg, set(steps)
        for index in steps[1:]:
            is_pinned = index in cfg.pins and (index in cfg.entries or index not in cfg.unwinding)
            if is_pinned or not cfg.reachable.intersection(cfg.flow.predecessors[index]) <= inside:
                return False
        code = [cfg.steps[index].address for index in steps if not cfg.steps[index].is_padding]
        return all(map(self.may_go, steps)) and (not cfg.text or cfg.text.is_self_contained(code))

    def _is_self_contained(self, span: range) -> bool:
        """Whether it is entered only at its start and left only at its end, and walks no array."""
        cfg = self._cfg
        if span.stop == len(cfg.steps) or cfg.steps[span.start].is_padding:
            return False
        successors = (after for index in span for after in cfg.flow.successors[index])
        return (
            all(span.start <= after <= span.stop for after in successors)
            and not any(walks(cfg.steps[index]) for index in span)
            and cfg.unwinding.isdisjoint(span[1:])
            and self.is_closed(span)
        )


def walks(step: Step) -> bool:
    """Whether it may access an array."""
    memory = step.instruction.memory if step.instruction else None
    if not (memory and memory.width):
        return False
    return any(each.location not in ("rsp", "rbp") for each in memory.registers)


def _pieces(start: int, stop: int) -> Iterator[range]:
    length = stop - start
    count = math.ceil(length / _LONGEST)
    for number in range(count):
        yield range(start + length * number // count, start + length * (number + 1) // count)


def _fixed(cfg: Cfg) -> set[int]:
    """The steps that stay as they are."""
    steps, text = cfg.steps, cfg.text
    fixed = {index - 1 for index in cfg.unwinding} | set(_canary_code(steps))
    for index, step in enumerate(steps):
        is_found = index in cfg.reachable and (not text or step.address in text.statement_of)
        if not (is_found and _is_replaceable(cfg, step)):
            fixed.add(index)
    return fixed


def _is_replaceable(cfg: Cfg, step: Step) -> bool:
    instruction = step.instruction
    if not instruction or step.flow is not Flow.ON or step.mnemonic in _NEVER_REPLACED:
        return False
    # A region's proof takes the stack below rsp for dead, so none may move it or set up a frame.
    is_from_rsp = "rsp" in instruction.reads and not instruction.effect.load
    if "rsp" in instruction.writes or ("rbp" in instruction.writes and is_from_rsp):
        return False
    memory = instruction.memory
    if (
        step.mnemonic == "or"
        and "rsp" in instruction.reads
        and Immediate(0) in instruction.operands
    ):
        return False  # it probes the stack, which no proof sees the point of
    if not (memory and memory.symbol):
        return not (cfg.text and cfg.text.names_a_label(step.address))
    is_constant = memory.symbol.data is not None
    if cfg.text:
        return bool(memory.width) if is_constant else _is_spelled_in_text(memory.symbol)
    return not cfg.cases(step) and memory.symbol in cfg.addresses


def _is_spelled_in_text(symbol: Symbol) -> bool:
    return quoted(symbol.name) == symbol.name and not symbol.name.startswith(
        ("unnamed", "constants.")
    )


def _canary_code(steps: list[Step]) -> Iterator[int]:
    """The stack protector wipes its register, which would pass for dead code."""
    for index, step in enumerate(steps):
        if step.instruction and step.instruction.memory == _CANARY:
            yield index
            holder = step.instruction.writes - set(FLAGS)
            for later in range(index + 1, min(index + 1 + _STEPS_TO_WIPE_A_CANARY, len(steps))):
                wipe = steps[later].instruction
                if wipe and wipe.mnemonic == "xor" and holder & wipe.writes:
                    yield later
