"""What a function needs of the file and the program that it came from."""

import pytest

import stoke
from stoke import Code, Options, UnsupportedError
from stoke.pipeline.outputs import output_for
from stoke.pipeline.plan import plan_for
from stoke.read.source import read_source
from support.reading import COMPILERS, needs, on_x86_linux, run
from support.regions import plan_of, spelled_regions, write_vandalized

pytestmark = [on_x86_linux, needs("gcc")]

GENERATOR = """static unsigned state; static unsigned step = 3;
void seed(unsigned value) { state = value; step += value; }
unsigned next(unsigned more) { unsigned old = state; state = old * 5 + step; return old + more; }
unsigned twice(unsigned more) { return next(more) + next(1); }
"""


def planned(path, name):
    return plan_for(read_source(path, Options().reading), name, Options())


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_function_with_static_variables_stays_in_its_file(compiler, tmp_path):
    options = Options(cc=compiler, cflags="-O0", iterations=3000, jobs=1, measure=False)
    source, output = Code(GENERATOR, "t.c"), tmp_path / "t.s"
    result = stoke.optimize(source, options, function="next", output=output)
    assert (result.status, result.regions) == ("improved", ())
    assert "r11" in result.contract.preserved
    body = output.read_text().partition("next:")[2].partition(".cfi_endproc")[0]
    assert "def_cfa_register" not in body  # the old frame's description went with it
    main = "void seed(int); int twice(int); int main() { seed(2); return twice(100) != 118; }"
    (tmp_path / "main.c").write_text(main)
    run(compiler, "main.c", output, cwd=tmp_path)
    run(tmp_path / "a.out")


@pytest.mark.parametrize(
    ("flags", "variable"), [("-fno-pie -no-pie", "int v[9]"), ("-fpie -pie", "__thread int v[9]")]
)
def test_no_address_of_the_old_program_is_written_as_a_number(flags, variable, tmp_path):
    source = f"{variable}; int f(long i) {{ return v[i]; }} int main(int n) {{ return n * 9; }}"
    (tmp_path / "t.c").write_text(source)
    run("gcc", "-O2", "-w", *flags.split(), "t.c", cwd=tmp_path)
    with pytest.raises(UnsupportedError, match="holds an address that has no name; use --patch"):
        output_for(planned(tmp_path / "a.out", "f"), ".s")
    assert b"main:" in output_for(planned(tmp_path / "a.out", "main"), ".s").content


@pytest.mark.parametrize("body", ["return state++;", "return helper(n) * helper(3);"])
def test_a_static_of_a_binary_is_not_left_for_a_namesake_to_take(body, tmp_path):
    statics = "static int state; static int helper(int n) { return n; }"
    source = f"{statics} int f(int n) {{ {body} }}"
    (tmp_path / "t.c").write_text(source)
    run("gcc", "-c", "t.c", cwd=tmp_path)
    with pytest.raises(UnsupportedError, match="` is private to its file; use --patch"):
        output_for(planned(tmp_path / "t.o", "f"), ".s")


def test_a_label_whose_address_is_a_number_is_an_entry(tmp_path):
    text = ".globl main\nmain: movl $1f, %edi\ncall main\nincl %eax\n1: incl %ecx\nret\n"
    (tmp_path / "t.s").write_text(f"{text}.size main, .-main\n")
    run("gcc", "-no-pie", "t.s", cwd=tmp_path)
    assert spelled_regions(planned(tmp_path / "a.out", "main"))[1:] == ["inc eax", "inc ecx"]


def test_a_trampoline_keeps_its_executable_stack(tmp_path):
    (tmp_path / "t.c").write_text(
        "int g(int (*)(void)); int f(int a) { int inner(void) { return a; } return g(inner) * 9; }"
    )
    assert write_vandalized(tmp_path / "t.c", "f", tmp_path / "t.s", cc="gcc")
    assert '.note.GNU-stack,"x"' in (tmp_path / "t.s").read_text()


@pytest.mark.parametrize("flags", ["", "-mno-sse -mno-red-zone", "-mno-red-zone -mred-zone"])
def test_code_for_a_kernel_gets_no_vectors_and_no_red_zone(flags):
    source = "void f(long *p) { p[0] = p[1] = 0; }"
    contract = plan_of(source, name="t.c", cflags=f"-O1 {flags}").contract
    is_kernel = "-mno-sse" in flags
    assert ("zmm3" in contract.live_out, contract.abi.red_zone == 0) == (is_kernel, is_kernel)
