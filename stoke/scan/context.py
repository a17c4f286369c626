"""What is live after each basic block, and what is known before it.

A scan changes no file, so it trusts the ABI, and goes by what is all but sure of a compiler: that
it writes no value without a use, and passes no register that a call has just clobbered.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from stoke.cfg.steps import Flow
from stoke.isa.code.abi import ABIS, SYSV
from stoke.isa.forms.registers import VECTOR
from stoke.scan.blocks import BasicBlock, SweptFunction
from stoke.scan.masks import ALL, ALL_FLAGS, registers_in, whole

_RAX, _RDX = whole(["rax"]), whole(["rdx"])
_RESULTS = whole(["rax", "rdx", *VECTOR[:4]])


def add_context(functions: Sequence[SweptFunction]) -> None:
    """They are of one section, and show together what their callees take."""
    unused = _unused_arguments(functions)
    for each in functions:
        _find_live(each, unused)
        _find_zeroes(each)


def _unused_arguments(functions: Sequence[SweptFunction]) -> dict[int | None, int]:
    """By callee: the registers from the first that one of its calls leaves clobbered."""
    unused: dict[int | None, int] = defaultdict(int)
    for function in (each for each in functions if each.code.abi == SYSV.name):
        for number, block in enumerate(function.blocks):
            before = [function.blocks[n].flow for n in function.graph.predecessors[number]]
            leaves = block.flow is Flow.JUMP and function.graph.successors[number][0] == len(
                function.blocks
            )
            is_call = (block.flow is Flow.CALL or leaves) and block.destination is not None
            if is_call and before == [Flow.CALL] and number not in function.entered:
                left, written = list(SYSV.integer_arguments), 0
                for usage in (line.usage for line in block.lines):
                    written |= usage.writes | _RDX * bool(usage.reads & _RAX)  # a pair is passed on
                while left and whole(left) & written:
                    del left[0]
                unused[block.destination] |= whole(left)
    return unused


def _find_live(function: SweptFunction, unused: Mapping[int | None, int]) -> None:
    """rdx is a result only if it is somewhere written to no other end."""
    anything, abi = function.registers, function.code.abi
    if not abi:
        _propagate_live(function, anything, [0] * len(function.blocks))
        return
    saved = (each.location for each in ABIS[abi].callee_saved)
    on_return = anything & (_RESULTS | whole(["rsp", *saved]))
    unread = [_unread_by_call(each, unused.get(each.destination, 0)) for each in function.blocks]
    _propagate_live(function, on_return & ~_RDX, unread)
    if any(map(_writes_rdx_in_vain, function.blocks)):
        _propagate_live(function, on_return, unread)


def _unread_by_call(block: BasicBlock, unused: int) -> int:
    """A constant in rax may count the vectors of a call with any number of arguments."""
    read = written = in_vain = 0
    for usage in (x.usage for x in reversed(block.lines) if block.flow is Flow.CALL):
        if usage.writes & _RAX and not written & _RAX:
            unused = (unused | _RAX) * (block.is_direct and bool(usage.reads))
        changed = whole(each.location for each in registers_in(usage.writes & ~written))
        in_vain |= changed * (not changed & read)
        read, written = read | usage.reads, written | changed
    return ALL_FLAGS | unused & ~in_vain


def _writes_rdx_in_vain(block: BasicBlock) -> bool:
    live = block.live_after
    for usage in (line.usage for line in reversed(block.lines)):
        if usage.kills & _RDX and not usage.writes & live & (_RDX | ALL_FLAGS):
            return True
        live = live & ~usage.kills | usage.reads
    return False


def _propagate_live(function: SweptFunction, on_return: int, unread: list[int]) -> None:
    """Before a call all else is live, since a caller may know what its callee leaves alone."""
    blocks, graph, anything = function.blocks, function.graph, function.registers
    summaries = []
    for block in blocks:
        reads = kills = 0
        for line in reversed(block.lines):
            reads, kills = reads & ~line.usage.kills | line.usage.reads, kills | line.usage.kills
        summaries.append((reads & anything, ~kills))
    live = [0] * graph.end + [anything]
    pending = dict.fromkeys(range(graph.end))
    while pending:
        number, _ = pending.popitem()
        block = blocks[number]
        after = on_return if block.flow is Flow.RETURN else block.last_reads & anything
        for following in graph.successors[number]:
            after |= live[following]
        block.live_after = after = anything & ~unread[number] if block.flow is Flow.CALL else after
        reads, survivors = summaries[number]
        if (before := after & survivors | reads) != live[number]:
            live[number] = before
            pending.update(dict.fromkeys(graph.predecessors[number]))


def _find_zeroes(function: SweptFunction) -> None:
    """In one pass, so nothing is known at the head of a loop."""
    blocks, graph, entered = function.blocks, function.graph, function.entered
    after = [0] * graph.end
    for number, block in enumerate(blocks):
        zero = ALL if graph.predecessors[number] and number not in entered else 0
        for earlier in graph.predecessors[number]:
            zero &= after[earlier]
        block.zero_before = zero
        if block.flow is not Flow.CALL:
            for line in block.lines:
                zero = zero & ~line.usage.writes | line.usage.zeroes
            after[number] = zero
