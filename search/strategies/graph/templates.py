"""Instructions without their registers, and how the chain's allocation fills them in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.code.encode import encode_instruction
from stoke.isa.code.instruction import Instruction, build, forms_of
from stoke.isa.compiled.struct import allocate
from stoke.isa.cost.layout import CONSTANT_BASE, place_of
from stoke.isa.cost.operations import REGISTER_NUMBERS, row_number
from stoke.isa.cost.table import row_name
from stoke.isa.forms.features import LEVELS
from stoke.isa.forms.operands import Category, Immediate, Memory, Operand
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, VECTOR, Register, part_of
from stoke.isa.forms.roles import Port, roles_of
from stoke.isa.ir.graph import BASE, INDEX, NoDataflow, is_vector_port
from stoke.isa.ir.moves import build_if_possible, is_plain_move, with_register_for_memory
from stoke.search.strategies.graph import layout
from stoke.search.strategies.graph.layout import MOST_INPUTS, MOST_OUTPUTS, NONE, TemplateRecord

LOCATIONS = (*GENERAL, *VECTOR)  # by the chain's numbers
FOR_ALL_VECTORS = LEVELS["x86-64-v4"]  # the chain uses those from 16 up only with all of this

_BESIDE_HIGH_BYTES = 0b1111
_SAMPLE_MEMORY = Memory(64, REGISTERS["rsi"], displacement=8)
_SAMPLE_CONSTANT = 1 << 20


def flag_mask(ports: Sequence[Port]) -> int:
    return sum(1 << bit for bit, flag in enumerate(FLAGS) if flag in ports)


@dataclass(frozen=True, eq=False)
class Template:
    """`inputs` and `outputs` are the pattern's ports that get a register.

    The operand at `memory_position` may be replaced by wherever a value is in memory.
    """

    pattern: Instruction
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    commutes: bool = False
    takes_immediate: bool = False  # for its last input
    untied: "Template | None" = None
    quiet: "Template | None" = None
    memory_position: int = NONE
    memory_width: int = 0

    @cached_property
    def clobbers(self) -> int:
        return flag_mask(roles_of(self.pattern.form).writes)

    @cached_property
    def row(self) -> str:
        return row_name(self._sample(layout.IN_REGISTER))

    def instruction(
        self, registers: Mapping[Port, str], folded: Memory | int | None = None
    ) -> Instruction:
        """`folded` stands for the input that is in no register."""
        operands = [
            each if kind.only else _placed(each, registers, position)
            for position, (kind, each) in enumerate(
                zip(self.pattern.form.kinds, self.pattern.operands, strict=True)
            )
        ]
        if isinstance(folded, Memory):
            operands[self.memory_position] = replace(folded, width=self.memory_width)
        elif folded is not None and isinstance(address := operands[-1], Memory):
            operands[-1] = Memory(0, address.base, displacement=signed(folded, 32))
        elif folded is not None:
            operands[-1] = Immediate(folded & mask(self._width))
        return _built(self.pattern.mnemonic, *operands)

    @cached_property
    def record(self) -> bytes:
        """All but its links to other templates and the place of its memory operand."""
        if len(self.inputs) > MOST_INPUTS or len(self.outputs) > MOST_OUTPUTS:
            raise NoDataflow(f"`{self.pattern.form.name}` has too many operands")
        record, inputs, effect = allocate(TemplateRecord, 1), self.inputs, self.pattern.form.effect
        unused = [0] * (MOST_INPUTS - len(inputs))
        allowed = [*map(self._allowed, inputs), *unused, *map(self._allowed, self.outputs)]
        record["allowed"][0, : len(allowed)] = allowed
        record["tied"] = NONE
        for k, port in enumerate(self.outputs):
            record["tied"][0, k] = inputs.index(port) if port in inputs else NONE
        record["input_count"], record["output_count"] = len(inputs), len(self.outputs)
        if effect.load or effect.store:
            record["address_inputs"] = sum(1 << inputs.index(p) for p in {BASE, INDEX} & {*inputs})
        record["clobbers"], record["commutes"] = self.clobbers, self.commutes
        position = self.memory_position
        record["folds"] = inputs.index(position) if position in inputs else NONE
        record["fold_size"] = self.memory_width // 8
        if self.takes_immediate:
            record["folds"], record["immediate_width"] = len(inputs) - 1, self._width
        record["place"] = place_of(CONSTANT_BASE, 0)
        for mode, is_possible in enumerate((True, position != NONE, self.takes_immediate)):
            if is_possible:
                sample = self._sample(mode)
                record["rows"][0, mode] = row_number(row_name(sample))
                record["sizes"][0, mode] = len(encode_instruction(sample))
        return record.tobytes()

    @property
    def _width(self) -> int:
        return self.pattern.form.kinds[0].width

    def _allowed(self, port: Port) -> int:
        if port in LOCATIONS:
            return 1 << REGISTER_NUMBERS[str(port)]
        if any(kind.category is Category.HIGH_BYTE for kind in self.pattern.form.kinds):
            return _BESIDE_HIGH_BYTES
        if not is_vector_port(self.pattern, port):
            return layout.GENERAL_FILE
        form = self.pattern.form
        reaches_all = form.is_evex or (form.evex_features and form.evex_features <= FOR_ALL_VECTORS)
        return layout.VECTOR_FILE if reaches_all else layout.VEX_FILE

    def _sample(self, mode: int) -> Instruction:
        registers = {
            port: VECTOR[n + 1] if is_vector_port(self.pattern, port) else GENERAL[(n + 1) % 4]
            for n, port in enumerate(dict.fromkeys((*self.inputs, *self.outputs)))
        }
        return self.instruction(registers, (None, _SAMPLE_MEMORY, _SAMPLE_CONSTANT)[mode])


_built = lru_cache(maxsize=1 << 15)(build)


def _placed(operand: Operand, registers: Mapping[Port, str], position: int) -> Operand:
    """An operand that is not read, as in `xor eax, eax`, names the result's register."""
    if isinstance(operand, Register):
        location = registers.get(position) or registers.get(0, operand.location)
        is_alike = (location in VECTOR) == (operand.location in VECTOR)
        return part_of(location, operand.width, operand.offset) if is_alike else operand
    if isinstance(operand, Memory):
        base, index = (
            part_of(registers[port], each.width) if each and port in registers else each
            for port, each in ((BASE, operand.base), (INDEX, operand.index))
        )
        return replace(operand, base=base, index=index)
    return operand


@lru_cache(maxsize=1 << 14)
def template_for(
    pattern: Instruction, inputs: tuple[Port, ...], commutes: bool = False
) -> Template:
    """For any instruction. It may fold an input if it has a form that reads that from memory."""
    outputs = tuple(roles_of(pattern.form).results)
    if pattern.mnemonic in ("mul", "imul", "mulx") and len(outputs) == 2:
        outputs = (1, 0) if pattern.mnemonic == "mulx" else ("rax", "rdx")
    template = Template(pattern, inputs, outputs, commutes)
    for position in () if pattern.memory else sorted(inputs, key=str, reverse=True):
        is_source = isinstance(position, int) and position not in outputs
        if is_source and (width := _memory_width(pattern, int(position))):
            return replace(template, memory_position=int(position), memory_width=width)
    return template


def _memory_width(pattern: Instruction, position: int) -> int:
    for form in forms_of(pattern.mnemonic):
        kind = form.kinds[position] if len(form.kinds) == len(pattern.operands) else None
        if kind and kind.category is Category.MEMORY and form.effect.faults is FALSE:
            operands = list(pattern.operands)
            operands[position] = Memory(kind.width, REGISTERS["rax"])
            folded = build_if_possible(pattern.mnemonic, *operands)
            if folded and not form.effect.store and with_register_for_memory(folded) == pattern:
                return kind.width
    return 0


@cache
def transfer(pattern: Instruction) -> Template:
    """A plain move, whose memory operand is a value's source or its spill slot."""
    assert pattern.memory and is_plain_move(pattern.form)
    position = pattern.operands.index(pattern.memory)
    inputs, outputs = ((), (0,)) if position else ((1,), ())
    return Template(
        pattern, inputs, outputs, memory_position=position, memory_width=pattern.memory.width
    )


@lru_cache(maxsize=1 << 14)
def scalar(mnemonic: str, width: int, registers: int, immediate: int | None = None) -> Template:
    """An instruction on so many general registers of one width, and perhaps an immediate."""
    constant = [] if immediate is None else [Immediate(immediate)]
    pattern = build(mnemonic, *[part_of("rax", width)] * registers, *constant)
    roles = roles_of(pattern.form)
    inputs = sorted({*roles.sources, *set(roles.kept).difference(FLAGS)}, key=_implicit_first)
    commutes = mnemonic in _COMMUTATIVE and len(inputs) == 2
    template = template_for(pattern, tuple(inputs), commutes)
    if mnemonic == "add":
        untied = replace(address(width), takes_immediate=True, commutes=True)
        return replace(template, takes_immediate=True, untied=untied)
    quiet = scalar("adcx", width, 2) if mnemonic == "adc" else None
    return replace(template, takes_immediate=mnemonic in _WITH_IMMEDIATE, quiet=quiet)


_COMMUTATIVE = ("add", "adc", "adcx", "adox", "and", "or", "xor", "imul", "mul", "mulx", "test")
_WITH_IMMEDIATE = ("adc", "sub", "sbb", "and", "or", "xor", "cmp")


def _implicit_first(port: Port) -> int:
    return port if isinstance(port, int) else -1


@lru_cache(maxsize=1 << 12)
def address(
    width: int, scale: int = 1, displacement: int = 0, *, has_base: bool = True
) -> Template:
    """`lea`, of a base and an index."""
    rax = REGISTERS["rax"]
    memory = Memory(0, rax if has_base else None, rax, scale, signed(displacement, 32))
    return Template(
        build("lea", part_of("rax", width), memory), (BASE, INDEX)[not has_base :], (0,)
    )


@cache
def on_itself(mnemonic: str, width: int) -> Template:
    """`xor` or `sbb` of a register with itself, which does not depend on it."""
    return Template(build(mnemonic, *[part_of("rax", width)] * 2), (), (0,))


@lru_cache(maxsize=1 << 12)
def constant_load(value: int) -> Template:
    template = scalar("mov", 64 if value >> 32 else 32, 1, value)
    return template if value else replace(on_itself("xor", 32), quiet=template)
