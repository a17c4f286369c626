"""Typed assembly: what it means, and what is said when it cannot be read."""

import pytest

from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.features import Feature
from stoke.read.source import ReadOptions, read_bytes, read_text
from support.reading import INPUTS, needs, on_x86_linux, spelled, text_target

pytestmark = on_x86_linux

OBJDUMP = (INPUTS / "objdump.txt").read_text()


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("mov eax, edi; inc eax; ret", "mov eax, edi; inc eax; ret"),
        ("mov eax, edi ; inc eax ; ret", "mov eax, edi; inc eax; ret"),
        ("movl %edi, %eax ; incl %eax\nret", "mov eax, edi; inc eax; ret"),
        ("mov eax, edi; copy it\ninc eax ; add one", "mov eax, edi; inc eax"),
        ("; it's #1 /* of 2\nneg eax ; negate eax\nnot eax ; inc eax", "neg eax; not eax"),
        ("movl %edi, %eax ; the result\nret", "mov eax, edi; ret"),
        ("/* two\nlines */ inc eax // a\ninc ebx # b; c", "inc eax; inc ebx"),
        ("mov al, ';'\nmov bl, '#'", "mov al, 59; mov bl, 35"),
        ("MOVL $0XA, %EAX", "mov eax, 10"),
        ("mov eax, 10\nand eax, 0FFh", "mov eax, 10; and eax, 0xff"),
        (
            "bits 64\nmov eax, 010\nmov ebx, 1010b\nmov ecx, 1_0h",
            "mov eax, 10; mov ebx, 10; mov ecx, 16",
        ),
        (".intel_syntax noprefix\nmov eax, 010", "mov eax, 8"),
        ("%define x edi\nN equ 4\nlea eax, [x+N]\nadd eax, N", "lea eax, [edi+4]; add eax, 4"),
        ("bits 64\ntimes 2 inc eax", "inc eax; inc eax"),
        ("mov [rdi], dword 1\nadd eax, byte 1", "mov dword ptr [rdi], 1; add eax, 1"),
        ("mov rax, [fs:0x28]", "mov rax, qword ptr fs:[40]"),
        (
            "movsx rax, edi\nmovsx rax, DWORD PTR -4[rbp]",
            "movsxd rax, edi; movsxd rax, dword ptr [rbp-4]",
        ),
        ("lea rax, [rax+rsp]", "lea rax, [rsp+rax]"),
        ("test edi, edi\njz 1f\ninc eax\n1:", "test edi, edi; je .L3; inc eax; .L3:"),
        ("f:\njz done\ninc eax\nstep:\ndone: ret", "je .L2; inc eax; .L2:; ret"),
        (".macro twice r\nincl \\r\nincl \\r\n.endm\ntwice %eax", "inc eax; inc eax"),
        (".if 0\nincl %eax\n.else\ndecl %eax\n.endif", "dec eax"),
        ("f:\n.byte 0xff, 0xc0\nret\n.p2align 4", "inc eax; ret"),
        ("rep\nret", "ret"),
        ("mov eax, (1<<4)-1\nlea eax, [4*rdi + (1|2)]", "mov eax, 15; lea eax, [rdi*4+3]"),
        ("dec ebx", "dec ebx"),
        ("f:", ""),
    ],
)
def test_meaning(text, meaning):
    assert spelled(text_target(text)) == meaning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "t.s: it is empty"),
        ("# nothing", "t.s: there is no function"),
        ("inc eax\n\nfoo eax", "t.s:3: `foo eax`: invalid instruction mnemonic"),
        ("mov eax, edi; addd eax, 1", "t.s:1: .*invalid instruction mnemonic 'addd'"),
        ("nop\nmov ah, sil", "t.s:2: "),
        ("nop\nmov eax, [rbx", "t.s:2: "),
        ("nop\nmov eax, [rax+0x100000000]", "t.s:2: .*displacement"),
        ("nop\nlea rax, [rdi-2*rsi]", "t.s:2: "),
        ("lea rax, [2*(rdi+1)]", "t.s:1: .*an address must have the form"),
        ("mov eax, (edi)", "t.s:1: .*an address must have the form"),
        ("mov eax, [rip+rax]", "t.s:1: .*an address must have the form"),
        ("mov eax, 1+2<<3", "t.s:1: .*add parentheses"),
        ("mov al, 256", "t.s:1: .*256 does not fit in al"),
        ("movl $0x1ffffffff, %eax", "t.s:1: .*does not fit in eax"),
        ("nop\nje .L5\nret", "t.s:2: .*the label .L5 is not defined"),
        ("incl %eax\n/* cut\nret", "t.s:2: .*unterminated comment"),
        ("incl %eax\ninc ebx", "t.s:2: the syntax is ambiguous.*--syntax att or --syntax intel"),
        ("mov eax, edi ; inc eax\nret", "t.s:1: `; inc eax` may be a comment.*--syntax"),
        ("mov eax, edi; inc eax ; add one", "t.s:1: `; inc eax` may be a comment"),
        ("mov eax, 010", "t.s:1: 010 is octal.*--syntax"),
        ("%macro m 0\n%endmacro", "t.s:1: of NASM's preprocessor"),
        ("#ifdef A\nincl %eax\n#endif", "C preprocessor: name it \\*.S"),
        ("f:\n\tadd w0, w0, w1\n\tret", r"t.s:2: .*another processor \(AArch64\)"),
        ("f:\n\taddw a0,a0,a1\n\tret", r"another processor \(RISC-V\)"),
        ("f:\n\tadd r0, r0, r1\n\tbx lr", r"another processor \(ARM\)"),
        ("f:\n\tmovl 4(%esp), %eax\n\tret", r"t.s:2: .*another processor \(32-bit x86\)"),
        ("bits 32\ninc eax", "t.s:1: .*not x86-64"),
        (OBJDUMP.replace("x86-64", "littleaarch64"), "another processor .elf64-littleaarch64"),
        ("f:\n.seh_proc f\nret", "t.s:2: .*--abi win64"),
        (OBJDUMP.replace("and ", "or  "), "t.s:13: the bytes are `and edx, esi`, but the text"),
        (OBJDUMP.replace("74 0c", "74 0a"), "t.s:10: the bytes .* but the text"),
        (OBJDUMP.replace("   c:", "#"), "t.s:12: .*a line is missing"),
        (OBJDUMP.replace("   c:", "inc %eax\n   c:"), "t.s:13: .*needs its address"),
        ("8d 46 0a 4", "t.s:1: '4' is not whole bytes"),
        ("8d 46", "the code ends inside an instruction"),
    ],
)
def test_errors_name_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=message) as caught:
        text_target(text)
    assert not isinstance(caught.value, UnsupportedError)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f:\n nop\n cpuid\n ret", "t.s:3: `cpuid`: this instruction is not modelled"),
        ("f:\n.L1: dec eax\n jne .L1\n ret", "t.s:3: this jump closes a loop"),
        ("f:\n nop\n call g\n ret", "t.s:3: `call g`: calls are not modelled"),
        ("f(int):\n call ns::g(int, char)@PLT\n ret", r"t.s:2: `call ns::g\(int, char\)`"),
        ("f:\n inc edi\n jmp g", "t.s:3: `jmp g` leaves the function"),
        ("f:\n jne g\n ret", "t.s:2: `jne g` leaves the function"),
        ("f:\n jmp g\n.type g,@function\ng: ret", "t.s:2: `jmp g` leaves the function"),
        ("f:\n lock inc dword ptr [rdi]\n ret", "t.s:2: .*atomic"),
        ("f:\n nop\n.rept 2\n rdtsc\n.endr", "t.s:3: `rdtsc`"),
    ],
)
def test_what_is_not_modelled_is_named_with_its_line(text, message):
    with pytest.raises(UnsupportedError, match=message):
        text_target(text, function="f")


def test_syntax_settles_what_is_ambiguous():
    target = text_target("mov eax, 010 ; inc eax\nret", syntax=Syntax.INTEL)
    assert spelled(target) == "mov eax, 8; inc eax; ret"
    with pytest.raises(InputError, match="this is Intel syntax, but --syntax says att"):
        text_target("mov eax, edi", syntax=Syntax.ATT)


def test_plain_labels_divide_a_text_into_functions():
    text = "f:\n jz out\n ret\nout:\n inc eax\n ret\ng:\n dec eax\nmore:\n ret\n"
    source = read_text(text, "t.s", ReadOptions())
    assert source.names == ["f", "g"]
    assert spelled(source.target("g")) == "dec eax; ret"
    assert spelled(source.target("out")) == "inc eax; ret"
    with pytest.raises(InputError, match="has 2 functions; choose one with -f: f, g"):
        source.target()
    with pytest.raises(InputError, match="has no function h; it has f, g"):
        source.target("h")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("f:; loop: dec edi; jnz loop; ret", ["f"]),
        (".globl f; f:; loop: dec edi; jnz loop; ret", ["f"]),
        ("g: ret; f:; again: dec edi; jnz again; ret", ["g", "f"]),
        ("g: ret; f: dec edi; jnz f; ret", ["g", "f"]),
        ("h: ret; g: ret; f: dec edi; jmp g", ["h", "g", "f"]),
        ("f: jmp elsewhere; g: inc eax; ret", ["f", "g"]),
        ("f: jmp .Lcheck; body: dec edi; .Lcheck: test edi, edi; jnz body; ret", ["f"]),
    ],
)
def test_a_label_that_an_earlier_function_reaches_starts_none(text, names):
    assert read_text(text.replace("; ", "\n"), "t.s", ReadOptions()).names == names


def test_clang_shows_the_bytes_of_a_float_in_comments():
    data = b"f: ret\n.section .debug_loclists\n.byte 0 # \0\n.byte 248 # \xf8\n"
    assert spelled(read_bytes(data, "t.s", ReadOptions()).target()) == "ret"


def test_a_listed_call_through_a_stub_names_the_function():
    with pytest.raises(UnsupportedError, match="`call puts`"):
        text_target("00001000 <f>:\n    1000:\tcall 2030 <puts@plt>\n    1005:\tret\n")


def test_a_listing_of_a_stripped_library_names_gaps_after_their_neighbours():
    text = "00001000 <f@@V1-0x1>:\n    1000:\tret\n00001001 <f@@V1>:\n    1001:\tinc %eax\n"
    assert spelled(text_target(text, function="f")) == "inc eax"


def test_a_function_may_run_into_the_next():
    text = ".globl f, g\nf: incl %eax\ng: decl %eax\nret"
    assert spelled(text_target(text, function="f")) == "inc eax; dec eax; ret"


def test_overloads_keep_their_whole_names():
    text = "f(int):\n inc eax\n ret\nf(long):\n inc rax\n ret\n"
    assert spelled(text_target(text, function="f(long)")) == "inc rax; ret"
    with pytest.raises(InputError, match=r"could be any of these.*f\(int\), f\(long\)"):
        text_target(text, function="f")


@pytest.mark.parametrize(
    ("text", "march", "mnemonic"),
    [
        ("rep bsfl %edi, %eax", None, "rep bsf"),
        ("rep bsfl %edi, %eax", "x86-64-v2", "rep bsf"),
        ("rep bsfl %edi, %eax", "x86-64-v3", "tzcnt"),
        ("rep bsfl %edi, %eax\nblsrl %eax, %eax", None, "tzcnt"),
        ("rep bsfl %edi, %eax\nshlxl %eax, %eax, %eax", None, "tzcnt"),
        ("tzcntl %edi, %eax", None, "tzcnt"),
        ("rep bsfl %edi, %eax # tzcnt", None, "rep bsf"),
        ("f3 0f bc c7", None, "rep bsf"),
        # objdump spells these bytes `tzcnt` whatever the compiler meant.
        ("0 <f>:\n   0:\tf3 0f bc c7 \ttzcnt  %edi,%eax", None, "rep bsf"),
    ],
)
def test_the_bytes_of_tzcnt(text, march, mnemonic):
    target = text_target(text, march=march)
    assert target.program.instructions[0].mnemonic == mnemonic
    assert (Feature.BMI1 in target.features) == (mnemonic == "tzcnt")


@needs("cc")
def test_a_capital_s_file_is_preprocessed_and_keeps_its_lines():
    text = "#define N 5\nf:\n#if N > 4\n addl $N, %eax\n#else\n cpuid\n#endif\n {}\n"
    assert spelled(text_target(text.format("ret"), "t.S")) == "add eax, 5; ret"
    with pytest.raises(UnsupportedError, match=r"t\.S:8: `rdtsc`"):
        text_target(text.format("rdtsc"), "t.S")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("program,hex\nssl,ffc0\nssl,ffc8\n", ["ssl_2", "ssl_3"]),
        ('Blocks\n\nName;Hex;\n"a; b";FF C0;\n;;\nc;ffc8;', ["a; b", "c"]),
        ("ffc0,100.5\nffc8,33.0\n", ["t_1", "t_2"]),
    ],
)
def test_a_table_has_a_snippet_in_each_row(text, names):
    source = read_text(text, "t.csv", ReadOptions())
    assert source.names == names
    assert [spelled(source.target(name)) for name in names] == ["inc eax", "dec eax"]


def test_a_bad_row_spoils_only_itself():
    source = read_text("hex\n4.89E+10\n0fa2\nffc0\n", "t.csv", ReadOptions())
    with pytest.raises(InputError, match=r"t\.csv:2: '4.89E\+10' is not whole bytes"):
        source.target("t_2")
    with pytest.raises(UnsupportedError, match=r"t\.csv:3: .*`cpuid`"):
        source.target("t_3")
    assert spelled(source.target("t_4")) == "inc eax"
