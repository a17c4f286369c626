"""Expressions as SMT-LIB text. The solver reads the very text that `verify --smt` saves."""

from collections.abc import Iterable
from dataclasses import dataclass

from stoke.isa.bitvector.expr import FALSE, Expr, walk
from stoke.isa.bitvector.operators import FLOATING, Op
from stoke.validate.smt.circuits import CIRCUITS
from stoke.validate.smt.floating import float_template

ABSURD = "(assert false)"

_TEMPLATES = {
    Op.NOT: "(bvnot {})",
    **{
        op: f"(bv{op.name.lower()} {{}} {{}})"
        for op in (
            *(Op.AND, Op.OR, Op.XOR, Op.ADD, Op.SUB, Op.MUL),
            *(Op.UDIV, Op.UREM, Op.SDIV, Op.SREM, Op.SHL, Op.LSHR, Op.ASHR),
        )
    },
    Op.EQ: "(ite (= {} {}) #b1 #b0)",
    Op.ULT: "(ite (bvult {} {}) #b1 #b0)",
    Op.SLT: "(ite (bvslt {} {}) #b1 #b0)",
    Op.ITE: "(ite (= {} #b1) {} {})",
    Op.CONCAT: "(concat {} {})",
}


@dataclass(frozen=True)
class Query:
    """Declarations and assertions that have no model if the claim behind them holds."""

    logic: str
    body: str

    @property
    def is_absurd(self) -> bool:
        """Whether the normal forms have left nothing to solve."""
        return self.body == ABSURD

    def __str__(self) -> str:
        return f"(set-logic {self.logic})\n{self.body}\n(check-sat)\n"


class Script:
    """Collects the commands that declare each variable and define each shared term, once."""

    def __init__(self) -> None:
        self.commands: list[str] = []
        self._names: dict[Expr, str] = {}

    def term(self, root: Expr) -> str:
        for node in walk([root], skip=self._names.__contains__):
            if node not in self._names:  # a circuit may have defined it meanwhile
                self._names[node] = self._define(node)
        return self._names[root]

    @property
    def logic(self) -> str:
        return "QF_BVFP" if any(node.op in FLOATING for node in self._names) else "QF_BV"

    def _define(self, node: Expr) -> str:
        if node.op is Op.CONST:
            return f"(_ bv{node.value} {node.width})"
        if node.op in CIRCUITS:
            return self.term(CIRCUITS[node.op](*node.args))
        sort = f"(_ BitVec {node.width})"
        if node.op is Op.VAR:
            name = f"|{symbol_for(node)}|"
            self.commands.append(f"(declare-const {name} {sort})")
            return name
        name = f"t.{len(self.commands)}"
        body = _template(node).format(*(self._names[arg] for arg in node.args))
        self.commands.append(f"(define-fun {name} () {sort} {body})")
        return name


def symbol_for(variable: Expr) -> str:
    """Its name, with an escape for each character that a symbol cannot hold."""
    return "".join(
        each if each.isascii() and each.isprintable() and each not in "|\\%" else f"%{ord(each)};"
        for each in variable.name
    )


def _template(node: Expr) -> str:
    if node.op is Op.EXTRACT:
        return f"((_ extract {node.value + node.width - 1} {node.value}) {{}})"
    if node.op in (Op.ZEXT, Op.SEXT):
        kind = "zero" if node.op is Op.ZEXT else "sign"
        return f"((_ {kind}_extend {node.width - node.args[0].width}) {{}})"
    return float_template(node) if node.op in FLOATING else _TEMPLATES[node.op]


def bit_vector_query(conditions: Iterable[Expr]) -> Query:
    """Asks for values under which all of `conditions` hold."""
    script, roots = Script(), list(conditions)
    if FALSE in roots:
        return Query("QF_BV", ABSURD)
    assertions = [f"(assert (= {script.term(root)} #b1))" for root in roots]
    return Query(script.logic, "\n".join(script.commands + assertions))
