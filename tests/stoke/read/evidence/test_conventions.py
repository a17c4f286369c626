"""Where results live, and which registers callers count on."""

import os

import pytest

import stoke
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS, VECTOR
from stoke.read.evidence.findings import Reliance
from stoke.read.source import ReadOptions, read_source
from support.evidence import Built
from support.reading import CLANG, COMPILERS, needs, on_x86_linux, run
from support.regions import plan_of

pytestmark = [on_x86_linux, needs("gcc")]

EVERY_REGISTER = set(ALL_REGISTERS)
LOW = "unsigned f(unsigned x) { return x & (x - 1); }"
WINDOWS = "lea eax, [rcx-1]; and eax, ecx; ret"


def live_out(text, **options):
    return plan_of("f: " + text.replace("; ", "\n"), **options).contract.live_out


@pytest.mark.parametrize("form", ["source", "object", "library", "stripped", "assembly"])
@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize(("attribute", "flag"), [("__attribute__((ms_abi))", ""), ("", "-mabi=ms")])
def test_win64_preserves_more(attribute, flag, cc, form, tmp_path):
    if flag and cc != "gcc":
        pytest.skip("clang has no -mabi=ms")
    contract = Built(tmp_path, attribute + LOW, flag, form, cc).plan.contract
    assert {"rsi", "rdi", "zmm6", "zmm15"} <= contract.live_out.keys()
    assert not contract.abi.red_zone
    assert (contract.abi.name == "win64") == (form not in ("stripped", "assembly"))


def test_win64_is_proved_and_refuted(tmp_path):
    built = Built(tmp_path, "__attribute__((ms_abi))" + LOW, form="object")
    assert built.verify(WINDOWS).proved
    assert built.verify(f"pxor xmm7, xmm7; {WINDOWS}").counterexample


def test_a_signature_is_read_by_the_convention_that_the_code_follows():
    assert plan_of("f: " + WINDOWS.replace("; ", "\n"), sig="u32(u32)").terms.abi == "win64"
    assert plan_of("f: lea eax, [rcx-1]\nret", sig="u32(u8,u8,u8,u32)").terms.abi == "sysv"


@pytest.mark.parametrize(
    "text",
    [
        "int f(void) { return 7; }",
        "float f(float a) { return -a; }",
        "__float128 f(void) { return 1; }",
    ],
)
def test_gcc_may_hide_ms_abi_where_the_parameters_do_not_show_it(text, tmp_path):
    built = Built(tmp_path, text, form="object")
    assert built.evidence.signature
    assert {"rsi", "rdi", "zmm6"} <= built.plan.contract.live_out.keys()
    assert "rsi" not in Built(tmp_path, text).plan.contract.live_out


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_parameters_show_system_v(level, tmp_path):
    assert not Built(tmp_path, LOW, level, "object").reliances


def test_an_attribute_is_that_of_its_own_function(tmp_path):
    others = "__attribute__((ms_abi, no_caller_saved_registers)) void g(void);"
    contract = Built(tmp_path, others + LOW).plan.contract
    assert (contract.abi.name, "rcx" in contract.live_out) == ("sysv", False)


def test_an_attribute_comes_through_a_declaration_or_a_typedef(tmp_path):
    attribute = "__attribute__((ms_abi)) unsigned"
    for declaration in f"{attribute} f(unsigned);", f"typedef {attribute} T(unsigned); T f;":
        text = f"{declaration} {attribute} f(unsigned x) {{ return x + 1; }}"
        assert Built(tmp_path, text).evidence.abi.name == "win64"
    text = f'__attribute__((zero_call_used_regs("all-gpr"))) unsigned f(unsigned); {LOW}'
    assert Reliance.WIPED_REGISTERS in Built(tmp_path, text).reliances


@needs(CLANG)
@pytest.mark.parametrize("form", ["source", "object"])
@pytest.mark.parametrize(
    "name", ["preserve_most", "preserve_all", "preserve_none", "regcall", "vectorcall", "swiftcall"]
)
def test_another_convention_keeps_every_register(name, form, tmp_path):
    built = Built(tmp_path, f"__attribute__(({name})) {LOW}", form=form, cc=CLANG)
    target = built.source.target()
    assert target.signature is None
    assert target.evidence.finding(Reliance.OWN_CONVENTION)


@needs(CLANG)
def test_split_debug_information_may_hide_a_convention(tmp_path):
    built = Built(
        tmp_path, f"__attribute__((preserve_all)) {LOW}", "-gsplit-dwarf", "object", CLANG
    )
    assert {"rcx", "r8", "zmm9"} <= built.plan.contract.live_out.keys()


@pytest.mark.parametrize("form", ["source", "object", "stripped"])
@pytest.mark.parametrize(
    ("attribute", "flags"),
    [("__attribute__((no_caller_saved_registers))", ""), ("", "-fcall-saved-rdx -fcall-saved-rsi")],
)
def test_registers_that_are_saved_for_the_caller(attribute, flags, form, tmp_path):
    text = f"{attribute} void f(long *p) {{ *p = p[1] * p[2] / p[3]; }}"
    built = Built(tmp_path, text, f"-mgeneral-regs-only {flags}", form)
    assert {"rdx", "rsi", "r11", "zmm9"} <= built.plan.contract.live_out.keys()


@pytest.mark.parametrize("form", ["source", "object"])
@pytest.mark.parametrize(
    ("text", "flags"), [("", "-ffixed-r10"), ('register long kept __asm__("r10");', "")]
)
def test_a_fixed_register_is_not_even_borrowed(text, flags, form, tmp_path):
    built = Built(tmp_path, text + LOW + "long g(void) { return kept; }" * bool(text), flags, form)
    assert built.verify("lea eax, [rdi-1]; and eax, edi; ret").proved
    with pytest.raises(stoke.InputError, match="changes r10, which is reserved"):
        built.verify("xchg r10, rdi; lea eax, [r10-1]; and eax, r10d; xchg r10, rdi; ret")


def test_a_global_register_variable_is_a_result(tmp_path):
    built = Built(tmp_path, 'register long n __asm__("r10"); void f(void) { n++; }')
    assert built.verify("ret").counterexample


@needs(CLANG)
@pytest.mark.parametrize(
    "function",
    ["int f(int dead, int a) { return a * a; }", "int f(int *p, int a) { return *p * a; }"],
)
def test_a_static_function_that_clang_changed_has_no_signature(function, tmp_path):
    calls = "int g(int a) { int b = a + 1; return f((void *)&b, a) + f((void *)&a, b); }"
    text = f"static __attribute__((noinline)) {function} {calls}"
    built = Built(tmp_path, text, "-O3 -Wno-int-conversion", "object", CLANG)
    assert built.evidence.signature is None


@needs(CLANG)
@pytest.mark.parametrize(
    ("members", "body", "signature"),
    [
        ("float x, y;", "return s.x * s.y;", "i32({f64})"),
        ("int *p;", "return *s.p * 9;", None),
        ("int n[9];", "return s.n[1] + s.n[7];", None),
    ],
)
def test_clang_promotes_only_what_has_an_address(members, body, signature, tmp_path):
    text = f"struct S {{ {members} }}; static __attribute__((noinline)) int f(struct S s)"
    text += f"{{ {body} }} int g(struct S *s) {{ return f(s[0]) + f(s[1]); }}"
    found = Built(tmp_path, text, "-O3", "object", CLANG).evidence.signature
    assert (found and str(found)) == signature


def test_without_evidence_every_register_of_a_result_is_live():
    assert {"rax", "rdx", *VECTOR[:4]} <= live_out("paddd xmm0, xmm1; ret").keys()
    assert live_out("vpxor xmm0, xmm0, xmm0; ret")["zmm0"].bit_length() == 512
    assert live_out("pxor xmm0, xmm0; ret")["zmm0"].bit_length() == 128
    assert live_out("vpaddd ymm0, ymm0, ymm0; vzeroupper; ret")["zmm0"].bit_length() == 128


@pytest.mark.parametrize(
    ("text", "live"),
    [
        ("lea rcx, [rdi+1]; mov rax, rdi; ret", EVERY_REGISTER),
        ("mov rbx, rdi; lea rax, [rbx+1]; ret", EVERY_REGISTER),
        ("movaps xmm5, xmm0; ret", EVERY_REGISTER),
        ("pop rax; push rsi; ret", EVERY_REGISTER),
        ("cmp rdi, rsi; ret", set(FLAGS)),
        ("mov rax, rdi; stc; ret", set(FLAGS)),
    ],
)
def test_a_value_that_the_code_leaves_unread_is_a_result(text, live):
    assert live <= live_out(text).keys()
    assert not live <= live_out(text, live_out="rax").keys()


@pytest.mark.parametrize(
    "text",
    [
        "mov ecx, esi; shl edi, cl; mov eax, edi; ret",
        "sub edi, 1; setc al; ret",
        "push rax; mov eax, edi; pop rcx; ret",
        "push rbx; mov ebx, edi; lea eax, [rbx+1]; pop rbx; ret",
    ],
)
def test_scratch_registers_stay_free(text):
    assert live_out(text).keys().isdisjoint({"rcx", "rdi", "r8", "zmm4", *FLAGS})


@pytest.mark.parametrize("form", ["source", "stripped"])
@pytest.mark.parametrize("cc", COMPILERS)
def test_a_move_that_clears_the_top_of_a_zmm_result_stays(cc, form, tmp_path):
    text = "#include <immintrin.h>\n__m512 f(__m256 a) { return _mm512_zextps256_ps512(a); }"
    contract = Built(tmp_path, text, "-mavx512dq", form, cc).plan.contract
    assert contract.live_out["zmm0"].bit_length() == 512


@needs("rustc")
def test_rust_has_no_signature(tmp_path):
    (tmp_path / "t.rs").write_text("""
        #[no_mangle] pub fn f(a: u32) -> (u32, u32) { (a * 3, a + 1) }
        #[no_mangle] pub extern "win64" fn g(a: u32) -> u32 { a * 7 }""")
    run("rustc", "-O", "-g", "--crate-type=lib", "--emit=obj", "t.rs", cwd=tmp_path)
    f, g = (read_source(tmp_path / "t.o", ReadOptions()).target(each).evidence for each in "fg")
    assert (f.signature, f.findings) == (None, ())
    assert g.finding(Reliance.WINDOWS_CALLERS)


GO = """package main
//go:noinline
func three(a, b int, p *[4]int) (int, int, int) { c := a*b + 1; _ = *p; return c * 3, c ^ b, c }
func main() {
    println(three(5, 7, new([4]int)))
    defer func() { println(recover() != nil) }()
    three(1, 2, nil)
}
"""


@needs("go")
def test_go_keeps_its_results_and_its_faults(tmp_path):
    (tmp_path / "t.go").write_text(GO)
    settings = {"GOCACHE": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    run("go", "build", "-o", "app", "t.go", cwd=tmp_path, env=os.environ | settings)
    options = stoke.Options(iterations=2000, jobs=1, measure=False, goal="instructions")
    source = read_source(tmp_path / "app", options.reading)
    evidence = source.evidence(source.function("main.three"))
    assert str(evidence.finding(Reliance.FAULTS)).startswith("it is code of Go")
    result = stoke.optimize(source, options, function="main.three", patch=tmp_path / "new")
    assert {"rcx", "rdi", "r11", "zmm14"} <= set(result.contract.live_out)
    assert run("sh", "-c", "./new 2>&1", cwd=tmp_path) == "108 35 36\ntrue\n"


@pytest.mark.parametrize(
    ("flags", "condition"), [("-mavx2", ""), ("-march=haswell", ""), ("", "!")]
)
def test_flags_tell_of_avx_where_the_code_has_no_vectors(flags, condition, tmp_path):
    text = "typedef long V __attribute__((vector_size(64))); long f(V x) { return x[1] + 1; }"
    prototype = Built(tmp_path, text, flags, "object").evidence.prototype
    assert f"{condition}defined(__AVX__)" in prototype.conditions


def test_a_wiped_register_is_not_taken_for_a_result(tmp_path):
    text = "struct S { long a[3]; }; struct S f(long x, long y) { return (struct S){x, y, 1}; }"
    assert Built(tmp_path, text, "-fzero-call-used-regs=used-gpr", "object").evidence.signature
