"""A program as a C function of inline assembly, for gcc and clang.

Code that keeps off the stack becomes one `asm` statement that a compiler can inline. Any other is
assembled at file scope and only declared in C, since an `asm` statement knows neither its red zone
nor its alignment. A `naked` function will not do: gcc -O0 puts code of its own in one that takes or
returns a struct, and clang -O0 crashes on it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from stoke.isa.code.constants import PRIVATE_CONSTANT, digest, private_constant
from stoke.isa.code.contract import Contract
from stoke.isa.code.decode import CODE_ORIGIN
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import InputError
from stoke.isa.forms.operands import Symbol
from stoke.read.elf.names import plain_name
from stoke.read.elf.references import split_suffix, with_memory
from stoke.read.formats import HEADER_GUARD
from stoke.read.function import Function
from stoke.write.asm_statement import AsmStatement, c_string, indented
from stoke.write.assembly import code_lines, constant_lines
from stoke.write.c_types import c_name, declaration, declared_for
from stoke.write.disassembly import Disassembly
from stoke.write.linkage import declaration_lines, label_for
from stoke.write.moving import hands_out, is_private
from stoke.write.unwinding import notes_for, with_notes

_FOR_ELF = "STOKE_ELF"  # around a directive that other object formats lack
_MACRO = [f"#ifdef __ELF__\n#define {_FOR_ELF}(text) text\n#else\n#define {_FOR_ELF}(text)\n#endif"]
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
        stores = not isinstance(program, Program) or any(each.effect.store for each in program)
        self._declared = declared_for(contract, stores=stores)
        self._name, self._label = self._declared.name or c_name(name), c_name(name)
        self._contract, signature = contract, contract.signature
        results = contract.abi.results(signature) if signature else ()
        if any(each.mask & ~contract.live_out.get(each.location, 0) for each in results):
            raise InputError("a C header returns the result of --sig, which --live-out leaves out")
        if CODE_ORIGIN in program.symbols:
            raise InputError("a C header cannot hold an address that is relative to the old code")
        for symbol in program.symbols:
            is_foreign = symbol.data is None and not symbol.name.startswith(label_prefix(name))
            if symbol.name.startswith(".L") and is_foreign:
                cause = "which the including file may use for other data: give its data too"
                raise InputError(f"a C header cannot refer to {symbol.name}, {cause}")
        if isinstance(program, Program) and origin:
            program = Program(
                tuple(_with_private_table(each, origin, contract) for each in program)
            )
        self._origin, self._whole = origin, program
        self.code, self._statement = Program(()), None
        if isinstance(program, Program):
            statement = signature and AsmStatement(program, signature, contract.abi, self._declared)
            self._statement = statement if statement and statement.is_possible else None
            if not (self._statement or program.is_function):
                raise InputError("a snippet that uses the stack or a variable makes no C function")
            self.code = self._statement.code if self._statement else program

    def text(self) -> str:
        declared, guard = self._declared, f"{HEADER_GUARD}{self._label}_H"
        lines = [f"#ifndef {guard}", f"#define {guard}", ""]
        lines += [*sorted({"#include <stdint.h>", *declared.preamble, *self._includes()}), ""]
        lines += [f"/* Include this where {each} is defined. */" for each in declared.foreign_types]
        lines += [f"/* Only where {each.text}. */" for each in self._contract.assumptions]
        lines += [f"namespace {each} {{" for each in declared.namespaces]
        lines += (
            self._inline_function(self._statement) if self._statement else self._called_function()
        )
        return "\n".join([*lines, *"}" * len(declared.namespaces), "", "#endif", ""])

    @property
    def shared_tables(self) -> list[Symbol]:
        """The global tables that it only names, since the including file may define them later."""
        tables = (each for each in self._whole.symbols if each.data and self._origin)
        return [each for each in tables if not each.name.startswith(PRIVATE_CONSTANT)]

    def _includes(self) -> list[str]:
        has_vectors = self._statement and re.search(r"v\d", str(self._contract.signature))
        return ["#include <immintrin.h>"] if has_vectors else []

    def _inline_function(self, statement: AsmStatement) -> Iterator[str]:
        if self._declared.convention and self._contract.prototype:
            yield f"__attribute__(({self._declared.convention}))"
        yield from (f"static inline {self._prototype()}", "{", *indented(statement.lines()), "}")

    def _called_function(self) -> Iterator[str]:
        declared, variables = self._declared, list(self._static_variables())
        if declared.conditions:
            yield f"#if !({' && '.join(declared.conditions)})"
            yield f'#error "this compiler or these flags call {self._name} otherwise"'
            yield "#endif"
        code, data = self._code(), self._data()
        label = f"{self._label}.{digest(str([*code, *data]).encode())}"
        start = [f'.pushsection .text.{label},"ax",@progbits', f".type {label}, @function"]
        # Files that share the header share one copy, unless each has variables of its own.
        start += [] if variables else [f".weak {label}", f".hidden {label}"]
        lines = [
            c_string(f".ifndef {label}"),
            c_string(".text"),
            *map(_for_elf, start),
            *map(c_string, [".p2align 4", f"{label}:"]),
            *(_for_elf(each) if each.startswith(".cfi_") else c_string(each) for each in code),
            _for_elf(f".size {label}, .-{label}"),
            *map(c_string, data),
            _for_elf(".popsection"),
            c_string(".endif"),
        ]
        yield from (*_MACRO, *variables, "__asm__(", *indented(lines), ");")
        if declared.convention:
            yield f"__attribute__(({declared.convention}))"
        verbatim = r"\001" * (declared.convention == "vectorcall")  # else LLVM adds a suffix
        yield f'{self._prototype()} __asm__("{verbatim}{label}");'

    def _prototype(self) -> str:
        numbered = enumerate(self._declared.parameters)
        listed = ", ".join(declaration(each.text, f"a{n}") for n, each in numbered) or "void"
        return declaration(self._declared.result.text, f"{self._name}({listed})")

    def _static_variables(self) -> Iterator[str]:
        """A compiler sees no use in assembly, and would drop or fold them."""
        names = (split_suffix(each)[0] for each in self._whole.symbols if each.data is None)
        for number, name in enumerate(names):
            if self._origin and is_private(self._origin, name):
                pointer = f"static const volatile void *const stoke_{self._label}_{number}"
                yield f"__attribute__((used)) {pointer} = &{plain_name(name)};"

    def _code(self) -> list[str]:
        whole = self._whole
        if isinstance(whole, Program):
            notes = notes_for(whole, self._contract.abi)
            code = code_lines(whole, Syntax.ATT, label_prefix(self._label))
            code, has_frame = with_notes(code, notes or []), notes is not None
        else:
            code, has_frame = whole.code(), whole.has_frame
        code = [".cfi_startproc", *code, ".cfi_endproc"] if has_frame else code
        return [*declaration_lines(whole.symbols, self._origin), *code]

    def _data(self) -> list[str]:
        lines = [] if isinstance(self._whole, Program) else list(self._whole.tables())
        for symbol in (each for each in self._whole.symbols if each not in self.shared_tables):
            if definition := constant_lines([symbol]):
                lines += [f".ifndef {label_for(symbol.name)}", *definition, ".previous", ".endif"]
        return lines


def label_prefix(name: str) -> str:
    """The labels of a header's function share a file with those of others."""
    return f".L{c_name(name)}_"


def assembly_in(header: str) -> str:
    """What a compiler hands to the assembler for a header of ours, as one function."""
    text = re.sub(r"\\(.)", r"\1", "\n".join(_STRING.findall(header)))
    if _FOR_ELF not in header:
        text = re.sub("%(.)", lambda found: "0" if found[1] == "=" else found[1], text)
    return f".text\n.type stoke.f, @function\nstoke.f:\n{text}\n.size stoke.f, .-stoke.f\n"


def _for_elf(directive: str) -> str:
    return f"{_FOR_ELF}({c_string(directive)})"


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
