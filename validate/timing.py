"""The timing rule: a rewrite's time depends on no input on which the target's does not.

Time is taken to depend on branches, on addresses and the masks of accesses, on the operands of
divisions and square roots, and on the mask of `pdep` and `pext`.
An input is a register or a byte of memory on entry.
"""

from collections.abc import Iterable, Iterator

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.syntax import text_of
from stoke.isa.forms.effect import is_undefined
from stoke.isa.forms.registers import FS_BASE, WIDTHS
from stoke.validate.symbolic.execution import INTERFERENCE_PREFIX
from stoke.validate.symbolic.memory import SymbolicMemory
from stoke.validate.symbolic.rules import Claim

Input = tuple[Expr, int]  # a variable, and which of its bytes if it stands for memory


def find_leak(claim: Claim) -> str | None:
    """The first place at which the rewrite breaks the rule, in words."""
    observed = (each.term for run in claim.specification.runs for each in run.observations)
    public: set[Input] | None = None
    seen: set[Expr] = set()
    for index, kind, term in claim.run.observations:
        for variable, byte in inputs_of([term], seen):
            if public is None:
                public = set(inputs_of(observed, set()))
            if (variable, byte) not in public:
                instruction = text_of(claim.rewrite.instructions[index])
                source = _described(variable, byte, claim.memory)
                return f"{kind} of `{instruction}` depends on {source}; the target's time does not"
    return None


def inputs_of(roots: Iterable[Expr], seen: set[Expr]) -> Iterator[Input]:
    """Those that no term in `seen` has led to already."""

    def is_part(node: Expr) -> bool:
        return node.op is Op.EXTRACT and node.args[0].op is Op.VAR

    roots = list(roots)
    nodes = list(walk(roots, skip=lambda x: x in seen or is_part(x) or x.op is Op.VAR))
    seen.update(nodes)
    for leaf in dict.fromkeys([*roots, *(arg for node in nodes for arg in node.args)]):
        variable = leaf.args[0] if is_part(leaf) else leaf
        if variable.op is Op.VAR and may_be_secret(variable):
            offsets = range(leaf.value // 8, (leaf.value + leaf.width + 7) // 8)
            yield from ((variable, at) for at in ([0] if variable.name in WIDTHS else offsets))


def may_be_secret(variable: Expr) -> bool:
    """Where the stack and the symbols lie is not, and an interference only comes with its load."""
    name = variable.name
    is_layout = name in ("rsp", FS_BASE) or name.startswith("&")
    return not (is_layout or is_undefined(variable) or name.startswith(INTERFERENCE_PREFIX))


def _described(variable: Expr, byte: int, memory: SymbolicMemory) -> str:
    if variable.name in WIDTHS:
        return variable.name.replace("zmm", "xmm")
    address = memory.cells.get(variable)
    if address is None or address.base.op is not Op.VAR:
        return "a value in memory"
    offset = address.offset + byte
    return f"the memory at {address.base.name.lstrip('&')} {'+-'[offset < 0]} {abs(offset)}"
