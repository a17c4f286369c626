"""From code to slices, and from a slice to its smallest rewrite and its rule."""

import random
import subprocess

import pytest

from stoke.batch.files import InputFile
from stoke.isa.code.packing import packed, unpacked
from stoke.isa.code.syntax import listing
from stoke.isa.forms.operands import Immediate
from stoke.isa.ir.liveness import EVERYTHING, live_through
from stoke.isa.semantics import FORMS, VECTOR_FORMS
from stoke.options import Options
from stoke.read.source import ReadOptions, read_text
from stoke.scan.harvest import harvest
from stoke.scan.inputs import units_of
from stoke.scan.masks import low_bits, registers_in, usage_of
from stoke.scan.meaning import meaning_of
from stoke.scan.rules import rules_for
from stoke.scan.searching import SliceSearch
from stoke.scan.slices import Slice
from stoke.scan.solving import Donor, Request, solve_all
from stoke.scan.table import looked_up
from support.commands import needs_gcc
from support.instructions import random_instruction

OPTIONS = Options()


def text_of(program):
    return "; ".join(listing(program)).replace(" ptr", "")


def slices_in(file):
    (unit,) = units_of(file, OPTIONS, None)
    assert not unit.error
    pieces = [Slice.of(key) for read in unit.portions for key in harvest(read().routines).slices]
    return {text_of(unpacked(each.code)): each for each in pieces}


def slices_of(code):
    text = ".intel_syntax noprefix\nf:\n" + code.replace("; ", "\n") + "\n"
    return slices_in(InputFile("f.s", text))


def piece(code, live_out):
    program = read_text(code.replace("; ", "\n"), "f.s", ReadOptions()).target().program
    return Slice(tuple(map(packed, program)), tuple(live_out.split()))


def solved(slice_, stored=None, effort=24_000):
    (reply,) = solve_all([Request(0, slice_.key, effort, stored)], OPTIONS, None)
    return reply


def test_masks_keep_alive_all_that_liveness_does():
    rng = random.Random(0)
    forms = [*FORMS.values(), *rng.sample(list(VECTOR_FORMS.values()), 300)]
    for instruction in (random_instruction(form, rng) for form in forms if not form.is_jump):
        usage = usage_of(instruction)
        assert unpacked([usage.code]).instructions == (instruction,)
        counts = (each.value for each in instruction.operands if isinstance(each, Immediate))
        if all(each % 32 for each in counts):  # a shift by 0 changes no flag
            for at, width in live_through(instruction, {}).items():
                assert not low_bits(at, width) & ~usage.reads, instruction
            for at in (each.location for each in registers_in(usage.writes)):
                before = live_through(instruction, {at: EVERYTHING[at]})
                alive = low_bits(at, EVERYTHING[at]) & ~usage.kills | usage.reads
                assert all(low_bits(*each) & alive for each in before.items()), instruction


def test_registers_and_offsets_do_not_tell_slices_apart():
    one = slices_of("mov r9d, [rbx+24]; add r9d, 1; mov [rbx+24], r9d; ret")
    other = slices_of("mov esi, [rbp-8]; add esi, 1; mov [rbp-8], esi; ret")
    assert one == other
    assert one["mov eax, dword [rcx]; add eax, 1; mov dword [rcx], eax"].live_out == ("rcx",)


def test_a_slice_knows_what_is_live_on_every_path_and_round():
    found = slices_of(
        "1: add esi, r8d; lea r8d, [rdi+1]; shl r8d, 2; dec edi; jne 1b; mov eax, esi; ret"
    )
    assert found["lea eax, [rcx+1]; shl eax, 2"].live_out == ("eax", "ecx")
    assert found["dec eax"].live_out == ("eax", "zf")


@pytest.mark.parametrize(("other_path", "widths"), [("movzx edi, sil", (("rcx", 8),)), ("", ())])
def test_it_knows_the_zeroes_that_all_paths_leave(other_path, widths):
    code = f"test esi, esi; je 1f; movzx edi, dil; jmp 2f; 1: {other_path}; 2: movzx eax, di; ret"
    assert slices_of(code)["movzx eax, cx"].widths == widths


@pytest.mark.parametrize(
    ("between", "is_one_slice"),
    [
        ("mov r8d, 1", True),
        ("mov [r8], r9", False),  # which may change the loaded word
        ("mov edi, 1", False),
        ("mov r8d, ecx", False),
        ("call g", False),
        ("1: nop", False),
    ],
)
def test_a_slice_is_gathered_only_where_its_instructions_can_move(between, is_one_slice):
    found = slices_of(
        f"mov ecx, [rdi]; {between}; test ecx, ecx; jne {'1b' if ':' in between else 'g'}; ret"
    )
    assert ("mov eax, dword [rcx]; test eax, eax" in found) == is_one_slice


def test_a_long_slice_goes_on_in_another_register_where_one_is_reused():
    found = slices_of(
        "lea ecx, [rdi+1]; shl ecx, 2; mov edi, [r8]; xor ecx, edi; not ecx; mov [r9], ecx; ret"
    )
    assert found["lea eax, [rcx+1]; shl eax, 2; xor eax, edx; not eax"].live_out == ("eax",)


def test_a_copy_that_frees_a_register_is_no_miss():
    code = "mov ecx, edi; mov edi, [r8]; xor ecx, esi; imul ecx, edi; bswap ecx; mov [r9], ecx; ret"
    whole = slices_of(code)["mov eax, ecx; xor eax, edx; imul eax, esi; bswap eax"]
    assert (whole.excused, solved(whole).proved) == (1, None)


@pytest.mark.parametrize(
    ("after", "is_live"),
    [
        ("ret", False),
        ("jne 1f; ret; 1: mov edx, 1; ret", True),  # so it returns a pair
        ("call g; ret", True),
        ("call g; xor edi, edi; call g; ret", False),  # so g takes one argument
        ("mov eax, 1; call g; xor edi, edi; call g; ret", True),  # or any number
        ("call g; mov rdi, rax; call g; ret", True),  # or what the first call returned
    ],
)
def test_rdx_is_dead_only_where_the_code_shows_that(after, is_live):
    found = slices_of(f"lea edx, [rsi+1]; imul edi, edx; {after}; g: ret")
    assert ("rax" in found["lea eax, [rcx+1]; imul edx, eax"].live_out) == is_live


@pytest.mark.parametrize(
    ("code", "sliced"),
    [
        ("nop; xchg ax, ax; push rbp; mov rbp, rsp; sub rsp, 8; or qword ptr [rsp], 0", []),
        ("mov rsi, fs:0x28; xor esi, esi", []),
        ("xor ecx, ecx; xor r8d, r8d", []),
        ("xor eax, eax; popcnt eax, edi", ["popcnt eax, ecx"]),
        ("lea rax, [rip+x]; mov eax, [rax]", ["mov eax, dword [rax]", "lea rax, [rip+symbol1]"]),
        ("mov rax, -8; mov eax, fs:[rax]", ["mov eax, dword fs:[rax]", "mov rax, -8"]),
        ("mov eax, offset x; add eax, 1", ["add eax, 1"]),
    ],
)
def test_padding_hardening_and_the_linkers_work_are_no_misses(code, sliced):
    assert list(slices_of(f"{code}; ret")) == sliced


@needs_gcc
@pytest.mark.parametrize("kind", ["-shared", "-c"])
def test_no_slice_runs_into_a_case_or_a_return_from_cold_code(tmp_path, kind):
    (tmp_path / "f.s").write_text("""
        .intel_syntax noprefix
        .type f, @function
        f: lea rcx, [rip+.Ltable]; movsxd rax, dword ptr [rcx+rdi*4]; add rax, rcx; jmp rax
        .Lone: add esi, 1
        .Ltwo: add esi, 2
        .Lback: add esi, 3
        add esi, 4; mov eax, esi; ret
        .size f, .-f
        .section .text.unlikely, "ax"
        .type f.cold, @function
        f.cold: jmp .Lback
        .size f.cold, .-f.cold
        .section .rodata
        .Ltable: .long .Lone-.Ltable, .Ltwo-.Ltable
    """)
    subprocess.run(["gcc", kind, "-nostdlib", "f.s", "-o", "f.bin"], cwd=tmp_path, check=True)
    found = slices_in(InputFile(str(tmp_path / "f.bin")))
    assert {"add eax, 1", "add eax, 2", "add eax, 3; add eax, 4"} <= found.keys()


def test_the_table_answers_with_no_search_and_spares_live_inputs():
    search = SliceSearch(
        piece("mov eax, edi; not eax; add eax, 1; sub eax, esi; not eax", "eax rdi rsi"), OPTIONS
    )
    rewrite = looked_up(search.job)
    assert search.gain(rewrite) > 0
    assert search.proves(rewrite)


def test_a_find_is_cut_to_its_smallest_form():
    code = "mov eax, [rdi]; imul eax, esi; add eax, 5; add eax, 9; bswap eax"
    target, rewrite = solved(piece(code, "rax")).proved.texts
    assert (target, rewrite.count("\n")) == ("add eax, 5\nadd eax, 9\n", 1)


@pytest.mark.parametrize(
    ("code", "live_out", "rewrite", "is_a_gain"),
    [
        ("mov eax, 500; mov [rcx], ax", "rcx", "mov word ptr [rcx], 500", False),
        ("mov eax, 500; mov [rcx], eax", "rcx", "mov dword ptr [rcx], 500", True),
        ("xor eax, eax; mov [rcx], rax", "rcx", "mov qword ptr [rcx], 0", False),
        ("mov eax, [rcx]; test eax, eax", "rcx zf", "cmp dword ptr [rcx], 0", False),
        ("mov eax, [rcx]; cmp eax, edx", "rcx zf", "cmp [rcx], edx", True),
        ("add eax, ecx; inc eax", "eax", "lea eax, [rax+rcx+1]", False),
        ("mov eax, ecx; inc eax", "eax ecx", "lea eax, [rcx+1]", True),
    ],
)
def test_what_compilers_shun_on_purpose_is_no_gain(code, live_out, rewrite, is_a_gain):
    assert bool(given(code, live_out, rewrite)) == is_a_gain


@pytest.mark.parametrize(
    "spellings",
    [
        [
            ("inc rax; mov rcx, rax", "rcx", "lea rcx, [rax+1]"),
            ("mov rcx, rax; sub rcx, 2", "rcx", "lea rcx, [rax-2]"),
        ],
        [
            ("and eax, 8; test eax, eax", "zf", "test al, 8"),
            ("and eax, 8; test eax, eax", "zf sf", "and eax, 8"),
        ],
    ],
)
def test_one_miss_is_one_family_however_it_is_spelled_or_mended(spellings):
    assert len({given(*each).family for each in spellings}) == 1


@pytest.mark.parametrize(
    "stored", [[[], False, [["add", "eax", 15]]], [[7], False, []], [[], False, [["hlt"]]], "junk"]
)
def test_a_stored_rewrite_is_proved_again(stored):
    target = piece("add eax, 5; add eax, 9", "rax")
    assert solved(target, [[], False, [["add", "eax", 14]]], effort=0).proved
    assert not solved(target, stored, effort=0).proved


UNION = (
    "mov rax, rdi; and rax, rsi; popcnt rdi, rdi; popcnt rsi, rsi; add edi, esi; popcnt rax, rax"
)


def test_a_find_serves_each_slice_that_computes_the_same():
    donor = piece(f"{UNION}; sub edi, eax", "edi")
    other = piece(
        "mov r8, rdx; popcnt rax, rcx; and r8, rcx; popcnt r8, r8; sub eax, r8d; popcnt rdx, rdx;"
        " add eax, edx",
        "rax rcx",
    )
    unlike = piece(f"{UNION}; add edi, eax", "edi")
    one, same, third = (
        meaning_of(each.job(OPTIONS)).fingerprint for each in (donor, other, unlike)
    )
    assert one == same != third
    gift = Donor(donor.key, piece("or rdi, rsi; popcnt rdi, rdi", "").code)
    (reply,) = solve_all([Request(0, other.key, 300, None, gift)], OPTIONS, None)
    assert [each[0] for each in reply.donor.rewrite] == ["or", "popcnt"]


def given(code, live_out, rewrite):
    return solved(piece(code, live_out), [[], False, piece(rewrite, "").code], effort=0).proved


def test_those_that_differ_in_registers_and_constants_are_one_family_with_one_rule():
    one = given("add eax, 5; add eax, 9", "rax", "add eax, 14")
    other = given("add r9d, 100; add r9d, 7", "r9", "add r9d, 107")
    assert (
        one.family == other.family != given("xor eax, 5; xor eax, 9", "rax", "xor eax, 12").family
    )
    (rule,) = rules_for([([one, other], None)], OPTIONS)
    assert str(rule) == "add eax, C1\nadd eax, C2\n# =>\nadd eax, C3\n# if C3 == C1 + C2\n"


@pytest.mark.parametrize("stored", [None, ["C1 != 0"], 7])
def test_a_rule_has_the_condition_that_it_needs(stored):
    example = given("and eax, 31; movzx eax, al", "rax", "and eax, 31")
    (rule,) = rules_for([([example], stored)], OPTIONS)
    assert "0 <= C1 < 256" in rule.conditions
    assert rule.conditions[-1] == "C2 == C1"


def test_what_holds_for_one_constant_alone_has_no_rule():
    assert rules_for([([given("shr eax, 31; neg eax", "rax", "sar eax, 31")], None)], OPTIONS) == [
        None
    ]
