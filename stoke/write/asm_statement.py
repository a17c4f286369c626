"""A program as one `asm` statement, with the C that binds its operands."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.abi import WIN64, Abi
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.code.signature import TYPE_WIDTHS, Prototype, Signature, pieces_of
from stoke.isa.code.syntax import Syntax
from stoke.isa.forms.operands import Label
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS, VECTOR
from stoke.read.elf.references import narrow_constant, with_memory
from stoke.write.assembly import code_lines, data_lines
from stoke.write.c_types import TYPES, declaration, register_types, returned, taken_apart

_COPY = "_COPY_NUMBER_"  # stands for `%=`, which differs in each inlined copy


class AsmStatement:
    """`code` is the program as the statement spells it."""

    def __init__(
        self, program: Program, signature: Signature, abi: Abi, declared: Prototype
    ) -> None:
        self.code = _without_returns(program)
        self._signature, self._abi, self._declared = signature, abi, declared

    @property
    def is_possible(self) -> bool:
        signature, code = self._signature, self.code
        arguments, is_windows = self._abi.arguments(signature), self._abi.name == WIN64.name
        pieces = [pieces_of(each) for each in (signature.result, *signature.arguments)]
        is_by_address = any(
            not set(each) <= set(TYPES)
            or (is_windows and sum(TYPE_WIDTHS[piece] for piece in each) > 64)
            for each in pieces
        )
        is_empty = signature.result == "{}"
        on_stack = any(isinstance(each.place, int) for each in arguments)
        has_frame = any("rsp" in each.reads or {"rsp", "rbp"} & each.writes for each in code)
        memories = (each.memory for each in code if each.memory and each.memory.symbol)
        only_constants = all(m.symbol and m.symbol.data and m.width for m in memories)
        return only_constants and not (is_by_address or is_empty or on_stack or has_frame)

    def lines(self) -> Iterator[str]:
        written = {name for each in self.code for name in each.writes}
        results = [each.location for each in self._abi.results(self._signature)]
        read = {*results, *(name for each in self.code for name in each.reads)}
        outputs, inputs, bound = [], [], set(results)
        statements, arguments = self._arguments()
        yield from statements
        for location, c_type, value in arguments:
            if location not in read:
                yield f"(void){value};"
                continue
            yield f"{_bound(c_type, f'in_{location}', location)} = {value};"
            bound.add(location)
            if location in written and location not in results:
                outputs.append(f'"+{_class(location)}"(in_{location})')
            else:
                inputs.append(f'"{_class(location)}"(in_{location})')
        for location, piece in zip(results, pieces_of(self._signature.result), strict=True):
            yield f"{_bound(TYPES[piece], f'out_{location}', location)};"
            outputs.append(f'"={_class(location)}"(out_{location})')

        clobbers = [x.replace("zmm", "xmm") for x in ALL_REGISTERS if x in written - bound]
        clobbers += ["cc"] if written & set(FLAGS) else []
        clobbers += ["memory"] if self._touches_memory() else []
        may_fault = self._touches_memory() or any(e.effect.faults is not FALSE for e in self.code)
        yield "__asm__ __volatile__(" if may_fault else "__asm__("
        yield from indented(c_string(_templated(line)) for line in self._inlined_lines() or [""])
        yield from indented(f": {', '.join(each)}".strip() for each in (outputs, inputs))
        yield from indented([f": {', '.join(map(_quoted, clobbers))}".strip() + ");"])
        if values := [f"out_{each}" for each in results]:
            yield from returned(values, self._signature.result, self._declared.result)

    def _arguments(self) -> tuple[list[str], list[tuple[str, str, str]]]:
        """What takes the parameters apart, and the location, type and value of each piece."""
        statements, pieces = list[str](), list[tuple[str, str, str]]()
        placed = self._abi.parameters(self._signature)
        for number, passed in enumerate(self._signature.arguments):
            conversion = taken_apart(f"a{number}", passed, self._declared.parameters[number])
            statements += conversion.statements if placed[number] else [f"(void)a{number};"]
            places = (str(each.place) for each in placed[number])
            pieces += zip(places, register_types(passed), conversion.values, strict=True)
        return statements, pieces

    def _touches_memory(self) -> bool:
        accesses = (each for each in self.code if each.effect.load or each.effect.store)
        return any(not (each.memory and each.memory.symbol) for each in accesses)

    def _inlined_lines(self) -> list[str]:
        code = Program(tuple(map(_with_own_constant, self.code)))
        lines = code_lines(code, Syntax.ATT, f".Lstoke{_COPY}_")
        for symbol in code.symbols:
            data = data_lines(symbol.name, symbol.data or b"")
            lines += [".pushsection .rodata", *data, ".popsection"]
        return lines


def _without_returns(program: Program) -> Program:
    """It ends by running off its end, and has no landing pad."""
    start = sum(each.mnemonic == "endbr64" for each in program.instructions[:1])
    stop = len(program.instructions) - sum(e.mnemonic == "ret" for e in program.instructions[-1:])

    def inlined(instruction: Instruction) -> Instruction:
        if instruction.mnemonic == "ret":
            return build("jmp", Label(stop - start))
        if label := instruction.label:
            return build(instruction.mnemonic, Label(max(min(label.index, stop) - start, 0)))
        return narrow_constant(instruction)

    return Program(tuple(map(inlined, program.instructions[start:stop])))


def _with_own_constant(instruction: Instruction) -> Instruction:
    memory = instruction.memory
    if not (memory and memory.symbol):
        return instruction
    symbol = replace(memory.symbol, name=f"{memory.symbol.name}_{_COPY}")
    return with_memory(instruction, replace(memory, symbol=symbol))


def _bound(c_type: str, name: str, location: str) -> str:
    letter = {TYPES["v256"]: "y", TYPES["v512"]: "z"}.get(c_type, "x")
    register = location.replace("z", letter)
    return f'register {declaration(c_type, name)} __asm__("{register}")'


def _class(location: str) -> str:
    return "x" if location in VECTOR else "r"


def _templated(line: str) -> str:
    return re.sub("[%{}]", r"%\g<0>", line).replace(_COPY, "%=")


def c_string(line: str) -> str:
    return _quoted(re.sub(r'["\\?]', r"\\\g<0>", line) + r"\n")


def _quoted(text: str) -> str:
    return f'"{text}"'


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)
