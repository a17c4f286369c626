"""Which low bits of each register, and which flags, may still be read."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.flow import FlowGraph
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import Effect
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS, MASKS, VECTOR, WIDTHS

Live = Mapping[str, int]  # for each location, how many of its low bits

EVERYTHING: Live = {location: WIDTHS[location] for location in (*ALL_REGISTERS, *FLAGS)}

# A bit of the result depends on no higher bit of an argument.
_UPWARD = frozenset({Op.NOT, Op.AND, Op.OR, Op.XOR, Op.ADD, Op.SUB, Op.MUL, Op.ITE})


def liveness(flow: FlowGraph, transfer: Callable[[int, Live], Live], at_end: Live) -> list[Live]:
    """What is live before each node. `transfer` gives that from what is live after it."""
    live: list[Live] = [*({} for _ in range(flow.end)), at_end]
    pending = dict.fromkeys(range(flow.end))
    while pending:
        node, _ = pending.popitem()
        after = union(*(live[each] for each in flow.successors[node]))
        before = union(transfer(node, after), live[node], {"rsp": 64})
        if before != live[node]:
            live[node] = before
            pending.update(dict.fromkeys(flow.predecessors[node]))
    return live


def union(first: Live | None = None, *others: Live) -> Live:
    widest = dict(first or {})
    for other in others:
        widest.update((at, width) for at, width in other.items() if width > widest.get(at, 0))
    return widest


def live_through(instruction: Instruction, after: Live) -> Live:
    """What is live before it: all that decides its live results, its accesses, faults and jump."""
    passed = dict(after)
    wanted = tuple(passed.pop(str(write.target), 0) for write in instruction.effect.writes)
    return union(passed, _needed_by(instruction, wanted))


@lru_cache(maxsize=64)
def needed_effects(program: Program, live: frozenset[str] = frozenset(EVERYTHING)) -> list[Effect]:
    """That of each instruction, without the writes that nothing reads."""
    code, flow = program.instructions, program.flow
    at_end = {location: WIDTHS[location] for location in (*live, "rsp")}
    before = liveness(flow, lambda index, after: live_through(code[index], after), at_end)
    effects = []
    for effect, successors in zip((each.effect for each in code), flow.successors, strict=False):
        writes = (w for w in effect.writes if any(w.target in before[each] for each in successors))
        effects.append(replace(effect, writes=tuple(writes)))
    return effects


def used_widths(roots: list[Expr]) -> dict[str, int]:
    """For each variable, how many of its low bits the roots depend on."""
    used = {root: root.width for root in roots}
    for node in reversed(list(walk(roots))):
        for arg in node.args:
            if node.op is Op.EXTRACT:
                needed = node.value + used[node]
            elif node.op in _UPWARD or (node.op is Op.SHL and arg is not node.args[1]):
                needed = min(used[node], arg.width)
            else:
                needed = arg.width
            used[arg] = max(used.get(arg, 0), needed)
    return {node.name: width for node, width in used.items() if node.op is Op.VAR}


@lru_cache(maxsize=1 << 14)
def _needed_by(instruction: Instruction, wanted: tuple[int, ...]) -> Live:
    effect = instruction.effect
    results = [w.value.low(width) for w, width in zip(effect.writes, wanted, strict=True) if width]
    used = used_widths([*results, *effect.expressions[len(effect.writes) :]])
    return {name: rounded(name, width) for name, width in used.items() if name in EVERYTHING}


def rounded(location: str, width: int) -> int:
    """Up to the width of a register that can be named."""
    narrowest = 128 if location in VECTOR else 64 if location in MASKS else 8
    return min(max(narrowest, 1 << (width - 1).bit_length()), WIDTHS[location])
