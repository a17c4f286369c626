"""The extended forms, and the VEX ones with high registers, against the CPU and other tools."""

import random
import re
import subprocess
from collections import defaultdict
from dataclasses import replace

from stoke.isa.code.decode import decode
from stoke.isa.code.encode import encode
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, text_of
from stoke.isa.forms.features import host_features
from stoke.isa.forms.form import evex_twins
from stoke.isa.forms.operands import Category, Immediate, Memory
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.layout import HEAP, PAGE_SIZE, STACK
from stoke.isa.machine.native import run_natively
from stoke.isa.machine.state import State
from stoke.isa.semantics import extended_forms
from support.instructions import random_instruction
from support.witnesses import edge_trials

_PAGE_END = HEAP.start + PAGE_SIZE


def every_form():
    twins = (x for x in evex_twins() if any(k.category is Category.VECTOR for k in x.kinds))
    return list(dict.fromkeys([*extended_forms(), *twins]))


def some_of_each_mnemonic(count, seed):
    by_mnemonic = defaultdict(list)
    for form in every_form():
        by_mnemonic[form.mnemonic].append(form)
    rng = random.Random(seed)
    return [x for forms in by_mnemonic.values() for x in rng.sample(forms, min(count, len(forms)))]


def instruction_of(form, rng):
    is_evex = bool(form.evex_features) and (not form.is_extended or rng.random() < 0.5)
    return random_instruction(form, rng, is_evex=is_evex)


def trials_of(form, seed, states):
    """What lies below the red zone is undefined, so a trial that reads it shows nothing."""
    rng = random.Random(f"{seed} {form}")
    while True:
        found = edge_trials(Program((instruction_of(form, rng),)), rng, states)
        if not any(each.expected and each.expected.outcome.read_lost for each in found):
            # The manuals have SHA fault on a misaligned vector, and AMD's CPUs do not.
            return [each for each in found if each.expected or "sha" not in form.mnemonic]


def without_symbol(instruction):
    operands = (
        replace(each, symbol=None) if each is instruction.memory else each
        for each in instruction.operands
    )
    return replace(instruction, operands=tuple(operands))


def misread(instructions, assembler, syntax, folder):
    """Those whose text an assembler turns into bytes that we read as something else."""
    lines = [".intel_syntax noprefix"] * (syntax is Syntax.INTEL)
    code = _assembled([*lines, *(text_of(x, syntax) for x in instructions)], assembler, folder)
    pairs = zip(instructions, decode(code), strict=True)
    return [f"{text_of(a)} as {text_of(b)}" for a, b in pairs if a != b and a.effect != b.effect]


def miswritten(instructions, folder):
    """Those whose bytes objdump reads otherwise than the bytes that GNU as makes of their text."""
    theirs = _assembled([text_of(each, Syntax.ATT) for each in instructions], ["as"], folder)
    listings = (_listing(code, folder) for code in (encode(Program(tuple(instructions))), theirs))
    return [f"{a} for {b}" for a, b in zip(*listings, strict=True) if a != b]


def _assembled(lines, assembler, folder):
    source, binary = folder / "forms.s", folder / "forms.o"
    source.write_text("".join(f"{line}\n" for line in lines))
    subprocess.run([*assembler, source, "-o", binary], check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", binary], check=True)
    return binary.read_bytes()


def _listing(code, folder):
    (folder / "code").write_bytes(code)
    command = ["objdump", "-D", "-b", "binary", "-m", "i386:x86-64", "--no-show-raw-insn"]
    found = subprocess.run([*command, folder / "code"], check=True, capture_output=True, text=True)
    return re.findall(r"^ *\w+:\t(.*)", found.stdout, re.MULTILINE)


def wrong_footprints(forms, seed):
    """Each access straddles the end of its page, with the next one missing, under several masks."""
    rng, runs = random.Random(seed), []
    for form in forms:
        operands = (
            Memory(kind.width, REGISTERS["rdi"], copies=kind.copies)
            if kind.category is Category.MEMORY
            else Immediate(1)
            if kind.category is Category.IMMEDIATE
            else kind.only or kind.registers[1]
            for kind in form.kinds
        )
        program = Program((Instruction(form, tuple(operands)),))
        size = program.instructions[0].memory.width // 8
        for inside in {0, size // 2 * (size > 8), size // 4 * (size > 16)}:
            for mask in (0, 1, 3, 1 << rng.randrange(4), 1 << rng.randrange(64), 2**64 - 1):
                registers = {"rdi": _PAGE_END - inside, "rsp": STACK.start, "k2": mask}
                runs.append((program, State(registers, {_PAGE_END - 1: 0})))
    wrong = []
    for (program, state), native in zip(runs, run_natively(runs), strict=True):
        ours = interpret(program, state)
        faults = ours.faulted or any(at >= _PAGE_END for at in ours.accesses[0].addresses)
        if program.features <= host_features() and faults != native.faulted:
            wrong.append(f"{text_of(program.instructions[0])} {state.registers}: {faults}")
    return wrong
