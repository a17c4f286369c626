"""What people copy from Compiler Explorer, perf and debuggers."""

import pytest

import stoke
from stoke.options import Options
from stoke.pipeline.outputs import output_for
from stoke.pipeline.plan import plan_for
from stoke.read.source import ReadOptions, read_text
from support.reading import on_x86_linux, spelled, text_target

pytestmark = on_x86_linux

BODY = "\n        lea     eax, [rdi - 1]\n        and     eax, edi\n        ret\n"
LOOP = ["add (%rsi),%rax", "inc %rsi", "cmp %rdx,%rsi", "jne 20"]


def plan_of(text, **options):
    return plan_for(read_text(text, "t.txt", ReadOptions()), None, Options(**options))


def written(plan):
    draft = output_for(plan, ".s")
    draft.check(draft.content)
    return draft.content.decode()


@pytest.mark.parametrize(
    "label",
    [
        "<example::Bits as example::Low>::low",
        "<[u8; 4] as a::B>::low",
        "<&T as core::fmt::Debug>::low",
        "example[1a2b]::f::{closure#0}::low",
        "f()::{lambda(int)#1}::low(int) const",
        "V::operator%(V const&)",
        "operator/(V, V)",
        "low[abi:cxx11](int)",
    ],
)
def test_a_demangled_label(label):
    text = f"other:\n  jmp {label}\n{label}:   # @{label}{BODY}"
    target = text_target(text, "t.txt", label)
    assert spelled(target) == spelled(text_target(f"low:{BODY}"))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("f(float):\n mulss xmm0, DWORD PTR .LC0[rip]\n ret", ".LC0"),
        (".LC0:\nf(float):\n mulss xmm0, DWORD PTR .LC0[rip]\n ret", ".LC0"),
        ("f:\n mulps xmm0, xmmword ptr [rip + .LCPI0_0]\n ret", ".LCPI0_0"),
        ("f:\n mulss .LC1+4(%rip), %xmm0\n ret", ".LC1"),
        ("f(int):\n lea rax, [rip + .Lswitch.table.f(int)]\n ret", ".Lswitch.table.f(int)"),
    ],
)
def test_data_that_was_not_copied_is_unknown_and_keeps_its_name(text, name):
    (symbol,) = text_target(text, "t.txt").program.symbols
    assert (symbol.name, symbol.data) == (name, None)
    assert name in written(plan_of(text))


def test_a_header_does_not_take_missing_data_from_the_file_that_includes_it():
    with pytest.raises(stoke.InputError, match=r"cannot refer to \.LC0"):
        output_for(plan_of("f:\n mov eax, [rip + .LC0]\n ret", sig="u32()"), ".h")


def test_two_missing_constants_are_not_taken_for_one():
    first, second = (stoke.Code(f"f:\n mov eax, [rip + .LC{n}]\n ret") for n in range(2))
    assert stoke.verify(first, second, Options(sig="u32()", measure=False)).status == "differs"


@pytest.mark.parametrize(("data", "value"), [("", None), ("__real@40600000 DD 040600000r\n", 0x60)])
def test_a_constant_of_msvc(data, value):
    text = f"{data}f PROC\n mulss xmm0, DWORD PTR __real@40600000\n ret 0\nf ENDP\n"
    (symbol,) = text_target(text, "t.txt", abi="win64").program.symbols
    assert (symbol.data and symbol.data[2]) == value


@pytest.mark.parametrize(
    "layout",
    [
        "       │20:┌─→{}\n 41.20 │   │  {}\n       │   ├──{}\n 19.67 │   └──{}\n",
        "       │20:   {}\n 41,20 │      {}\n       │      {}\n 19,67 │    ↑ {}\n",
        "    12 │20:   {}    ▒\n  4120 │      {}  ◆\n       │      {}  ▒\n    19 │    ↑ {}  ▒\n",
        "       |20:+->{}\n 41.20 |   |  {}\n       |   +--{}\n 19.67 |   +--{}\n",
        "  0,00 :   20:  {}\n 41,20 :   23:  {}\n  0,00 :   26:  {}\n 19,67 :   29:  {}\n",
        "=> 0x20 <f+32>:\t{}\n   0x23 <f+35>:\t{}\n   0x26 <f+38>:\t{}\n   0x29 <f+41>:\t{}\n",
    ],
)
def test_a_loop_alone_is_cut_into_its_body(layout):
    plan = plan_of(layout.format(*LOOP))
    (part,) = plan.parts
    assert [each.mnemonic for each in part.job.target] == ["add", "inc", "cmp"]
    assert "jne" in written(plan)


@pytest.mark.parametrize(
    "text",
    [
        "add rax, [rdi]\n inc rdi\n jnz .L3\n",
        ".L3:\n add rax, [rdi]\n inc rdi\n jz .L9\n xor ecx, ecx\n jmp .L3\n",
        " │20: add (%rdi),%rax\n │    inc %rdi\n │  ↓ je 90\n │    inc %ecx\n │  ↑ jmp 20\n",
    ],
)
def test_everything_is_live_where_a_loop_is_left(text):
    plan = plan_of(text, live_out="rax")
    first = min(plan.parts, key=lambda part: part.region.steps.start)
    assert {"cf", "of", "rcx"} <= first.job.contract.live_out.keys()
    written(plan)


def test_perf_shows_an_operand_through_rip_as_its_symbol():
    program = text_target("  1.00 │  add  counter+0x8,%rax\n       │← ret\n", "t.txt").program
    memory = program.instructions[0].memory
    assert (memory.symbol.name, memory.displacement) == ("counter", 8)


def test_perf_shows_source_between_the_instructions():
    text = "       │   if (x)\n  1.00 │ inc %rax\n       │     y = g(x,\n       │ ret\n"
    assert [each.mnemonic for each in text_target(text, "t.txt").program] == ["inc", "ret"]


def test_an_instruction_under_a_strange_margin_is_not_dropped():
    with pytest.raises(stoke.InputError, match=r"t\.txt:2: this line's margin"):
        text_target("  1.00 │  inc %rax\n  ?!?  │  inc %rax\n       │← ret\n", "t.txt")


def test_a_local_variable_as_mingw_declares_it():
    (symbol,) = text_target(".lcomm n,4,4\nf:\n mov n(%rip), %eax\n ret\n").program.symbols
    assert (symbol.name, symbol.data) == ("n", None)
