"""Constants are known, symbols are symbolic, and no relocation is read as zero."""

import pytest

from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Symbol
from support.reading import file_target, needs, on_x86_linux, run, spelled, text_target

pytestmark = on_x86_linux

FIVE = (5).to_bytes(4, "little")


def reached(target):
    """The symbol and the offset of each access through rip."""
    memories = [each.memory for each in target.program if each.memory and each.memory.symbol]
    return [(each.symbol, each.displacement) for each in memories]


def symbols(text):
    return text_target(text, function="f").program.symbols


@pytest.mark.parametrize(
    "text",
    [
        'f: movl .LC0(%rip), %eax; ret\n.section .rodata.cst4,"aM",@progbits,4\n.LC0: .long 5',
        "f: movl t+4(%rip), %eax; ret\n.section .rodata\n.globl t\nt: .long 4, 5, 6",
        ".text\nf:\n movl k(%rip), %eax\n ret\nk: .long 5",
        ".LCPI0_0:\n .long 5\nf:\n mov eax, dword ptr [rip + .LCPI0_0]\n ret",
        "f:\n mov eax, DWORD PTR .LC3[rip]\n ret\n.LC3:\n .long 5",
        "default rel\nsection .rodata\nk dd 5\nsection .text\nf: mov eax, [k]\nret",
    ],
)
def test_a_constant_is_the_same_in_every_file(text):
    assert reached(text_target(text)) == [(Symbol(".LC_00000005", FIVE), 0)]


@pytest.mark.parametrize(
    ("text", "name", "offset"),
    [
        ("f: addl $1000, x+8(%rip); ret", "x", 8),
        ("f: movl x(%rip), %eax; ret\n.data\nx: .long 5", "x", 0),
        ("f: movl y+4(%rip), %eax; ret\n.local x, y\n.comm x,8\n.comm y,8", "y", 4),
        ("f: movl x(%rip), %eax; ret\n.section .rodata\n.weak x\nx: .long 5", "x", 0),
        ("f: movq x(%rip), %rax; ret\n.section .rodata\nx: .quad elsewhere", "x", 0),
        ("f: movq x@GOTPCREL(%rip), %rax; ret", "x@GOTPCREL", 0),
        ("f:\n mov eax, DWORD PTR x[rip]\n ret\nx:\n .zero 4", "x", 0),
        ('f:\n mov eax, DWORD PTR "mod"[rip+4]\n ret', "mod", 4),
        ("f():\n inc dword ptr [rip + f()::calls]\n ret", "f()::calls", 0),
        ("0 <f>:\n 0:\t8b 05 fa 3f 00 00 \tmov 0x3ffa(%rip),%eax  # 4000 <x+0x8>", "x", 8),
        (
            "0 <f>:\n 0:\t83 05 00 00 00 00 01\taddl $0x1,0x0(%rip)\n\t2: R_X86_64_PC32\tx-0x5",
            "x",
            0,
        ),
        ("f():\n lea rax, [rip + vtable for A<int>+16]\n ret", "vtable for A<int>", 16),
        ("f():\n mov rax, [rip + typeinfo for A@GOTPCREL]\n ret", "typeinfo for A@GOTPCREL", 0),
        ("8b 05 10 00 00 00", ".", 22),
    ],
)
def test_what_may_change_stays_symbolic(text, name, offset):
    assert reached(text_target(text)) == [(Symbol(name), offset)]


OBJECT_DUMP = "f.o:     file format elf64-x86-64\n0000000000000000 <f>:\n   0:\t{}\n   {}:\tret"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f: movl $x, %eax; ret", "uses x, which the linker fills in .R_X86_64_32"),
        ("f: movl t(,%rdi,4), %eax; ret", "uses t"),
        ("f: movl %fs:x@tpoff, %eax; ret", "R_X86_64_TPOFF32"),
        ("f: movl $y, x(%rip); ret", "uses y"),
        ("f: leaq x@tlsgd(%rip), %rdi; ret", "rewrites it together with the call"),
        ("f: subq x@gottpoff(%rip), %rax; ret", "only in `mov` and `add`"),
        ("f: movl x@gottpoff(%rip), %eax; ret", "only in `mov` and `add` of 64 bits"),
        ("f: movl x@GOTPCREL+4(%rip), %eax; ret", "only its start"),
        ("f: mov eax, ebz", "uses ebz"),
        ("f: movl %eax, k(%rip); ret\n.section .rodata\nk: .long 5", "writes to read-only data"),
        (
            "f:\n mov eax, DWORD PTR x[rip]\n ret\nx:\n .long 5",
            "does not show whether x can change",
        ),
        ("8b 05 00 00 00 00 c3", "refers to its own code"),
        (OBJECT_DUMP.format("mov 0x0(%rip),%eax  # 6 <f+0x6>", 6), "objdump -dr"),
        (OBJECT_DUMP.format("mov 0x0(,%rdi,4),%eax", 7), "objdump -dr"),
        (OBJECT_DUMP.format("mov eax,DWORD PTR fs:0x0", 8), "objdump -dr"),
        (OBJECT_DUMP.format("jne 6 <f+0x6>", 6), "objdump -dr"),
        (OBJECT_DUMP.format("mov $0x0,%eax\n\t\t\t1: R_X86_64_32\tx", 5), "uses x"),
    ],
)
def test_other_relocations_are_refused(text, message):
    with pytest.raises(UnsupportedError, match=message):
        text_target(text)


TWO_TABLES = """
.section .rodata
a: .long 1, 2
.size a, 8
b: .long {}
.size b, 8
.text
"""


@pytest.mark.parametrize(
    ("operand", "values", "offset"),
    [("b", b"\3\4", 0), ("b-4", b"\3\4", -4), ("a+8", b"\1\2", 8), (".Lb", b"\1\2\3\4", 8)],
)
def test_a_pointer_belongs_to_the_table_that_the_text_names(operand, values, offset):
    text = (
        TWO_TABLES.format("3, 4").replace("b:", "b: .Lb:") + f"f: leaq {operand}(%rip), %rax; ret"
    )
    ((symbol, found),) = reached(text_target(text))
    assert (symbol.data[::4], found) == (values, offset)


def test_tables_with_the_same_contents_keep_two_addresses():
    one, other = symbols(TWO_TABLES.format("1, 2") + "f: leaq a(%rip), %rax\nleaq b(%rip), %rdx")
    assert one.data == other.data
    assert one.name != other.name


SOURCE = """
static const int table[4] = {1, 2, 3, 5};
static int calls;
int total;
int f(int i) { calls++; total += calls; return table[i & 3]; }
int main(int count) { return f(count); }
"""


@needs("gcc")
@pytest.mark.parametrize(("model", "linking"), [("-fPIE", "-pie"), ("-fPIC", "-shared")])
def test_text_object_and_linked_file_agree(model, linking, tmp_path):
    (tmp_path / "f.c").write_text(SOURCE)
    for command in (
        f"-O1 {model} -S f.c",
        "-c f.s",
        f"{linking} f.o -o linked",
    ):
        run("gcc", *command.split(), cwd=tmp_path)
    text, *others = (file_target(tmp_path / name, "f") for name in ("f.s", "f.o", "linked"))
    assert [each.program for each in others] == [text.program] * 2
    assert "[rip+calls]" in spelled(text)
    assert [each.data[::4] for each in text.program.symbols if each.data] == [b"\1\2\3\5"]
