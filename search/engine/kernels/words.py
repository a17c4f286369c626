"""Vector forms, one 64-bit word at a time.

Word `n` of a wide variable or destination is named `name.n`. Most forms compute each word alike,
as do their legacy, VEX and memory forms, so each such computation is compiled once and called.
"""

from collections.abc import Iterable

from llvmlite import ir

from stoke.isa.bitvector.expr import Expr, concat, substitution, var, variables, walk
from stoke.isa.forms.effect import Write
from stoke.search.engine.kernels.lowering import Lowering, Value, lanes_of

_LARGEST_INLINED = 6  # nodes


def in_words(writes: Iterable[Write]) -> list[Write]:
    writes = list(writes)
    split = substitution(
        {
            each: concat(*(var(f"{each.name}.{n}", 64) for n in range(each.width // 64)[::-1]))
            for each in variables(write.value for write in writes)
            if each.width > 64
        }
    )
    words = []
    for write in writes:
        value, target = split(write.value), write.target
        if value.width <= 64:
            words.append(Write(target, write.offset, value))
        else:
            stem = f"operand{target}" if isinstance(target, int) else target
            words += (Write(f"{stem}.{n}", 0, word) for n, word in enumerate(value.lanes(64)))
    return words


class Routines:
    """The computations that kernels of one module share."""

    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._known: dict[Expr, ir.Function] = {}

    def lower(self, builder: ir.IRBuilder, inline: Lowering, root: Expr) -> Value:
        if sum(1 for _ in walk([root])) <= _LARGEST_INLINED:
            return inline(root)
        arguments = sorted(variables([root]), key=lambda each: each.name.replace("loaded", "~"))
        parameters = [var(f"parameter{n}", each.width) for n, each in enumerate(arguments)]
        body = substitution(dict(zip(arguments, parameters, strict=True)))(root)
        if body not in self._known:
            self._known[body] = self._define(body, parameters)
        return builder.call(self._known[body], [inline(each) for each in arguments])

    def _define(self, body: Expr, parameters: list[Expr]) -> ir.Function:
        kind = ir.FunctionType(lanes_of(64), [lanes_of(64)] * len(parameters))
        function = ir.Function(self._module, kind, f"cfg{len(self._known)}")
        function.linkage = "internal"
        function.attributes.add("nounwind")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(Lowering(builder, dict(zip(parameters, function.args, strict=True)))(body))
        return function
