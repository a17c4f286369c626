"""`verify` on functions with loops and calls. Most pairs differ, in ways easy to miss."""

import shutil
import subprocess

import pytest

import stoke
from stoke import Code, Options
from stoke.cfg.graph import Cfg
from stoke.isa.errors import InputError, UnsupportedError
from stoke.pipeline.plan import Uncut, pair_for
from stoke.pipeline.whole_proof import prove_whole
from stoke.read.source import read_text
from stoke.validate.verdict import Budget, Proved

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

SUM = """xor eax, eax; test rsi, rsi; je 2f; xor ecx, ecx
    1: add rax, [rdi+rcx*8]; inc rcx; cmp rcx, rsi; jne 1b; 2: ret"""
HASH = """mov eax, 5381; test rsi, rsi; je 2f; add rsi, rdi
    1: movzx ecx, byte ptr [rdi]; imul rax, rax, 33; add rax, rcx; inc rdi; cmp rdi, rsi; jne 1b
    2: ret"""
SCALE = """xor ecx, ecx; 1: lea rax, [rdx+rdx*4]; xor rax, 99; add [rdi+rcx*8], rax; inc rcx
    cmp rcx, rsi; jb 1b; ret"""
CLAMP = """xor eax, eax; 1: movzx ecx, byte ptr [rdi]; add eax, ecx; cmp eax, 1000; jb 2f
    sub eax, 1000; 2: inc rdi; dec rsi; jne 1b; ret"""
PARITY = """xor eax, eax; 1: movzx edx, byte ptr [rdi]; mov ecx, 8
    2: mov r8d, edx; and r8d, 1; add eax, r8d; shr edx, 1; dec ecx; jne 2b
    inc rdi; dec rsi; jne 1b; ret"""
KEEPS = "push rbx; mov rbx, rdi; call g; add rax, rbx; pop rbx; ret"
LOCAL = (
    "sub rsp, 24; mov [rsp+8], rdi; lea rdi, [rsp+8]; call g; mov rax, [rsp+8]; add rsp, 24; ret"
)
SEVENTH = "sub rsp, 16; push rdi; call g; add rsp, 24; ret"
SWITCH = """cmp edi, 2; ja 9f; mov edi, edi; lea rdx, [rip+.Lt]; movsxd rax, dword ptr [rdx+rdi*4]
    add rax, rdx; jmp rax; .La: lea eax, [rsi+1]; ret; .Lb: lea eax, [rsi+rsi]; ret
    .Lc: mov eax, 7; ret; 9: xor eax, eax; ret; .size f, .-f
    .section .rodata; .Lt: .long .La-.Lt, .Lb-.Lt, .Lc-.Lt"""
CARRIES = """xor eax, eax; 1: mov rcx, [rsi]; adc [rdi], rcx; lea rsi, [rsi+8]; lea rdi, [rdi+8]
    dec rdx; jne 1b; setc al; ret"""
WIDE = """vpxor xmm0, xmm0, xmm0; 1: vpaddd ymm0, ymm0, [rdi]; add rdi, 32; dec rsi; jne 1b
    vmovdqu [rdx], ymm0; vzeroupper; ret"""
SPILLS = """mov qword ptr [rsp-8], 0; 1: mov rax, [rdi]; add [rsp-8], rax; add rdi, 8
    dec rsi; jne 1b; mov rax, [rsp-8]; ret"""
TWO_LOADS = "1: mov eax, [rdi]; mov ecx, [rsi]; add eax, ecx; dec rdx; jne 1b; ret"
FILLS = "mov rcx, rsi; xor eax, eax; rep stosb; lea rax, [rdi+rdi]; ret"
COUNTED = "push rbx; mov rbx, rdi; 1: mov edi, ebx; call g; dec rbx; jne 1b; pop rbx; ret"
CANARY = "push rax; test edi, edi; je 1f; mov eax, edi; pop rcx; ret; 1: call __stack_chk_fail"
MASKED = """and edi, 3; lea rdx, [rip+.Lt]; movsxd rax, dword ptr [rdx+rdi*4]; add rax, rdx
    mov r11d, 1; jmp rax; .La: mov eax, 1; ret; .Lb: mov eax, 2; ret; .size f, .-f
    nop; g: mov eax, r11d; ret; h: mov eax, 9; ret
    .section .rodata; .Lt: .long .La-.Lt, .Lb-.Lt, .La-.Lt, g-.Lt, g-.Lt"""
UNCHECKED = MASKED.replace("and edi, 3", "cmp esi, 1; ja .La")
ABSOLUTE = """xor eax, eax; 1: add eax, [t+rdi*4]; dec rdi; jne 1b; ret; .size f, .-f
    .section .rodata; t: .long 1, 2, 3"""
GREETS = 'mov edi, offset .Ls; jmp puts; .size f, .-f; .section .rodata; .Ls: .string "hi"'
HANDLERS = """jmp [t+rdi*8]; .size f, .-f
    .section .data.rel.ro, "aw"; t: .quad g, h; .size t, 16"""

# The target, and the edits that make the rewrite of it.
EQUIVALENT = {
    "other registers": (SUM, {"ecx": "r8d", "rcx": "r8"}),
    "a pointer for an index": (
        SUM,
        {"xor ecx, ecx": "", "[rdi+rcx*8]; inc rcx; cmp rcx, rsi": "[rdi]; add rdi, 8; dec rsi"},
    ),
    "the test on top": (
        SUM,
        {"test rsi, rsi; je 2f": "", "1: ": "1: cmp rcx, rsi; je 2f; ", "cmp rcx, rsi; jne": "jmp"},
    ),
    "unrolled twice": (
        SUM,
        {"jne 1b": "je 2f; add rax, [rdi+rcx*8]; inc rcx; cmp rcx, rsi; jne 1b"},
    ),
    "a shorter chain": (
        HASH,
        {"imul rax, rax, 33; add rax, rcx": "add rcx, rax; shl rax, 5; add rax, rcx"},
    ),
    "a constant in a newly saved register": (
        HASH,
        {"mov eax,": "push rbx; mov ebx, 33; mov eax,", "rax, 33": "rbx", "ret": "pop rbx; ret"},
    ),
    "a hoisted value": (
        SCALE,
        {"1: lea rax, [rdx+rdx*4]; xor rax, 99;": "imul rax, rdx, 5; xor rax, 99; 1:"},
    ),
    "cmov for a branch": (
        CLAMP,
        {"cmp eax, 1000; jb 2f": "mov edx, eax", "sub eax, 1000": "sub edx, 1000; cmovae eax, edx"},
    ),
    "a range that holds in every round": (CLAMP, {"cmp eax, 1000": "cmp ax, 1000"}),
    "a zero upper half": (CLAMP, {"2: inc": "2: mov eax, eax; inc"}),
    "an inner loop as one instruction": (
        PARITY,
        {
            PARITY[
                PARITY.index("mov ecx, 8") : PARITY.index("inc rdi")
            ]: "popcnt edx, edx; add eax, edx;"
        },
    ),
    "a slot in a register": (SPILLS, {"qword ptr [rsp-8]": "r8", "[rsp-8]": "r8"}),
    "a carry across rounds": (CARRIES, {"rcx": "r9"}),
    "a wide sum": (WIDE, {"xmm0": "xmm3", "ymm0": "ymm3"}),
    "another saved register": (KEEPS, {"rbx": "r12"}),
    "calls in a loop": (COUNTED, {"rbx": "rbp", "ebx": "ebp", "dec": "sub", "; jne": ", 1; jne"}),
    "a local whose address is passed": (LOCAL, {"add rsp, 24": "lea rsp, [rsp+24]"}),
    "an argument on the stack": (SEVENTH, {"sub rsp, 16; push rdi": "sub rsp, 24; mov [rsp], rdi"}),
    "a tail call": (
        "sub rsp, 8; inc edi; call g; add rsp, 8; ret",
        {"sub rsp, 8;": "", "call g; add rsp, 8; ret": "jmp g"},
    ),
    "a call through another register": (
        "push rbx; mov r11, [rdi]; call r11; pop rbx; ret",
        {"mov r11, [rdi]; call r11": "mov rbx, [rdi]; call rbx"},
    ),
    "a jump table": (SWITCH, {"lea eax, [rsi+rsi]": "imul eax, esi, 2", "rdx": "r8"}),
    "what follows a jump table": (MASKED, {"g-.Lt, g-.Lt": "g-.Lt, h-.Lt"}),
    "a table at an absolute address": (ABSOLUTE, {"jne 1b;": "je 2f; jmp 1b; 2:"}),
    "an instruction that is not modelled": (FILLS, {"lea rax, [rdi+rdi]": "imul rax, rdi, 2"}),
    "junk at a call that takes nothing": (CANARY, {"push rax": "mov esi, 1; push rsi"}),
}

# And the rule that a counterexample breaks, if one is owed.
DIFFERENT = {
    "one round short": (SUM, {"xor ecx, ecx": "xor ecx, ecx; dec rsi; je 2f"}, "value"),
    "a rare byte": (HASH, {"inc rdi": "cmp cl, 0x93; jne 3f; inc rax; 3: inc rdi"}, "value"),
    "a rare word": (
        SUM,
        {"inc rcx": "cmp rax, 0x12345677; jne 3f; inc rax; 3: inc rcx"},
        "value",
    ),
    "a read past the end": (SUM, {"inc rcx": "inc rcx; mov rdx, [rdi+rcx*8]"}, "footprint"),
    "a division that may fault": (
        SUM,
        {"inc rcx": "push rax; xor edx, edx; div rcx; pop rax; inc rcx"},
        "fault",
    ),
    "a loop that never ends": (SUM, {"2: ret": "2: cmp rsi, 77; je 2b; ret"}, None),
    "an index of 32 bits": (SUM, {"inc rcx": "inc ecx"}, None),
    "a hoisted value that is overwritten": (
        SCALE,
        {"1: lea rax, [rdx+rdx*4]; xor rax, 99;": "imul rax, rdx, 5; 1: xor rax, 99;"},
        "value",
    ),
    "a range that does not hold": (CLAMP, {"cmp eax, 1000": "cmp al, 232"}, "value"),
    "a carry that is lost": (CARRIES, {"lea rsi, [rsi+8]": "add rsi, 8"}, "value"),
    "an upper half that is lost": (WIDE, {"add rdi": "vzeroupper; add rdi"}, "value"),
    "a slot below the red zone": (SPILLS, {"rsp-8": "rsp-136"}, None),
    "loads in another order": (
        TWO_LOADS,
        {"mov eax, [rdi]; mov ecx, [rsi]": "mov ecx, [rsi]; mov eax, [rdi]"},
        "order",
    ),
    "a register that is not saved": (
        KEEPS,
        {"push rbx": "push r12", "pop rbx": "pop r12"},
        "value",
    ),
    "a register that the callee may change": (
        KEEPS,
        {"mov rbx": "mov r11", ", rbx": ", r11"},
        "value",
    ),
    "a slot that the callee overwrites": (
        KEEPS,
        {"mov rbx, rdi": "mov [rsp-16], rdi", "rax, rbx": "rax, [rsp-16]"},
        None,
    ),
    "a misaligned call": (KEEPS, {"call g": "push rbx; call g; pop rbx"}, None),
    "another callee": (KEEPS, {"call g": "call h"}, "call"),
    "another argument": (KEEPS, {"call g": "inc rsi; call g"}, "call"),
    "another count of vector arguments": (KEEPS, {"call g": "mov al, 0; call g"}, "call"),
    "another static chain": (KEEPS, {"call g": "mov r10, rdi; call g"}, "call"),
    "another argument on the stack": (SEVENTH, {"push rdi": "push rsi"}, None),
    "a tail call without its stack argument": (SEVENTH, {SEVENTH: "jmp g"}, None),
    "a call for a tail call": ("jmp g", {"jmp g": "push rbx; call g; pop rbx; ret"}, None),
    "a local that the callee may change": (
        LOCAL,
        {"mov [rsp+8], rdi": "mov [rsp+8], rdi; mov [rsp], rdi", "rax, [rsp+8]": "rax, [rsp]"},
        None,
    ),
    "a local that is not set": (LOCAL, {"mov [rsp+8], rdi": "mov [rsp+8], rsi"}, None),
    "a local whose address was stored": (
        "sub rsp, 24; mov [rsp+8], rsi; lea r11, [rsp+8]; mov [rdi], r11; call abort",
        {"mov [rsp+8], rsi;": ""},
        None,
    ),
    "a local that is published too early": (
        "sub rsp, 24; mov [rsp+8], rsi; lea r11, [rsp+8]; mov [rdi], r11; call abort",
        {"mov [rsp+8], rsi;": "", "call": "mov [rsp+8], rsi; call"},
        None,
    ),
    "a local that a pointer walks over": (
        "lea rcx, [rsp-64]; 1: mov [rcx], rdi; add rcx, 8; cmp rcx, rsp; jne 1b; "
        "mov rax, [rsp-8]; ret",
        {"mov [rcx], rdi": "mov [rcx], rsi"},
        "value",
    ),
    "a store after the call": (
        "push rbx; mov rbx, rdi; mov [rbx], rsi; call abs; pop rbx; ret",
        {"mov [rbx], rsi; call abs": "call abs; mov qword ptr [rbx], 0"},
        "value",
    ),
    "a load before the call": (
        "push rbx; mov rbx, rdi; mov r11, [rdi]; call g; mov rax, [rbx]; pop rbx; ret",
        {"mov rbx, rdi; mov r11, [rdi]": "mov rbx, [rdi]", "rax, [rbx]": "rax, rbx"},
        "value",
    ),
    "a slot that changes before setjmp returns again": (
        "push rbx; call _setjmp; test eax, eax; jne 1f; call g; 1: mov eax, 1; pop rbx; ret",
        {
            "push rbx": "push rbx; push 1; push 1",
            "call g": "mov byte ptr [rsp], 2; call g; mov byte ptr [rsp], 1",
            "mov eax, 1": "pop rax; pop rax",
        },
        None,
    ),
    "a caller's register that an exception needs": (
        "sub rsp, 8; 1: call g; jmp 1b",
        {"1:": "xor ebx, ebx; xor edi, 0; 1:"},
        None,
    ),
    "a register that a local helper reads": (
        "mov r11, rdi; jmp .Lh; .size f, .-f; nop; .Lh: mov rax, r11; ret",
        {"r11, rdi": "r11, rsi"},
        None,
    ),
    "cases that are swapped": (SWITCH, {".La-.Lt, .Lb-.Lt": ".Lb-.Lt, .La-.Lt"}, "value"),
    "a case that differs": (SWITCH, {"mov eax, 7": "mov eax, 8"}, "value"),
    "a last case in other code": (MASKED, {"g-.Lt, g": "h-.Lt, g"}, None),
    "a register that such a case reads": (MASKED, {"r11d, 1": "r11d, 2"}, None),
    "such a case behind a test of something else": (UNCHECKED, {", g-.Lt, g": ", g-.Lt, h"}, None),
    "a table with no case of its own": (
        MASKED.replace(".La-.Lt, .Lb-.Lt, .La-.Lt", "g-.Lt, g-.Lt, g-.Lt"),
        {".long g": ".long h"},
        None,
    ),
    "another table at an absolute address": (ABSOLUTE, {"2, 3": "2, 4"}, None),
    "another string at an absolute address": (GREETS, {'"hi"': '"ho"'}, None),
    "another table of functions": (HANDLERS, {"g, h": "h, g"}, None),
    "another constant pointer to a function": (
        HANDLERS.replace("t+rdi*8", "rip+t"),
        {"g, h": "h, g"},
        None,
    ),
    "a counter of 32 bits for `loop`": (
        "mov rcx, rdi; xor eax, eax; 1: inc rax; loop 1b; ret",
        {"loop": ".byte 0x67; loop"},
        None,
    ),
    "an argument above one that is ignored": (
        "push rax; push rdi; push rbx; call g; add rsp, 24; ret",
        {"push rdi": "push rsi"},
        None,
    ),
    "the red zone through a pointer": (
        "test edx, edx; je 1f; push rbx; call g; pop rbx; ret; "
        "1: mov rcx, rsp; mov [rcx-8], rdi; mov rax, [rcx-8]; ret",
        {"[rcx-8], rdi": "[rcx-8], rsi"},
        None,
    ),
    "an undefined flag that is read twice": (
        "imul edi, esi; setz al; 1: setz cl; dec rdx; jne 2f; xor al, cl; movzx eax, al; ret; "
        "2: xor eax, eax; cmp eax, 1; jmp 1b",
        {"setz al": "setz al; test edi, edi"},
        None,
    ),
    "another count for an unmodelled instruction": (FILLS, {"rcx, rsi": "rcx, rdx"}, None),
}


def function(code, edits=None):
    for old, new in (edits or {}).items():
        assert old in code
        code = code.replace(old, new)
    lines = "\n".join(code.split(";"))
    return f".intel_syntax noprefix\n.text\n.globl f\n.type f, @function\nf:\n{lines}\n"


def options_for(**changes):
    return Options(**{"live_out": "rax", "iterations": 30_000, "measure": False, **changes})


def verify(target, edits, **changes):
    texts = (Code(function(target, each), "f.s") for each in ({}, edits))
    return stoke.verify(*texts, options_for(**changes), function="f")


@pytest.mark.parametrize("name", EQUIVALENT)
def test_equivalent_functions_are_proved(name):
    report = verify(*EQUIVALENT[name])
    assert report.proved, report.reason or report.counterexample
    assert report.proof.step.startswith("induction")
    assert report.leak is None


@pytest.mark.parametrize("name", DIFFERENT)
def test_the_induction_alone_proves_no_function_that_differs(name):
    target, edits, _ = DIFFERENT[name]
    options = options_for()
    sources = (read_text(function(target, each), "f.s", options.reading) for each in ({}, edits))
    before, after = pair_for(*sources, "f", options)
    assert isinstance(before, Uncut)
    assert isinstance(prove_whole(before.cfg, before.cfg, before.contract, Budget()), Proved)
    verdict = prove_whole(before.cfg, after.cfg, before.contract, Budget(work=500_000))
    assert not isinstance(verdict, Proved)


@pytest.mark.parametrize("name", [name for name, (*_, rule) in DIFFERENT.items() if rule])
def test_a_counterexample_names_the_rule(name):
    target, edits, rule = DIFFERENT[name]
    report = verify(target, edits)
    assert report.counterexample, report.reason
    assert report.counterexample.rule == rule


def test_a_difference_after_a_million_rounds_has_its_inputs_and_its_round():
    edits = {"inc rcx": "cmp rcx, 1000000; jne 3f; inc rax; 3: inc rcx"}
    example = verify(SUM, edits, iterations=200_000, sig="u64(ptr,u64)").counterexample
    assert (example.round, int(example.inputs["rsi"], 16)) == (1_000_001, 1_000_001)
    assert int(example.rewrite, 16) == (int(example.target, 16) + 1) % 2**64


def test_what_is_neither_proved_nor_refuted_is_undecided_with_the_reason():
    report = verify(SEVENTH, {"push rdi": "push rsi"})
    assert report.status == "undecided"
    assert "the stack at rsp + 0 may differ at `call g`" in report.reason


def test_a_proof_ends_with_its_budget():
    report = verify(*EQUIVALENT["an inner loop as one instruction"], iterations=20)
    assert "a larger --iterations may settle it" in report.reason


def test_ordinary_memory_frees_the_order_in_a_round():
    assert verify(*DIFFERENT["loads in another order"][:2], memory="ordinary").proved


def test_an_assumption_holds_in_every_round():
    edits = {"dec rsi": "dec esi"}
    assert not verify(CLAMP, edits).proved
    assert verify(CLAMP, edits, assume=("rsi < 1000", "rsi != 0")).proved
    with pytest.raises(InputError, match="no input satisfies"):
        verify(CLAMP, edits, assume=("rsi < 5", "rsi > 5"))


def test_a_branch_on_data_in_a_loop_breaks_the_timing_rule():
    target, edits = EQUIVALENT["cmov for a branch"]
    texts = (Code(function(target, each), "f.s") for each in (edits, {}))
    report = stoke.verify(*texts, options_for())
    assert report.proved
    assert "depends on a value in memory" in report.leak


def test_an_unmodelled_instruction_on_one_side_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="rdtsc"):
        verify(SUM, {"xor eax, eax": "rdtsc; xor eax, eax"})


@needs_gcc
def test_a_prototype_in_c_tells_which_registers_a_callee_reads():
    source = "long g(long); long f(long x, long y) { return g(x * 3) + y; }"
    code = """push r12; mov r12, rsi; lea rcx, [rdi+rdi]; add rdi, rcx; call g
        add rax, r12; pop r12; ret"""
    options = Options(iterations=30_000)
    assert stoke.verify(Code(source, "f.c"), Code(function(code), "f.s"), options).proved
    unknown = source.replace("long g(long)", "long g(long, ...)")
    assert not stoke.verify(Code(unknown, "f.c"), Code(function(code), "f.s"), options).proved


@needs_gcc
def test_a_callee_under_win64_may_overwrite_its_shadow_space():
    source = """__attribute__((ms_abi, noipa)) long g(long x) { return x; }
        long f(long x) { return g(x) + x; }"""
    code = "sub rsp, 40; mov rcx, rdi; mov [rsp], rdi; call g; add rax, [rsp]; add rsp, 40; ret"
    texts = Code(source, "f.c"), Code(function(code), "f.s")
    assert not stoke.verify(*texts, Options(iterations=5000), function="f").proved


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_landing_pad_is_part_of_the_proof(tmp_path):
    source = (
        'void g(); extern "C" int f(int x) { try { g(); } catch (...) { return x + N; } return 0; }'
    )
    (tmp_path / "f.cc").write_text(source)
    for number in (1, 2):
        flags = ["-O2", "-fno-reorder-blocks-and-partition", f"-DN={number}"]
        subprocess.run(["g++", *flags, "-c", "f.cc", "-o", f"{number}.o"], cwd=tmp_path, check=True)
    options = options_for(live_out="eax")
    assert stoke.verify(tmp_path / "1.o", tmp_path / "1.o", options).proved
    assert not stoke.verify(tmp_path / "1.o", tmp_path / "2.o", options).proved


def test_rewrites_are_proved_in_their_function():
    options = options_for()
    source = read_text(function(HASH), "f.s", options.reading)
    before, _ = pair_for(source, source, "f", options)
    cfg = Cfg(source, source.function("f"))
    for code, is_right in (("mov rdx, rax; shl rax, 5; add rax, rdx", True), ("shl rax, 5", False)):
        program = (
            read_text(".intel_syntax noprefix\n" + code, "r.s", options.reading).target().program
        )
        verdict = prove_whole(cfg, {range(5, 6): program}, before.contract, Budget(work=500_000))
        assert isinstance(verdict, Proved) == is_right
