"""Instructions that act on a condition, or on the flags themselves."""

from collections.abc import Callable

from stoke.isa.bitvector.expr import TRUE, Expr, const, ite
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.forms.features import Feature
from stoke.isa.forms.form import NO_BYTES, instruction
from stoke.isa.forms.registers import FLAG_BITS

# In the order of their encodings: each is followed by its opposite.
CONDITIONS = (
    *("o", "no", "b", "ae", "e", "ne", "be", "a"),
    *("s", "ns", "p", "np", "l", "ge", "le", "g"),
)

_TESTS: dict[str, Callable[[Machine], Expr]] = {
    "o": lambda m: m["of"],
    "b": lambda m: m["cf"],
    "e": lambda m: m["zf"],
    "be": lambda m: m["cf"] | m["zf"],
    "s": lambda m: m["sf"],
    "p": lambda m: m["pf"],
    "l": lambda m: m["sf"] ^ m["of"],
    "le": lambda m: (m["sf"] ^ m["of"]) | m["zf"],
}


def opposite(condition: str) -> str:
    return CONDITIONS[CONDITIONS.index(condition) ^ 1]


def _holds(m: Machine, condition: str) -> Expr:
    return _TESTS[condition](m) if condition in _TESTS else ~_TESTS[opposite(condition)](m)


def _define_conditionals(condition: str) -> None:
    @instruction(f"set{condition}", "r8/m8")
    def set_byte(m: Machine, dst: Parameter) -> None:
        m[dst] = _holds(m, condition).zext(8)

    @instruction(f"cmov{condition}", "r, r/m", widths=NO_BYTES)
    def move_if(m: Machine, dst: Parameter, src: Parameter) -> None:
        m[dst] = ite(_holds(m, condition), m[src], m[dst])

    @instruction(f"j{condition}", "label")
    def jump_if(m: Machine, _: Parameter) -> None:
        m.jump_if(_holds(m, condition))


for _condition in CONDITIONS:
    _define_conditionals(_condition)


@instruction("jmp", "label")
def jump(m: Machine, _: Parameter) -> None:
    m.jump_if(TRUE)


@instruction("stc")
def set_carry(m: Machine) -> None:
    m.set_flags(cf=1)


@instruction("clc")
def clear_carry(m: Machine) -> None:
    m.set_flags(cf=0)


@instruction("cmc")
def complement_carry(m: Machine) -> None:
    m.set_flags(cf=~m["cf"])


_LOW_FLAG_BITS = {flag: bit for flag, bit in FLAG_BITS.items() if bit < 8}


@instruction("lahf", needs=Feature.SAHF)
def load_flags(m: Machine) -> None:
    byte = const(0b10, 8)
    for flag, bit in _LOW_FLAG_BITS.items():
        byte |= m[flag].zext(8) << bit
    m["ah"] = byte


@instruction("sahf", needs=Feature.SAHF)
def store_flags(m: Machine) -> None:
    m.set_flags(TRUE, **{flag: m["ah"].bit(bit) for flag, bit in _LOW_FLAG_BITS.items()})
