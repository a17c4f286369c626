"""A seeded slice of tests/benchmarks/extended_forms.py, and what only masks and EVEX can show."""

import random
from contextlib import suppress
from importlib import resources

import pytest

from stoke.isa.bitvector.expr import walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.decode import decode, disassemble, sweep
from stoke.isa.code.encode import encode
from stoke.isa.code.evex import fields_of
from stoke.isa.code.generate import generate_table
from stoke.isa.code.opcodes import TABLE
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, listing
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.features import Feature, host_features
from stoke.isa.machine.native import can_run_natively
from support import extended
from support.kernels import in_kernels
from support.witnesses import disagreements, edge_trials, in_unicorn, in_z3, on_the_cpu

SEED = 0

needs_x86 = pytest.mark.skipif(not can_run_natively(), reason="needs Linux on x86-64")
needs_avx512 = pytest.mark.skipif(
    not can_run_natively() or Feature.AVX512VL not in host_features(), reason="needs AVX-512"
)


@pytest.fixture(scope="module")
def forms():
    return extended.some_of_each_mnemonic(1, SEED)


@pytest.fixture(scope="module")
def trials(forms):
    return [trial for form in forms for trial in extended.trials_of(form, SEED, 2)]


@needs_x86
def test_the_cpu_agrees(forms, trials):
    outcomes = on_the_cpu(trials)
    assert disagreements(trials, outcomes, sees_accesses=False) == []
    ran = (trial.program for trial, outcome in zip(trials, outcomes, strict=True) if outcome)
    runnable = (each.program for each in trials if each.program.features <= host_features())
    assert set(ran) == set(runnable)


def test_the_compiled_kernels_agree(trials):
    """Compiling takes long, so here are a few of any kind, and one for each way of the engine."""
    ways = {}
    for trial in trials:
        form = trial.program.instructions[0].form
        operators = {node.op for node in walk(form.effect.expressions) if node.op >= Op.CLMUL}
        masking = form.masked_lanes and form.masked_lanes[0], form.zeroes, bool(form.effect.masks)
        for way in (masking, (form.is_masked, bool(form.effect.store)), *operators):
            ways.setdefault(way, trial.program)
    programs = {*ways.values(), *(each.program for each in trials[::50])}
    chosen = [each for each in trials if each.program in programs]
    assert disagreements(chosen, in_kernels(chosen), sees_accesses=False) == []


def test_z3_and_unicorn_agree(trials):
    assert disagreements(trials[::25], in_z3(trials[::25])) == []
    legacy = [each for each in trials if not each.program.instructions[0].form.is_vex]
    chosen = legacy + trials[::25]
    assert disagreements(chosen, in_unicorn(chosen), sees_accesses=False) == []


@needs_avx512
def test_a_mask_keeps_the_cpu_from_memory_exactly_where_the_footprint_says(forms):
    masked = [x for x in extended.every_form() if x.is_masked and x.memory_position is not None]
    chosen = random.Random(SEED).sample(masked, 120)
    assert extended.wrong_footprints(chosen, SEED) == []


@needs_x86
@pytest.mark.parametrize("syntax", Syntax)
def test_gnu_as_and_objdump_agree_with_our_bytes(forms, syntax, tmp_path):
    rng = random.Random(syntax)
    code = [extended.without_symbol(extended.instruction_of(form, rng)) for form in forms]
    assert extended.misread(code, ["as"], syntax, tmp_path) == []
    assert extended.miswritten(code, tmp_path) == []


@needs_x86
def test_the_table_of_opcodes_is_current():
    assert generate_table() == (resources.files("stoke.isa.code") / TABLE).read_text()


@needs_avx512
def test_bytes_one_bit_from_an_encoding_are_refused_or_read_as_the_cpu_reads_them(forms):
    rng, trials = random.Random(SEED), []
    for form in rng.choices([each for each in forms if each.is_vex], k=300):
        code = bytearray(encode(Program((extended.instruction_of(form, rng),))))
        code[rng.randrange(fields_of(bytes(code)).modrm_offset + 1)] ^= 1 << rng.randrange(8)
        with suppress(InputError):
            program = decode(bytes(code)[: disassemble(bytes(code)).size])
            memory = program.instructions[0].memory
            if program.has_vectors and not (memory and program.instructions[0].effect.faults.args):
                trials += edge_trials(program, rng, 1)[:1]
    trials = [each for each in trials if not (each.expected and each.expected.outcome.read_lost)]
    assert len(trials) > 100
    assert disagreements(trials, on_the_cpu(trials), sees_accesses=False) == []


@pytest.mark.parametrize(
    ("code", "text", "features"),
    [
        ("62f17508fec2", "vpaddd xmm0, xmm1, xmm2", {"avx"}),
        ("62e17508fec2", "vpaddd xmm16, xmm1, xmm2", {"avx512f", "avx512vl"}),
        ("62f175d9fe4001", "vpaddd zmm0{k1}{z}, zmm1, dword ptr [rax+4]{1to16}", {"avx512f"}),
        ("62f17c785ec2", "vdivps zmm0, zmm0, zmm2, {rz-sae}", {"avx512f"}),
        ("62f2754850c2", "vpdpbusd zmm0, zmm1, zmm2", {"avx512vnni"}),
        ("c4e27550c2", "{vex} vpdpbusd ymm0, ymm1, ymm2", {"avxvnni"}),
        ("c4e271cfc2", "vgf2p8mulb xmm0, xmm1, xmm2", {"gfni", "avx"}),
    ],
)
def test_what_bytes_mean_and_need(code, text, features):
    program = decode(bytes.fromhex(code))
    assert (listing(program), program.instructions[0].features) == ([text], features)


@pytest.mark.parametrize(
    "code",
    [
        "62f17588fec2",  # zeroing without a mask
        "62f17558fc00",  # a broadcast of bytes
        "62f27d49900488",  # a gather
        "62f37d4939400101",  # an extraction to memory under a mask, which may fault on any lane
    ],
)
def test_what_is_not_modelled_is_refused(code):
    with pytest.raises(UnsupportedError):
        decode(bytes.fromhex(code))


def test_a_sweep_goes_on_past_what_capstone_lacks():
    lines = sweep(bytes.fromhex("90" + "c4e27550c2" + "c3"))
    assert [mnemonic for _, _, mnemonic, _ in lines] == ["nop", "{vex} vpdpbusd", "ret"]
