"""Loops that provably end soon are straight-line code; no other is taken for it."""

import pytest

import stoke
from stoke import Code, Options
from support.reading import needs, on_x86_linux, run
from support.regions import plan_of

pytestmark = on_x86_linux

BIT_COUNT = "int f(unsigned x) { int n = 0; while (x) { n += x & 1; x >>= 1; } return n; }"
PATIENT = {"measure": False, "time": 120}


def assembly(text):
    return Code(text.replace("; ", "\n"), "t.s")


def verify(target, rewrite, **options):
    return stoke.verify(
        assembly(target), assembly(rewrite), Options(sig="u32(u32)", **PATIENT, **options)
    )


@needs("gcc")
@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_the_bit_count_loop_is_popcnt(level):
    options = Options(cc="gcc", cflags=level, **PATIENT)
    answer = stoke.verify(Code(BIT_COUNT, "f.c"), assembly("popcnt eax, edi; ret"), options)
    assert answer.proved
    assert answer.target.instructions < 20  # it is shown as the loop that it is


@needs("gcc")
def test_the_search_finds_it(tmp_path):
    options = Options(cc="gcc", march="x86-64-v2", iterations=3_000_000, jobs=1, measure=False)
    result = stoke.optimize(Code(BIT_COUNT, "f.c"), options, output=tmp_path / "f.s")
    assert result.rewrite.asm == "popcnt eax, edi\nret\n"
    assert result.is_unrolled


def test_the_last_round_counts():
    loop = "xor eax, eax; and edi, 15; jz 2f; 1: add eax, 3; dec edi; jnz 1b; 2: ret"
    assert verify("and edi, 15; lea eax, [rdi+rdi*2]; ret", loop)
    wrong = "and edi, 15; lea eax, [rdi+rdi*2]; cmp edi, 15; cmove eax, edi; ret"
    assert int(verify(loop, wrong).counterexample.inputs.popitem()[1], 16) & 15 == 15


def test_an_assumption_can_bound_a_loop():
    loop = "xor eax, eax; 1: inc eax; sub edi, 1; jnc 1b; ret"
    assert verify(loop, "lea eax, [rdi+1]; ret", assume="edi < 10")
    assert "may take many rounds" in verify(loop, "lea eax, [rdi+1]; ret").reason


def test_a_loop_that_is_long_on_one_input_is_not_unrolled():
    """No test finds that input, so only the solver can."""
    text = "imul ecx, edi, 0x9e3779b1; rol ecx, 7; imul ecx, ecx, 0x1234567; "
    text += "xor ecx, 0x51f3c2a8; cmp ecx, 1; sbb ecx, ecx; and ecx, 99; "
    text += "1: inc eax; sub ecx, 1; jnc 1b; ret"
    assert plan_of(assembly(text).text, time=120).whole is None


def test_a_loop_that_stays_is_written_as_a_loop(tmp_path):
    loop = assembly("mov ecx, 9; 1: rol eax, 3; add eax, edx; dec ecx; jnz 1b")
    options = Options(goal="instructions", iterations=2000, jobs=1, measure=False)
    result = stoke.optimize(loop, options, output=tmp_path / "f.s")
    assert (result.status, result.rewrite.instructions) == ("unchanged", 5)
    assert "jne" in (tmp_path / "f.s").read_text()


WITHIN = """.globl f; f: push rbx; mov ebx, esi; call g; {entry}; xor edx, edx; and eax, 7
jz .Ldone; .p2align 4; .Lround: add edx, 5; sub eax, 1; jnz .Lround
.Ldone: lea eax, [rdx+rbx]; pop rbx; ret"""


@needs("gcc")
def test_a_loop_within_a_function_that_calls(tmp_path):
    options = Options(sig="u32(u32,u32)", iterations=600_000, jobs=1, measure=False)
    result = stoke.optimize(assembly(WITHIN.format(entry="")), options, output=tmp_path / "f.s")
    assert [each.status for each in result.regions if each.is_unrolled] == ["improved"]
    assert "j" not in result.rewrite.asm
    (tmp_path / "main.c").write_text("""int f(int, int); int g(int x) { return x; }
        int main(void) { for (int i = 0; i < 20; i++) if (f(i, 3) != i % 8 * 5 + 3) return 1; }""")
    run("gcc", "main.c", "f.s", cwd=tmp_path)
    run(tmp_path / "a.out")


def test_a_loop_that_is_entered_from_elsewhere_stays():
    text = assembly(WITHIN.format(entry="test esi, esi; js .Lround; mfence")).text
    assert not any(each.is_unrolled for each in plan_of(text).regions)


def test_a_function_needs_no_signature_to_be_unrolled():
    loop = "f: xor eax, eax\n1: inc eax\nshr edi, 8\njnz 1b\nret"
    assert plan_of(loop).parts[0].is_unrolled


@needs("gcc")
def test_a_bit_count_within_a_loop_is_popcnt():
    source = """long f(const unsigned *words, long n) {
        long total = 0;
        for (long i = 0; i < n; i++) for (unsigned x = words[i]; x; x >>= 1) total += x & 1;
        return total;
    }"""
    options = Options(cc="gcc", march="x86-64-v2", iterations=12_000_000, jobs=1, measure=False)
    assert "popcnt" in stoke.optimize(Code(source, "f.c"), options).rewrite.asm
