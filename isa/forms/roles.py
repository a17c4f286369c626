"""What a form reads and writes, whatever its operands are, as its effect shows it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from stoke.isa.bitvector.expr import FALSE, Expr, const, substitution, variables, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.effect import is_undefined
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import REGISTER_CATEGORIES, Category
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS, WIDTHS

Port = int | str  # the position of a register operand, or a location that the form implies

_TYPICAL_IMMEDIATE = 3  # a shift by 0 or 1 treats the flags specially


@dataclass(frozen=True)
class Roles:
    """A port is `kept` if some of its old value may survive the write, though nothing uses it.

    The upper half that legacy SSE keeps does not count: good code has nothing there.
    """

    reads: tuple[Port, ...]
    writes: tuple[Port, ...]
    kept: tuple[Port, ...]
    garbled: tuple[Port, ...]  # always left undefined
    cancels: bool  # given one register as its last two operands it does not read it, like `xor`
    commutes: bool  # its first two operands may change places, but for where the result goes
    read_widths: dict[Port, int]  # how many low bits of each source matter

    @property
    def sources(self) -> list[Port]:
        return [port for port in self.reads if is_register(port)]

    @property
    def results(self) -> list[Port]:
        return [port for port in self.writes if is_register(port)]


def is_register(port: Port) -> bool:
    return isinstance(port, int) or port in ALL_REGISTERS


@cache
def roles_of(form: Form) -> Roles:
    effect = form.effect
    ports: dict[str, Port] = {location: location for location in WIDTHS}
    immediates = {}
    for each in form.parameters:
        if each.kind.category in REGISTER_CATEGORIES:
            ports[each.variable.name] = each.position
        elif each.kind.category is Category.IMMEDIATE and not form.is_vector:
            immediates[each.variable] = const(_TYPICAL_IMMEDIATE, each.width)
    typical = substitution(immediates)

    def read_by(expression: Expr) -> list[Port]:
        return [ports[each.name] for each in variables([expression]) if each.name in ports]

    reads = [port for each in effect.expressions[len(effect.writes) :] for port in read_by(each)]
    kept: list[Port] = []
    garbled: list[Port] = []
    for write in effect.writes:
        value = typical(write.value)
        used = read_by(value)
        if write.target in FLAGS:
            if write.target in used and _may_be_unchanged(value, str(write.target)):
                used.remove(write.target)
                kept.append(write.target)
            if is_undefined(value):
                garbled.append(write.target)
        elif value.width < 64:
            kept.append(write.target)
        reads += used
    pair = form.parameters[-2:] if len(form.kinds) == 2 + form.is_vex else []
    is_binary = sum(each.position in reads and each.kind == pair[0].kind for each in pair) == 2
    first, second = (each.variable for each in pair) if is_binary else (FALSE, FALSE)
    merged, swapped = substitution({second: first}), substitution({first: second, second: first})
    return Roles(
        reads=tuple(dict.fromkeys(reads)),
        writes=tuple(dict.fromkeys(write.target for write in effect.writes)),
        kept=tuple(dict.fromkeys(kept)),
        garbled=tuple(garbled),
        cancels=is_binary and first not in variables(map(merged, effect.expressions)),
        commutes=is_binary and not form.is_vex and _is_symmetric(form, swapped),
        read_widths={
            ports[each.name]: _width_read(each, effect.expressions)
            for each in variables(effect.expressions)
            if each.name in ports
        },
    )


def _may_be_unchanged(value: Expr, flag: str) -> bool:
    return value.op is Op.ITE and any(choice.name == flag for choice in value.args[1:])


def _is_symmetric(form: Form, swapped: Callable[[Expr], Expr]) -> bool:
    """The carry is left out: that of a sum is symmetric too, but is not spelled so."""
    values = [write.value for write in form.effect.writes if write.target != "cf"]
    is_informative = any(not is_undefined(value) for value in values)
    return is_informative and all(swapped(value) is value for value in values)


def _width_read(variable: Expr, roots: list[Expr]) -> int:
    if variable in roots:
        return variable.width
    users = (node for node in walk(roots) if variable in node.args)
    return max(n.value + n.width if n.op is Op.EXTRACT else variable.width for n in users)
