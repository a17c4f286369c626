"""The two ways to treat the stack across cut points.

Private frames may differ. Each side's slots are then locations like its registers, `RSP` is rsp on
entry, and no address in a frame may get out of the prover's sight.

Shared frames are memory like any other, the same on both sides, and any pointer may reach them.
`RSP` is then the target's rsp at the last cut point. Only the rewrite has slots, below that.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stoke.isa.bitvector.expr import Expr, variables
from stoke.isa.code.contract import Contract, MemoryModel, sets_frame_pointer
from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.effect import LOADED
from stoke.isa.forms.registers import FLAGS, FS_BASE, HAS_BMI, REGISTERS
from stoke.validate.induction.procedure import Mismatch, Node, Opaque, Procedure, StackUse

_SPILLED = "spilled"  # among the holders of stack addresses: the frame itself


class Escape(Mismatch):
    """The frames are not private."""


@dataclass(frozen=True)
class FrameModel:
    """`contract` is that of a segment. At `published` nodes, another thread may see the frame."""

    is_private: bool
    contract: Contract
    published: frozenset[int] = frozenset()

    @property
    def saved(self) -> list[str]:
        return [each.location for each in self.contract.abi.callee_saved]

    def is_fixed(self, variable: Expr) -> bool:
        """Whether it means the same in every segment."""
        name = variable.name
        is_of_entry = self.is_private and (name == "rsp" or name in self.saved)
        return is_of_entry or name in (FS_BASE, HAS_BMI) or name.startswith("&")


def frames_for(target: Procedure, rewrite: Procedure, contract: Contract) -> list[FrameModel]:
    """The likelier first."""
    plain = replace(contract, results=(), preserved=(), assumptions=())
    red_zone = contract.abi.red_zone if _may_use_red_zone(target, contract) else 0
    shared = FrameModel(
        is_private=False,
        contract=replace(plain, is_function=False, abi=replace(contract.abi, red_zone=red_zone)),
        published=frozenset(published(target) if contract.memory is MemoryModel.ORDERED else ()),
    )
    private = FrameModel(is_private=True, contract=plain)
    has_own_convention = any(each.location in private.saved for each in contract.results)
    is_seen = target.entries or any(each.stack is StackUse.ANY for each in target.opaques)
    if is_seen or has_own_convention or not contract.is_function:
        return [shared]
    return [shared, private] if _on_stack(target) == _on_stack(rewrite) else [private, shared]


def _on_stack(procedure: Procedure) -> list[Instruction]:
    return [each for each in procedure.modelled if "rsp" in each.reads | each.writes]


def _may_use_red_zone(target: Procedure, contract: Contract) -> bool:
    """A call overwrites it, so a function that makes one has to show that it does."""
    if not contract.is_function or not any(
        each.is_call and not each.is_tail_call for each in target.opaques
    ):
        return True
    memories = filter(None, (each.memory for each in target.modelled))
    is_below = any(each.base == REGISTERS["rsp"] and each.displacement < 0 for each in memories)
    is_below |= any("[rsp - " in each.text for each in target.opaques)
    return is_below or any(sets_frame_pointer(x) and x.mnemonic == "mov" for x in target.modelled)


def published(procedure: Procedure) -> set[int]:
    """The nodes from which on a stack address may be known outside the function."""
    holders = {root: frozenset({"rsp"}) for root in (0, *procedure.entries)}
    pending, leaks = list(holders), set()
    while pending:
        if (at := pending.pop()) == procedure.end:
            continue
        node = procedure.nodes[at]
        leaks.update([at] * _publishes(node, holders[at]))
        after = frozenset(_holders_after(node, holders[at]))
        for each in procedure.flow.successors[at]:
            if not after <= holders.get(each, frozenset()):
                holders[each] = after | holders.get(each, frozenset())
                pending.append(each)
    return procedure.flow.reachable([*leaks, *(procedure.entries if leaks else ())])


def _publishes(node: Node, holders: frozenset[str]) -> bool:
    if isinstance(node, Opaque):
        sees_frame = node.stack in (StackUse.ARGUMENTS, StackUse.ANY)
        return bool(holders & {*node.inputs, *[_SPILLED] * sees_frame} - {"rsp"})
    store = node.effect.store
    if not (store and _may_be_stack_address(store.value, holders)):
        return False
    return not {each.name for each in variables([store.address])} <= holders & {"rsp", "rbp"}


def _holders_after(node: Node, holders: frozenset[str]) -> Iterator[str]:
    if isinstance(node, Opaque):
        yield from holders - node.overwrites
        return
    yield from ("rsp", *holders - node.writes)
    for write in node.effect.writes:
        if write.target not in FLAGS and _may_be_stack_address(write.value, holders):
            yield str(write.target)
    if node.effect.store and _may_be_stack_address(node.effect.store.value, holders):
        yield _SPILLED


def _may_be_stack_address(term: Expr, holders: frozenset[str]) -> bool:
    names = (_SPILLED if each.name == LOADED else each.name for each in variables([term]))
    return not holders.isdisjoint(names)
