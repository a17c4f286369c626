"""Changes inputs so that an expression takes a wanted value.

The wanted value is passed down from the root, through the inverse of each operator, until it
reaches a variable: the propagation-based local search of Niemetz, Preiner and Biere. A move is a
guess, which the caller checks and repeats.
"""

from collections.abc import Container
from functools import lru_cache

from stoke.isa.bitvector.evaluate import Evaluator, evaluator
from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.isa.machine.trace import inputs_under
from stoke.isa.machine.values import Values

_NODES_SOLVED_UPWARD = 4000  # in one move, since each try evaluates all that lies below

_Moves = list[tuple[Expr, int]]  # arguments, and the value that each should take


@lru_cache(maxsize=256)
def _evaluator_of(node: Expr) -> Evaluator:
    return evaluator([node])


class Steering:
    def __init__(self, root: Expr, values: Values, pinned: Container[str] = ()) -> None:
        """The variables named in `pinned` never change."""
        self._root, self._values, self._rng = root, values, values.rng
        self._nodes = list(walk([root]))
        self._evaluate = evaluator(self._nodes)
        self._widths = {node.name: node.width for node in self._nodes if node.op is Op.VAR}
        self._now: dict[Expr, int] = {}
        below = inputs_under([root]).items()
        self._free = {node: {n for n in names if n not in pinned} for node, names in below}
        self._tries_left = 0

    def reach(self, wanted: int, inputs: dict[str, int], moves: int) -> bool:
        """Whether the root has the wanted value after at most this many changes to `inputs`."""
        for _ in range(moves):
            current = self._evaluate(inputs)
            if current[-1] == wanted:
                return True
            self._now = dict(zip(self._nodes, current, strict=True))
            self._move(wanted, inputs)
        return self._evaluate(inputs)[-1] == wanted

    def _move(self, wanted: int, inputs: dict[str, int]) -> None:
        self._tries_left = 1 + _NODES_SOLVED_UPWARD // len(self._nodes)
        flips = {self._root: (wanted ^ self._now[self._root]) & mask(self._root.width)}
        for node in reversed(self._nodes):  # users first, so that each lane of a vector has its say
            if not (flips.get(node) and self._free[node]):
                continue
            value = self._now[node] ^ flips[node]
            if node.op is Op.VAR:
                inputs[node.name] = value
            elif not self._solve_upward(node, value, inputs):
                for arg, needed in self._inverse(node, value):
                    flip, earlier = (needed ^ self._now[arg]) & mask(arg.width), flips.get(arg, 0)
                    flips[arg] = earlier if earlier & flip else earlier | flip

    def _solve_upward(self, node: Expr, wanted: int, inputs: dict[str, int]) -> bool:
        """Where both arguments hold one variable, as in `x + (x << 1)`, sets it bit by bit."""
        if node.op not in (Op.ADD, Op.SUB, Op.XOR):
            return False
        shared = sorted(self._free[node.args[0]] & self._free[node.args[1]])
        if not (shared and self._tries_left):
            return False
        self._tries_left -= 1
        name, evaluate = self._rng.choice(shared), _evaluator_of(node)
        before, lowest_wrong = inputs[name], 0
        while (wrong := evaluate(inputs)[0] ^ wanted) & -wrong > lowest_wrong:
            lowest_wrong = wrong & -wrong
            inputs[name] ^= lowest_wrong
        if wrong or inputs[name] >> self._widths[name]:
            inputs[name] = before
            return False
        return True

    def _inverse(self, node: Expr, wanted: int) -> _Moves:
        first, last = node.args[0], node.args[-1]
        match node.op:
            case Op.NOT:
                return [(first, ~wanted)]
            case Op.SEXT if (wanted ^ self._now[node]) >> first.width:
                sign = 1 << first.width - 1
                return [(first, wanted & ~sign | ~self._now[first] & sign)]
            case Op.ZEXT | Op.SEXT:
                return [(first, wanted)]
            case Op.EXTRACT:
                return [(first, self._now[first] ^ (self._now[node] ^ wanted) << node.value)]
            case Op.CONCAT:
                return [(first, wanted >> last.width), (last, wanted)]
            case Op.ITE:
                taken = node.args[1] if self._now[first] else last
                switch = not self._free[taken] or self._rng.random() < 0.3
                return [(first, ~self._now[first])] if switch else [(taken, wanted)]
            case Op.AND if wanted & ~self._now[node]:
                return [(arg, self._now[arg] | wanted) for arg in node.args]
            case Op.OR if self._now[node] & ~wanted:
                return [(arg, self._now[arg] & wanted) for arg in node.args]
        free = [side for side, arg in enumerate(node.args) if self._free[arg]]
        side = self._rng.choice(free)
        return [(node.args[side], self._argument(node, side, wanted))]

    def _argument(self, node: Expr, side: int, wanted: int) -> int:
        """A value for one argument that gives `wanted`, if the other stays as it is."""
        width = node.args[side].width
        own, other = self._now[node.args[side]], self._now[node.args[side - 1]]
        match node.op, side:
            case Op.AND | Op.OR | Op.XOR, _:
                return own ^ self._now[node] ^ wanted
            case Op.ADD, _:
                return wanted - other
            case Op.SUB, _:
                return other - wanted if side else wanted + other
            case Op.MUL, _ if other:
                twos = other & -other
                return wanted // twos * pow(other // twos, -1, 1 << width)
            case Op.EQ, _:
                return other if wanted else other + (self._values.telling(width) or 1)
            case Op.ULT | Op.SLT, _:
                return self._ordered(node, side, other, holds=bool(wanted))
            case Op.SHL, 0 if other < width:
                return own & ~mask(width - other) | wanted >> other
            case Op.LSHR | Op.ASHR, 0 if other < width:
                return wanted << other | own & mask(other)
            case Op.UDIV | Op.SDIV, 0:
                return wanted * other
            case Op.UREM | Op.SREM, 0:
                return own - self._now[node] + wanted
        return self._values.telling(width)

    def _ordered(self, node: Expr, side: int, other: int, *, holds: bool) -> int:
        width = node.args[0].width
        least = -(1 << width - 1) if node.op is Op.SLT else 0
        other = signed(other, width) if node.op is Op.SLT else other
        is_below = holds == (side == 0)
        low, high = (least, other - holds) if is_below else (other + holds, least + mask(width))
        return self._values.between(low, high) if low <= high else other
