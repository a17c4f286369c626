"""Which bits of an expression can be set at all."""

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import Op, mask


class PossibleOnes:
    """Maps an expression to a mask outside which it is always 0, and so to an upper bound."""

    def __init__(self) -> None:
        self._ones: dict[Expr, int] = {}

    def __call__(self, root: Expr) -> int:
        if root not in self._ones:
            for node in walk([root], skip=self._ones.__contains__):
                self._ones[node] = _ones(node, [self._ones[a] for a in node.args]) & mask(
                    node.width
                )
        return self._ones[root]


def _ones(node: Expr, args: list[int]) -> int:
    match node.op:
        case Op.CONST:
            return node.value
        case Op.AND:
            return args[0] & args[1]
        case Op.OR | Op.XOR | Op.ITE:
            return args[-2] | args[-1]
        case Op.ADD if node.args[0] is node.args[1]:
            return args[0] << 1
        case Op.ADD:
            a, b = args
            return _up_to(a + b) & -_lowest(a | b) if a & b else a | b
        case Op.MUL:
            a, b = args
            return _up_to(a * b) & -(_lowest(a) * _lowest(b))
        case Op.SHL if node.args[1].op is Op.CONST:
            return args[0] << min(args[1], node.width)
        case Op.LSHR | Op.UREM:
            return _up_to(args[0])
        case Op.POPCOUNT | Op.CLZ | Op.CTZ:
            return _up_to(node.width)
        case Op.PDEP:
            return args[1]
        case Op.PEXT:
            return mask(args[1].bit_count())
        case Op.EXTRACT | Op.ZEXT:
            return args[0] >> node.value
        case Op.CONCAT:
            return args[0] << node.args[1].width | args[1]
    return -1


def _up_to(bound: int) -> int:
    return mask(bound.bit_length())


def _lowest(bits: int) -> int:
    return bits & -bits
