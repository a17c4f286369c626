"""A form with its operands filled in."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from stoke.isa.bitvector.expr import Expr, const, substitution, var, variables
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.effect import ADDRESS, Effect, Write, is_undefined
from stoke.isa.forms.features import Features
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import Category, Immediate, Label, Memory, Operand
from stoke.isa.forms.registers import EVEX_VECTOR, WIDTHS, Register
from stoke.isa.semantics import FORMS, VECTOR_FORMS, extended_forms_of

_FLOAT_ARITHMETIC = re.compile(
    r"v?(h?add|h?sub|addsub|mul|div|sqrt|min|max|round|cmp\w*|u?comi|dp)[sp][sd]|v?cvt.*|vfn?m.*"
    "|v(rndscale|reduce|get(exp|mant)|range|scalef|fixupimm|fpclass).*"
)


@dataclass(frozen=True, slots=True)
class Instruction:
    """Make one with `build`, which picks the form and refuses what cannot be encoded."""

    form: Form
    operands: tuple[Operand, ...] = ()

    @property
    def mnemonic(self) -> str:
        return self.form.mnemonic

    @property
    def memory(self) -> Memory | None:
        position = self.form.memory_position
        operand = None if position is None else self.operands[position]
        return operand if isinstance(operand, Memory) else None

    @property
    def label(self) -> Label | None:
        operand = self.operands[0] if self.form.is_jump else None
        return operand if isinstance(operand, Label) else None

    @property
    def wide_registers(self) -> dict[str, int]:
        """The vector registers that it names at more than 128 bits, with that width."""
        registers = (each for each in self.operands if isinstance(each, Register))
        return {each.location: each.width for each in registers if each.width > 128}

    @property
    def is_evex(self) -> bool:
        """Whether only AVX-512 can encode it."""
        registers = (each for each in self.operands if isinstance(each, Register))
        return self.form.is_evex or (
            self.form.is_vector and any(each.location in EVEX_VECTOR for each in registers)
        )

    @property
    def features(self) -> Features:
        """The extensions that it needs, without those that they imply."""
        return (self.is_evex and self.form.evex_features) or self.form.features

    @property
    def uses_stack_plainly(self) -> bool:
        """Whether rsp, if it uses that at all, is only the base of an access at a fixed offset."""
        memory, names = self.memory, (getattr(each, "location", None) for each in self.operands)
        if "rsp" in self.writes or "rsp" in names:
            return False
        is_slot = memory and memory.width and not (memory.index or memory.thread_local)
        return "rsp" not in self.reads or bool(is_slot and not self.mnemonic.startswith("bt"))

    @property
    def is_float_arithmetic(self) -> bool:
        """Whether MXCSR may decide its result, or it may raise a floating-point exception."""
        return self.form.is_vector and bool(_FLOAT_ARITHMETIC.fullmatch(self.mnemonic))

    @property
    def effect(self) -> Effect:
        """The form's effect on these operands: one write of the whole of each changed location."""
        return _analyse(self).effect

    @property
    def reads(self) -> frozenset[str]:
        """The locations that its results depend on, also one that it only partly overwrites."""
        return _analyse(self).reads

    @property
    def writes(self) -> frozenset[str]:
        return _analyse(self).writes

    @property
    def leaves_undefined(self) -> frozenset[str]:
        """The locations of which some bit is undefined afterwards, on some input."""
        return _analyse(self).undefined


def forms_of(mnemonic: str) -> tuple[Form, ...]:
    """Without the extended ones, if it has others."""
    return _basic_forms_of(mnemonic) or extended_forms_of(mnemonic)


def every_form_of(mnemonic: str) -> Iterator[Form]:
    yield from _basic_forms_of(mnemonic)
    yield from extended_forms_of(mnemonic)


@cache
def _basic_forms_of(mnemonic: str) -> tuple[Form, ...]:
    forms = (*FORMS.values(), *VECTOR_FORMS.values())
    return tuple(form for form in forms if form.mnemonic == mnemonic)


def build(mnemonic: str, *operands: Operand) -> Instruction:
    """Raises `UnsupportedError` if there is no such instruction."""
    for form in every_form_of(mnemonic):
        pairs = list(zip(form.kinds, operands, strict=False))
        if len(form.kinds) == len(operands) and all(kind.accepts(each) for kind, each in pairs):
            normal = tuple(
                Immediate(each.value & mask(kind.width)) if isinstance(each, Immediate) else each
                for kind, each in pairs
            )
            instruction = Instruction(form, normal)
            if obstacle := _obstacle(instruction):
                raise UnsupportedError(obstacle)
            return instruction
    raise UnsupportedError(
        f"`{mnemonic}` is not modelled" + (" with these operands" if forms_of(mnemonic) else "")
    )


def _obstacle(instruction: Instruction) -> str | None:
    """Why x86-64 has no such instruction, or why its form's effect would be wrong for it."""
    registers = [operand for operand in instruction.operands if isinstance(operand, Register)]
    memory = instruction.memory or Memory(0)
    if any(r.offset for r in registers) and any(r.needs_rex for r in registers + memory.registers):
        return "ah, bh, ch and dh cannot stand beside a register that needs a REX prefix"
    if instruction.is_evex and not instruction.form.evex_features:
        return "it has no form for the vector registers from 16 up"
    if memory.index and memory.index.location == "rsp":
        return "rsp cannot be an index"
    address_widths = {register.width for register in memory.registers}
    if memory.scale not in (1, 2, 4, 8) or address_widths not in (set(), {32}, {64}):
        return "no such addressing mode"
    if memory.displacement != signed(memory.displacement, 32):
        return "a 64-bit absolute address is not modelled"
    if memory.symbol and memory.registers:
        return "a symbol beside an address register is not modelled"
    if memory.thread_local and instruction.form.kinds[-1].category is Category.ADDRESS:
        return "a segment on `lea` is not modelled"
    if instruction.mnemonic == "pop" and memory.base and memory.base.location == "rsp":
        return "`pop` to an address that depends on rsp is not modelled"
    if instruction.mnemonic in ("bt", "bts", "btr", "btc") and registers and 32 in address_widths:
        return "a bit offset from a 32-bit address, which wraps around, is not modelled"
    return None


@dataclass(frozen=True, slots=True)
class _Analysis:
    effect: Effect
    reads: frozenset[str]
    writes: frozenset[str]
    undefined: frozenset[str]


@lru_cache(maxsize=1 << 15)
def _analyse(instruction: Instruction) -> _Analysis:
    effect = bind(instruction, {})
    return _Analysis(
        effect,
        reads=frozenset(v.name for v in variables(effect.expressions) if v.name in WIDTHS),
        writes=frozenset(str(write.target) for write in effect.writes),
        undefined=frozenset(
            str(write.target)
            for write in effect.writes
            if any(map(is_undefined, variables([write.value])))
        ),
    )


def _known_low_bits(memory: Memory) -> dict[Expr, Expr]:
    alignment = memory.symbol.alignment if memory.symbol and not memory.thread_local else 1
    counts = range(1, alignment.bit_length())
    return {ADDRESS.low(count): const(memory.displacement, count) for count in counts}


def bind(instruction: Instruction, constants: Mapping[int, Expr]) -> Effect:
    """Its effect, with these words for the immediates or displacements at their positions."""
    bindings: dict[Expr, Expr] = {}
    locations: dict[int | str, str] = {}
    for parameter, operand in zip(instruction.form.parameters, instruction.operands, strict=True):
        match operand:
            case Register(location=location):
                bindings[parameter.variable] = var(location, WIDTHS[location])
                locations[parameter.position] = location
            case Immediate() if parameter.position in constants:
                bindings[parameter.variable] = constants[parameter.position].low(parameter.width)
            case Memory() if parameter.position in constants:
                start = replace(operand, displacement=0).address
                bindings[ADDRESS] = start + constants[parameter.position]
            case Immediate(value):
                bindings[parameter.variable] = const(value, parameter.width)
            case Memory():
                bindings[ADDRESS] = operand.address
                bindings |= _known_low_bits(operand)
    bound, template = substitution(bindings), instruction.form.effect

    results: dict[str, Expr] = {}
    for write in template.writes:
        location = locations.get(write.target, str(write.target))
        before = results.get(location, var(location, WIDTHS[location]))
        results[location] = before.with_bits(write.offset, bound(write.value))
    load, store = (each and each.rewritten(bound) for each in (template.load, template.store))
    writes = tuple(
        Write(location, 0, value)
        for location, value in sorted(results.items())
        if not (value.op is Op.VAR and value.name == location)
    )
    return Effect(writes, load, store, bound(template.faults), bound(template.jumps))
