"""The extended forms, and the VEX ones with high registers, against the CPU and other tools."""

import random
import re
import subprocess
from collections import defaultdict
from dataclasses import replace

from stoke.isa.code.decode import decode
from stoke.isa.code.encode import encode
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.isa.forms.form import evex_twins
from stoke.isa.forms.operands import Category
from stoke.isa.semantics import extended_forms
from support.instructions import random_instruction
from support.witnesses import edge_trials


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
            return found


def without_symbol(instruction):
    operands = (
        replace(each, symbol=None) if each is instruction.memory else each
        for each in instruction.operands
    )
    return replace(instruction, operands=tuple(operands))


def misread(instructions, assembler, syntax, folder):
    """Those whose text an assembler turns into bytes that we read as something else."""
    source, binary = folder / "forms.s", folder / "forms.o"
    lines = [".intel_syntax noprefix"] * (syntax == "intel")
    source.write_text("\n".join([*lines, *(text_of(each, syntax) for each in instructions), ""]))
    subprocess.run([*assembler, source, "-o", binary], check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", binary], check=True)
    pairs = zip(instructions, decode(binary.read_bytes()), strict=True)
    return [f"{text_of(a)} as {text_of(b)}" for a, b in pairs if a != b and a.effect != b.effect]


def miswritten(instructions, folder):
    """Those whose bytes, as objdump prints and GNU as reads them, are not the same again."""
    (folder / "ours").write_bytes(encode(Program(tuple(instructions))))
    command = ["objdump", "-D", "-b", "binary", "-m", "i386:x86-64", "--no-show-raw-insn"]
    listing = subprocess.run([*command, folder / "ours"], check=True, capture_output=True, text=True)
    theirs = re.findall(r"^ *\w+:\t(.*)", listing.stdout, re.MULTILINE)
    ours = (text_of(each, "att") for each in instructions)
    return [f"{a} as {b}" for a, b in zip(ours, theirs, strict=True) if _words(a) != _words(b)]
