"""A program as a C function of inline assembly, for gcc and clang.

Code that keeps off the stack becomes one `asm` statement that a compiler can inline. Any other
becomes a naked function, since an `asm` statement knows neither its red zone nor its alignment.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.abi import WIN64
from stoke.isa.code.constants import PRIVATE_CONSTANT, digest, private_constant
from stoke.isa.code.contract import Contract
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.code.signature import TYPE_WIDTHS, pieces_of
from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import InputError
from stoke.isa.forms.operands import Label, Symbol
from stoke.isa.forms.registers import FLAGS, GENERAL, VECTOR
from stoke.read.elf.names import plain_name
from stoke.read.elf.references import narrow_constant, split_suffix, with_memory
from stoke.read.function import Function
from stoke.write.assembly import code_lines, constant_lines, data_lines
from stoke.write.c_types import (
    TYPES,
    c_name,
    declaration,
    prototype_for,
    register_types,
    returned,
    taken_apart,
)
from stoke.write.disassembly import Disassembly
from stoke.write.linkage import declaration_lines, label_for
from stoke.write.moving import hands_out, is_private
from stoke.write.unwinding import notes_for, with_notes

_COPY = "_COPY_NUMBER_"  # stands for `%=`, which differs in each inlined copy
_NAKED = "__attribute__((naked, noinline, unused, no_stack_protector"
_CFI = "STOKE_CFI"  # an unwind directive is an error where the compiler opens no frame
_CFI_MACRO = ["#ifdef __GCC_HAVE_DWARF2_CFI_ASM", f"#define {_CFI}(text) text", "#else"]
_CFI_MACRO += [f"#define {_CFI}(text)", "#endif"]
_STRING = re.compile(r'^ +"(.*)\\n"$', re.MULTILINE)


class Header:
    """Raises `InputError` if C cannot call the program. `code` is a program as it is spelled."""

    def __init__(
        self,
        name: str,
        program: Program | Disassembly,
        contract: Contract,
        origin: Function | None = None,
    ) -> None:
        if contract.signature is None:
            raise InputError("a C header needs the function's types: give --sig, as in 'u32(u32)'")
        stores = not isinstance(program, Program) or any(each.effect.store for each in program)
        self._declared = prototype_for(contract.signature, stores=stores)
        self._name, self._label = self._declared.name or c_name(name), c_name(name)
        self._contract, self._signature = contract, contract.signature
        self._is_windows = contract.abi.name == WIN64.name
        self._results = contract.abi.results(contract.signature)
        if any(each.mask & ~contract.live_out.get(each.location, 0) for each in self._results):
            raise InputError("a C header returns the result of --sig, which --live-out leaves out")
        if CODE_ORIGIN in program.symbols:
            raise InputError("a C header cannot hold an address that is relative to the old code")
        if isinstance(program, Program) and origin:
            program = Program(
                tuple(_with_private_table(each, origin, contract) for each in program)
            )
        self._origin, self._whole = origin, program
        self.code, self._is_inline = Program(()), False
        if isinstance(program, Program):
            statement = _without_returns(program)
            self._is_inline = self._can_inline(statement)
            if not (self._is_inline or program.is_function):
                raise InputError("a snippet that uses the stack or a variable makes no C function")
            self.code = statement if self._is_inline else program

    def text(self) -> str:
        declared, guard = self._declared, f"STOKE_{self._label}_H"
        lines = [f"#ifndef {guard}", f"#define {guard}", ""]
        needed = {"#include <stdint.h>", *declared.preamble}
        needed |= {"#include <immintrin.h>"} if re.search(r"v\d", str(self._signature)) else set()
        lines += [*sorted(needed), ""]
        lines += [f"/* Include this where {each} is defined. */" for each in declared.foreign_types]
        lines += [f"/* Only where {each.text}. */" for each in self._contract.assumptions]
        lines += [f"namespace {each} {{" for each in declared.namespaces]
        if self._is_inline:
            is_marked = self._is_windows and self._signature.prototype is not None
            lines += ["__attribute__((ms_abi))"] if is_marked else []
            lines += [f"static inline {self._prototype()}", "{", *_indented(self._statement())]
        else:
            convention = ", ms_abi" if self._is_windows else ""
            prototype = self._prototype(" __attribute__((unused))")
            body = list(self._whole_body())
            lines += _CFI_MACRO if any(_CFI in each for each in body) else []
            lines += self._static_variables()
            if isinstance(self._whole, Program):
                lines += [f"{_NAKED}{convention}))", f"static {prototype}", "{"]
            else:
                # A compiler takes `asm` for code that cannot throw, unless the function is weak.
                label = f"{self._label}.{digest(str(body).encode())}"
                marks = f'{_NAKED}{convention}, weak, visibility("hidden")))'
                lines += [marks, f'{prototype} __asm__("{label}");', marks, prototype, "{"]
            lines += _indented(body)
        return "\n".join([*lines, *"}" * (1 + len(declared.namespaces)), "", "#endif", ""])

    @property
    def shared_tables(self) -> list[Symbol]:
        """The global tables that it only names, since the including file may define them later."""
        tables = (each for each in self._whole.symbols if each.data and self._origin)
        return [each for each in tables if not each.name.startswith(PRIVATE_CONSTANT)]

    def _can_inline(self, code: Program) -> bool:
        signature, arguments = self._signature, self._contract.arguments
        pieces = [pieces_of(each) for each in (signature.result, *signature.arguments)]
        is_by_address = any(
            not set(each) <= set(TYPES)
            or (self._is_windows and sum(TYPE_WIDTHS[piece] for piece in each) > 64)
            for each in pieces
        )
        is_empty = signature.result == "{}"
        on_stack = any(isinstance(each.place, int) for each in arguments)
        has_frame = any("rsp" in each.reads or {"rsp", "rbp"} & each.writes for each in code)
        memories = (each.memory for each in code if each.memory and each.memory.symbol)
        only_constants = all(m.symbol and m.symbol.data and m.width for m in memories)
        return only_constants and not (is_by_address or is_empty or on_stack or has_frame)

    def _prototype(self, attribute: str = "") -> str:
        parameters = (
            declaration(each.text, f"a{number}") + attribute
            for number, each in enumerate(self._declared.parameters)
        )
        listed = ", ".join(parameters) or "void"
        return declaration(self._declared.result.text, f"{self._name}({listed})")

    def _static_variables(self) -> Iterator[str]:
        """A compiler sees no use in a naked function, and would drop or fold them."""
        names = (split_suffix(each)[0] for each in self._whole.symbols if each.data is None)
        for number, name in enumerate(names):
            if self._origin and is_private(self._origin, name):
                pointer = f"static const volatile void *const stoke_{self._label}_{number}"
                yield f"__attribute__((used)) {pointer} = &{plain_name(name)};"

    def _whole_body(self) -> Iterator[str]:
        whole = self._whole
        lines = declaration_lines(whole.symbols, self._origin)
        if isinstance(whole, Program):
            code = code_lines(whole, Syntax.ATT, label_prefix(self._label))
            lines += with_notes(code, notes_for(whole, self._contract.abi) or [])
        else:
            lines += [*whole.code(), *whole.tables()]
        for symbol in (each for each in whole.symbols if each not in self.shared_tables):
            if definition := constant_lines([symbol]):
                lines += [f".ifndef {label_for(symbol.name)}", *definition, ".previous", ".endif"]
        strings = (f"{_CFI}({_string(x)})" if x.startswith(".cfi_") else _string(x) for x in lines)
        yield from ("__asm__(", *_indented(strings), ");")

    def _statement(self) -> Iterator[str]:
        written = {name for each in self.code for name in each.writes}
        results = [each.location for each in self._results]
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

        clobbers = [
            each.replace("ymm", "xmm") for each in (*GENERAL, *VECTOR) if each in written - bound
        ]
        clobbers += ["cc"] if written & set(FLAGS) else []
        clobbers += ["memory"] if self._touches_memory() else []
        may_fault = self._touches_memory() or any(e.effect.faults is not FALSE for e in self.code)
        yield "__asm__ __volatile__(" if may_fault else "__asm__("
        yield from _indented(_string(_templated(line)) for line in self._inlined_lines() or [""])
        yield from _indented(f": {', '.join(each)}".strip() for each in (outputs, inputs))
        yield from _indented([f": {', '.join(map(_quoted, clobbers))}".strip() + ");"])
        if values := [f"out_{each}" for each in results]:
            yield from returned(values, self._signature.result, self._declared.result)

    def _arguments(self) -> tuple[list[str], list[tuple[str, str, str]]]:
        """What takes the parameters apart, and the location, type and value of each piece."""
        statements, pieces = list[str](), list[tuple[str, str, str]]()
        placed = self._contract.abi.parameters(self._signature)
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


def label_prefix(name: str) -> str:
    """The labels of a naked function share a file with those of others."""
    return f".L{c_name(name)}_"


def assembly_in(header: str) -> str:
    """What a compiler hands to the assembler for a header of ours, as one function."""
    text = re.sub(r"\\(.)", r"\1", "\n".join(_STRING.findall(header)))
    if _NAKED not in header:
        text = re.sub("%(.)", lambda found: "0" if found[1] == "=" else found[1], text)
    return f".text\n.type stoke.f, @function\nstoke.f:\n{text}\n.size stoke.f, .-stoke.f\n"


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


def _with_private_table(
    instruction: Instruction, origin: Function, contract: Contract
) -> Instruction:
    memory = instruction.memory
    table = memory.symbol if memory else None
    if not (memory and table and table.data) or table.name.startswith(PRIVATE_CONSTANT):
        return instruction
    if hands_out(origin, table, contract):
        return instruction
    copy = replace(private_constant(table.data, is_aligned=False), alignment=table.alignment)
    return with_memory(instruction, replace(memory, symbol=copy))


def _with_own_constant(instruction: Instruction) -> Instruction:
    memory = instruction.memory
    if not (memory and memory.symbol):
        return instruction
    symbol = replace(memory.symbol, name=f"{memory.symbol.name}_{_COPY}")
    return with_memory(instruction, replace(memory, symbol=symbol))


def _bound(c_type: str, name: str, location: str) -> str:
    register = location if c_type == TYPES["v256"] else location.replace("ymm", "xmm")
    return f'register {declaration(c_type, name)} __asm__("{register}")'


def _class(location: str) -> str:
    return "x" if location in VECTOR else "r"


def _templated(line: str) -> str:
    return re.sub("[%{}]", r"%\g<0>", line).replace(_COPY, "%=")


def _string(line: str) -> str:
    return _quoted(re.sub(r'["\\?]', r"\\\g<0>", line) + r"\n")


def _quoted(text: str) -> str:
    return f'"{text}"'


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)
