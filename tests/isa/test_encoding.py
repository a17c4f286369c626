"""Instructions survive the trips to bytes and to text, and misleading bytes are refused."""

import random
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from stoke.isa.code.decode import decode, disassemble, translate
from stoke.isa.code.encode import EncodingError, encode
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, listing, text_of
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Label, Memory, Symbol
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.native import can_run_natively
from stoke.isa.semantics import FORMS, VECTOR_FORMS
from support.instructions import assembled, random_instruction
from support.witnesses import EVERYTHING, Trial, disagreements, in_unicorn, on_the_cpu

SOMEWHERE = Symbol("somewhere")
needs_x86 = pytest.mark.skipif(not can_run_natively(), reason="needs Linux on x86-64")


@pytest.fixture(scope="module")
def samples():
    rng = random.Random(0)
    forms = [form for form in FORMS.values() if not form.is_jump]
    return [random_instruction(form, rng) for form in (*forms, *forms, *VECTOR_FORMS.values())]


def misread(instructions, code):
    """The instructions that `code` does not hold. It stands at 0, and so does the symbol."""
    wrong, address = [], 0
    for instruction in instructions:
        raw = disassemble(code[address : address + 15], address)
        found = translate(raw, lambda _, reached: (SOMEWHERE, reached))
        address += raw.size
        if instruction.mnemonic == "rep bsf":
            found = build("rep bsf", *found.operands)
        if found != instruction and found.effect != instruction.effect:
            wrong.append(f"{text_of(instruction)} became {text_of(found)}")
    assert address == len(code)
    return wrong


def test_every_form_is_decoded_as_it_was_encoded(samples):
    assert misread(samples, encode(Program(tuple(samples)))) == []


@needs_x86
@pytest.mark.skipif(not shutil.which("as"), reason="needs GNU as")
@pytest.mark.parametrize("syntax", Syntax)
def test_gnu_as_reads_every_form_back(samples, syntax, tmp_path):
    header = [".intel_syntax noprefix"] * (syntax is Syntax.INTEL)
    lines = [*header, "somewhere:", *listing(Program(tuple(samples)), syntax), ""]
    command = ["as", "--fatal-warnings", "-o", tmp_path / "all.o"]
    result = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
    assert result.stderr == ""
    with (tmp_path / "all.o").open("rb") as file:
        assert misread(samples, ELFFile(file).get_section_by_name(".text").data()) == []


@pytest.mark.parametrize("distance", [0, 125, 126, 127, 128, 300])
def test_jumps_reach_their_labels(distance):
    jumps = [form.mnemonic for form in FORMS.values() if form.is_jump and form.mnemonic != "jmp"]
    end = Label(len(jumps) + distance + 1)
    body = (*(build(name, end) for name in jumps), *[build("nop")] * distance, build("jmp", end))
    assert decode(encode(Program(body))) == Program(body)


def test_a_symbol_must_be_within_reach():
    program = Program((build("mov", REGISTERS["eax"], Memory(32, symbol=SOMEWHERE)),))
    with pytest.raises(EncodingError, match="2 GiB"):
        encode(program, symbols={SOMEWHERE.variable: 2**32})


def test_both_syntaxes():
    program = assembled("movzx eax, byte ptr fs:[rdi+rsi*4-8]; je end; add rax, -1; end: ret")
    assert listing(program) == [
        *("movzx eax, byte ptr fs:[rdi+rsi*4-8]", "je .L3", "add rax, -1", ".L3:", "ret")
    ]
    assert listing(program, Syntax.ATT) == [
        *("movzbl %fs:-8(%rdi,%rsi,4), %eax", "je .L3", "addq $-1, %rax", ".L3:", "ret")
    ]


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("f3c3", "ret"),
        ("66662e0f1f840000000000", "nop"),
        ("4190", "xchg r8d, eax"),
        ("66488d3e", "lea rdi, [rsi]"),
        ("3e8b07", "mov eax, dword ptr [rdi]"),
        ("66f30fb8c1", "popcnt ax, cx"),
    ],
)
def test_prefixes_that_compilers_use(code, text):
    assert (
        decode(bytes.fromhex(code)).instructions[0].effect == assembled(text).instructions[0].effect
    )


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("f00107", "atomic"),
        ("f0f20107", "atomic"),
        ("8707", "atomic"),
        ("f38907", "prefixes"),  # xrelease
        ("643e8b07", "prefixes"),
        ("66c4e270f2c1", "prefixes"),
        ("66488f07", "prefixes"),
        ("48668b07", "prefixes"),
        ("f3664c0f38f6ed", "prefixes"),
        ("670fab07", "wraps"),
        ("658b07", "gs"),
        ("66680500", "16-bit"),
        ("e800000000", "call"),
        ("ffe0", "indirect"),
        ("ebfe", "loop"),
        ("eb10", "leaves the code"),
        ("7401b890909090", "inside"),
        ("7401c390", "without `ret`"),
        ("06", "not an instruction"),
    ],
)
def test_refusals_name_the_cause(code, cause):
    with pytest.raises(UnsupportedError, match=cause):
        decode(bytes.fromhex(code))


@needs_x86
def test_bytes_with_stray_prefixes_are_refused_or_read_as_the_cpu_reads_them(samples):
    rng, trials = random.Random(0), []
    for instruction in rng.sample(samples, 400):
        prefixes = bytes(
            rng.choices(bytes.fromhex("2e3e4144486466666567f0f2f3"), k=rng.randint(1, 2))
        )
        code = prefixes + encode(Program((instruction,))) + bytes(4)
        try:
            program = decode(code[: disassemble(code).size])
        except UnsupportedError:
            continue
        if not program.instructions[0].form.mnemonic.endswith("div"):
            trials += [Trial(program, state) for state in generate_cases(program, EVERYTHING, 1, 0)]
    assert len(trials) > 80
    assert disagreements(trials, on_the_cpu(trials), sees_accesses=False) == []
    assert disagreements(trials, in_unicorn(trials), sees_accesses=False) == []
    scalar = [each for each in trials if not each.program.has_vectors]  # Unicorn splits the others
    assert disagreements(scalar, in_unicorn(scalar)) == []
