"""What a ufunc's loop runs, as LLVM IR: `@run` for one element, and `@run_vector` for several.

A proved program is in it as bytes, which LLVM cannot change. They stand in the loop itself, with no
call, unless they use the stack.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from stoke.isa.bitvector.expr import TRUE, Expr, substitution, var, variables, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.abi import SYSV, Abi
from stoke.isa.code.assumptions import Assumption
from stoke.isa.code.decode import disassemble
from stoke.isa.code.encode import encode_each
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError
from stoke.isa.forms.operands import Label
from stoke.isa.forms.registers import FLAGS, VECTOR, part_of
from stoke.read.python.kernel import Kernel
from stoke.read.python.llvm import CONVENTIONS, ir_text

_ALIGNMENT = 64
_DIVISIONS = (Op.UDIV, Op.UREM, Op.SDIV, Op.SREM)
_MOST_VECTOR_OPERATIONS, _MOST_VECTOR_DIVISIONS = 2000, 4


@dataclass(frozen=True)
class VectorLayout:
    """What holds each operand in `@run_vector`. A lane is as wide as the widest operand."""

    lanes: int
    lane_width: int

    @staticmethod
    def of(kernel: Kernel, width: int) -> "VectorLayout":
        widest = max(each.width for each in (kernel.result, *kernel.inputs))
        return VectorLayout(width // widest, widest)

    @property
    def width(self) -> int:
        return self.lanes * self.lane_width

    def signature(self, kernel: Kernel) -> Signature:
        return Signature(f"v{self.width}", (f"v{self.width}",) * len(kernel.inputs))

    def __str__(self) -> str:
        return f"<{self.lanes} x i{self.lane_width}>"


def can_vectorize(kernel: Kernel) -> bool:
    """No lane has more than 64 bits, and LLVM may have to divide lane by lane."""
    nodes = list(walk([kernel.result]))
    divisions = sum(each.op in _DIVISIONS and each.args[1].op is not Op.CONST for each in nodes)
    is_small = len(nodes) <= _MOST_VECTOR_OPERATIONS and divisions <= _MOST_VECTOR_DIVISIONS
    return is_small and all(each.width <= 64 for each in nodes)


def compiled_vector(kernel: Kernel, vector: VectorLayout, name: str = "run_vector") -> str:
    """The kernel on vectors, for LLVM to compile."""
    lanes = [var(f"lane{n}", vector.lane_width) for n in range(len(kernel.inputs))]
    return ir_text(name, lanes, _widened(kernel, lanes), lanes=vector.lanes)


def proved_vector(program: Program, kernel: Kernel, vector: VectorLayout) -> str:
    return _proved("run_vector", str(vector), program, vector.signature(kernel), SYSV)


def proved_scalar(
    program: Program, kernel: Kernel, abi: Abi, assumptions: Sequence[Assumption] = ()
) -> str:
    """Where an assumption fails the program may trap, so LLVM's own code runs."""
    if not assumptions:
        return _proved("run", "i64", program, kernel.signature, abi)
    registers, words = _registers(kernel, abi), _words("i64", len(kernel.inputs))
    lines = [
        f"%holds = call i1 @holds({words})",
        "br i1 %holds, label %within, label %outside",
        *("within:", f"%proved = call i64 @assuming({words})", "ret i64 %proved"),
        *("outside:", f"%plain = call i64 @plain({words})", "ret i64 %plain"),
    ]
    return "\n".join(
        [
            ir_text("holds", registers, guard(kernel, abi, assumptions)),
            ir_text("plain", registers, _widened(kernel, registers)),
            _proved("assuming", "i64", program, kernel.signature, abi),
            inlined(f"i64 @run({words})", lines),
        ]
    )


def guard(kernel: Kernel, abi: Abi, assumptions: Sequence[Assumption]) -> Expr:
    """Raises `InputError` for assumptions that a loop cannot test."""
    holds = reduce(Expr.__and__, (each.condition for each in assumptions), TRUE)
    if not {*variables([holds])} <= {*_registers(kernel, abi)}:
        raise InputError(f"{kernel.place}: assume can speak only of the arguments' registers")
    if any(each.op in (Op.UREM, Op.SREM) and each.width > 64 for each in walk([holds])):
        raise InputError(f"{kernel.place}: in assume, a remainder can be of 64 bits at most")
    return holds


def inlined(head: str, lines: Sequence[str]) -> str:
    return "\n".join([f"define internal {head} alwaysinline nounwind {{", *lines, "}"])


def _registers(kernel: Kernel, abi: Abi) -> list[Expr]:
    return [var(str(each.place), 64) for each in abi.arguments(kernel.signature)]


def _widened(kernel: Kernel, words: Sequence[Expr]) -> Expr:
    """The result, where it and each argument are the low bits of a word."""
    narrowed = {each: word.low(each.width) for each, word in zip(kernel.inputs, words, strict=True)}
    return substitution(narrowed)(kernel.result).zext(words[0].width)


def _proved(name: str, word: str, program: Program, signature: Signature, abi: Abi) -> str:
    """`@name`, whose arguments and result have the type `word`."""
    places = [each.place for each in abi.arguments(signature)]
    words, assembly = _words(word, len(places)), [".text"]
    for index, symbol in enumerate(program.symbols):
        assembly += [f".balign {_ALIGNMENT}", f"{name}.{index}:", _bytes(symbol.data or b"")]
    uses_stack = any("rsp" in each.reads | each.writes for each in program.body)
    if uses_stack or not all(isinstance(place, str) for place in places):
        assembly += [f".balign {_ALIGNMENT}", f"{name}.code:", _code(program, name)]
        callee = f"{CONVENTIONS[abi.name]} {word} @{name}.code({words})"
        heads, lines = [f"declare hidden {callee}"], [f"%result = call {callee}"]
    else:
        heads, lines = [], _inline(name, word, program, signature, abi)
    function = inlined(f"{word} @{name}({words})", [*lines, f"ret {word} %result"])
    return "\n".join([*(f'module asm "{line}"' for line in assembly), *heads, function])


def _inline(name: str, word: str, program: Program, signature: Signature, abi: Abi) -> list[str]:
    """Each `ret` but the last becomes a jump to the end."""
    *body, last = program.instructions
    body += [] if last.mnemonic == "ret" else [last]
    leave = build("jmp", Label(len(body)))
    inner = Program(tuple(leave if each.mnemonic == "ret" else each for each in body))
    written = {place for each in inner for place in each.writes} - {*FLAGS}
    inputs, result = abi.arguments(signature), abi.results(signature)[0].location
    changed = written & {str(each.place) for each in inputs} - {result}

    def named(place: object, width: int = inputs[0].width) -> str:
        return f"{{{part_of(str(place), width).name if place in VECTOR else place}}}"

    outputs = [result, *sorted(changed)]
    constraints = [f"={named(each)}" for each in outputs] + [named(each.place) for each in inputs]
    # LLVM ignores the clobber of a register that is wider than the loop's features allow.
    constraints += [f"~{named(each, 128)}" for each in ("flags", *sorted(written - {*outputs}))]
    call = f'asm "{_code(inner, name)}", "{",".join(constraints)}"({_words(word, len(inputs))})'
    if len(outputs) == 1:
        return [f"%result = call {word} {call}"]
    results = f"{{{', '.join([word] * len(outputs))}}}"
    return [f"%all = call {results} {call}", f"%result = extractvalue {results} %all, 0"]


def _code(program: Program, name: str) -> str:
    """Its bytes. The assembler fills in only the distances to its constants."""
    directives = []
    for each, code in zip(program, encode_each(program), strict=True):
        if each.memory and each.memory.symbol:
            start = disassemble(code).modrm_offset + 1
            label = f"{name}.{list(program.symbols).index(each.memory.symbol)}"
            distance = f".long {label} - . + {each.memory.displacement - (len(code) - start)}"
            directives += [_bytes(code[:start]), distance, _bytes(code[start + 4 :])]
        else:
            directives.append(_bytes(code))
    return "; ".join(directives)


def _words(word: str, count: int) -> str:
    return ", ".join(f"{word} %word{n}" for n in range(count))


def _bytes(data: bytes) -> str:
    return f".byte {', '.join(map(hex, data))}" if data else ""
