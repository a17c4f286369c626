"""A ufunc's inner loop around a proved program, as LLVM IR.

The program is in it as bytes, which LLVM cannot change. They stand in the loop itself, with no
call, unless they use the stack or constants.
"""

from collections.abc import Sequence
from functools import reduce

from stoke.isa.bitvector.expr import Expr, substitution, var, variables, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.abi import Abi, Argument
from stoke.isa.code.assumptions import Assumption
from stoke.isa.code.encode import encode
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.code.signature import TYPE_WIDTHS, Signature
from stoke.isa.errors import InputError
from stoke.isa.forms.operands import Label
from stoke.isa.forms.registers import GENERAL
from stoke.read.python.kernel import Kernel
from stoke.read.python.llvm import CONVENTIONS, ir_text

LOOP = "loop"

_UNROLLING = 8
_LONGEST_UNROLLED = 24  # instructions; beside more, the loop's own cost nothing
_ALIGNMENT = 64


def loop_text(program: Program, signature: Signature, abi: Abi, fallback: str = "") -> str:
    """Defines `LOOP`, a `PyUFuncGenericFunction`. `fallback` is from `fallback_text`."""
    widths = [TYPE_WIDTHS[name] for name in (*signature.arguments, signature.result)]
    arguments = abi.arguments(signature)
    can_inline = all(isinstance(each.place, str) for each in arguments) and not any(
        "rsp" in each.reads | each.writes or (each.memory and each.memory.symbol)
        for each in program
        if each.mnemonic != "ret"
    )
    run = _inline(program, arguments) if can_inline else _called(program, len(arguments), abi)
    unrolling = _UNROLLING if program.instruction_count <= _LONGEST_UNROLLED else 1
    element = _element(widths, "guarded" if fallback else "run")
    return "\n".join([fallback, run, element, _loop(widths, unrolling)])


def fallback_text(kernel: Kernel, abi: Abi, assumptions: Sequence[Assumption]) -> str:
    """`@guarded`. Where an assumption fails the program may trap, so LLVM's own code runs."""
    if not assumptions:
        return ""
    registers = [var(str(each.place), 64) for each in abi.arguments(kernel.signature)]
    holds = reduce(Expr.__and__, (each.condition for each in assumptions))
    if not {*variables([holds])} <= {*registers}:
        raise InputError(f"{kernel.place}: assume can speak only of the arguments' registers")
    if any(each.op in (Op.UREM, Op.SREM) and each.width > 64 for each in walk([holds])):
        raise InputError(f"{kernel.place}: in assume, a remainder can be of 64 bits at most")
    narrowed = {
        each: word.low(each.width) for each, word in zip(kernel.inputs, registers, strict=True)
    }
    words = _words(len(registers))
    lines = [
        f"%holds = call i1 @holds({words})",
        "br i1 %holds, label %within, label %outside",
        *("within:", f"%proved = call i64 @run({words})", "ret i64 %proved"),
        *("outside:", f"%plain = call i64 @plain({words})", "ret i64 %plain"),
    ]
    return "\n".join(
        [
            ir_text("holds", registers, holds),
            ir_text("plain", registers, substitution(narrowed)(kernel.result).zext(64)),
            _function(f"i64 @guarded({words})", lines),
        ]
    )


def _inline(program: Program, arguments: Sequence[Argument]) -> str:
    """`@run`, from words to a word. Each `ret` but the last becomes a jump to the end."""
    *body, last = program.instructions
    body += [] if last.mnemonic == "ret" else [last]
    leave = build("jmp", Label(len(body)))
    code = encode(Program(tuple(leave if each.mnemonic == "ret" else each for each in body)))
    written = {place for each in body if each.mnemonic != "ret" for place in each.writes}
    # The loop is compiled without SSE, so it keeps nothing in a vector register.
    outputs = ["rax", *(name for name in GENERAL if name in written and name != "rax")]
    constraints = [f"={{{name}}}" for name in outputs] + [f"{{{a.place}}}" for a in arguments]
    words, results = _words(len(arguments)), f"{{{', '.join(['i64'] * len(outputs))}}}"
    call = f'asm "{_directive(code)}", "{",".join(constraints)},~{{flags}}"({words})'
    if len(outputs) == 1:
        lines = [f"%result = call i64 {call}"]
    else:
        lines = [f"%all = call {results} {call}", f"%result = extractvalue {results} %all, 0"]
    return _function(f"i64 @run({words})", [*lines, "ret i64 %result"])


def _called(program: Program, count: int, abi: Abi) -> str:
    """`@run`, as a call of the program, which has its constants before it."""
    data, addresses = b"", {}
    for symbol in program.symbols:
        addresses[symbol.variable] = len(data)
        data += symbol.data or b""
        data += bytes(-len(data) % _ALIGNMENT)
    code = encode(program, len(data), addresses)
    convention, words = CONVENTIONS[abi.name], _words(count)
    assembly = [".text", f".balign {_ALIGNMENT}", _directive(data), "proved:", _directive(code)]
    lines = [f"%result = call {convention} i64 @proved({words})", "ret i64 %result"]
    return "\n".join(
        [
            *(f'module asm "{line}"' for line in assembly),
            f"declare hidden {convention} i64 @proved({words})",
            _function(f"i64 @run({words})", lines),
        ]
    )


def _element(widths: Sequence[int], function: str) -> str:
    """`@element` loads the arguments from their addresses, and stores the result at the last."""
    *arguments, result = widths
    lines = []
    for n, width in enumerate(arguments):
        lines += [f"%value{n} = load i{width}, ptr %at{n}, align 1"]
        lines += [f"%word{n} = {_resize('zext', width)} i{width} %value{n} to i64"]
    lines += [
        f"%whole = call i64 @{function}({_words(len(arguments))})",
        f"%result = {_resize('trunc', result)} i64 %whole to i{result}",
        f"store i{result} %result, ptr %at{len(arguments)}, align 1",
        "ret void",
    ]
    return _function(
        f"void @element({', '.join(f'ptr %at{n}' for n in range(len(widths)))})", lines
    )


def _loop(widths: Sequence[int], unrolling: int) -> str:
    """Contiguous operands go in unrolled blocks, and all else one by one.

    Each result is stored before the next arguments are loaded: `reduce` and `accumulate` need it.
    """
    lines = ["%count = load i64, ptr %dimensions", "%dense0 = or i1 true, true"]
    for n, width in enumerate(widths):
        lines += [
            f"%base{n}.at = getelementptr ptr, ptr %operands, i64 {n}",
            f"%base{n} = load ptr, ptr %base{n}.at",
            f"%step{n}.at = getelementptr i64, ptr %steps, i64 {n}",
            f"%step{n} = load i64, ptr %step{n}.at",
            f"%tight{n} = icmp eq i64 %step{n}, {width // 8}",
            f"%dense{n + 1} = and i1 %dense{n}, %tight{n}",
        ]
    lines += [
        f"%rounded = and i64 %count, -{unrolling}",
        f"%blocks = select i1 %dense{len(widths)}, i64 %rounded, i64 0",
        *_counted("block", "0", "%blocks", [str(width // 8) for width in widths], unrolling),
        *_counted("single", "%blocks", "%count", [f"%step{n}" for n in range(len(widths))], 1),
        "ret void",
    ]
    head = f"void @{LOOP}(ptr %operands, ptr %dimensions, ptr %steps, ptr %data) nounwind"
    return "\n".join([f"define {head} {{", *lines, "}"])


def _counted(name: str, start: str, stop: str, steps: Sequence[str], unrolling: int) -> list[str]:
    lines = [f"br label %{name}.start", f"{name}.start:", f"br label %{name}.test", f"{name}.test:"]
    lines += [
        f"%{name} = phi i64 [{start}, %{name}.start], [%{name}.next, %{name}.body]",
        f"%{name}.more = icmp slt i64 %{name}, {stop}",
        f"br i1 %{name}.more, label %{name}.body, label %{name}.end",
        f"{name}.body:",
    ]
    for copy in range(unrolling):
        index = f"%{name}.{copy}"
        lines.append(f"{index} = add nsw i64 %{name}, {copy}")
        for n, step in enumerate(steps):
            lines.append(f"{index}.offset{n} = mul nsw i64 {index}, {step}")
            lines.append(f"{index}.at{n} = getelementptr i8, ptr %base{n}, i64 {index}.offset{n}")
        addresses = ", ".join(f"ptr {index}.at{n}" for n in range(len(steps)))
        lines.append(f"call void @element({addresses})")
    lines += [f"%{name}.next = add nsw i64 %{name}, {unrolling}", f"br label %{name}.test"]
    return [*lines, f"{name}.end:"]


def _function(head: str, lines: Sequence[str]) -> str:
    return "\n".join([f"define internal {head} alwaysinline nounwind {{", *lines, "}"])


def _words(count: int) -> str:
    return ", ".join(f"i64 %word{n}" for n in range(count))


def _resize(operation: str, width: int) -> str:
    return "bitcast" if width == 64 else operation


def _directive(data: bytes) -> str:
    return f".byte {', '.join(map(hex, data))}" if data else ""
