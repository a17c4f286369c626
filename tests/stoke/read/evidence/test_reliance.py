"""What code relies on besides its calling convention."""

import re

import pytest

import stoke
from stoke.isa.code.contract import MemoryModel
from stoke.pipeline.plan import Regions, Whole
from stoke.read import limits
from stoke.read.evidence.findings import Reliance
from stoke.read.evidence.flags import flag_findings
from stoke.read.source import ReadOptions, read_source
from support.evidence import Built
from support.reading import CLANG, COMPILERS, needs, on_x86_linux, run
from support.regions import plan_of

pytestmark = [on_x86_linux, needs("gcc")]

NEXT = "unsigned f(unsigned x) { return x + 1; }"
BELOW = "mov [rsp-8], edi; mov eax, [rsp-8]; inc eax; ret"
MIX = "unsigned f(unsigned k, unsigned x) { return (k * 3 ^ x) * 5 + (x >> 3); }"
FLOATS = "double f(double a, int n) { return a + (n * 5 + 1 ^ n); }"
LOAD = 'extern "C" int f(int *p, int n) { try { return *p + n * 5; } catch (int) { return n; } }'


def rewritable(built):
    """The instructions in the function's regions."""
    try:
        plan = built.plan
    except stoke.UnsupportedError as error:
        assert "is not rewritten, because" in str(error)
        return []
    assert isinstance(plan, Regions) and plan.whole is None
    return [each for part in plan.parts for each in part.original]


@pytest.mark.parametrize("form", ["source", "object", "library", "annotated assembly"])
def test_flags_are_read_wherever_they_are_recorded(form, tmp_path):
    built = Built(tmp_path, NEXT, "-mno-red-zone -frounding-math", form)
    assert built.reliances == {Reliance.NO_RED_ZONE, Reliance.FLOAT_ENVIRONMENT}
    assert built.verify(BELOW).counterexample
    assert "-mno-red-zone: there is no red zone" in built.plan.terms.evidence


@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize("flag", ["-frecord-gcc-switches", "-g -grecord-gcc-switches -gz"])
def test_flags_are_found_where_dwarf_is_missing_or_too_large(flag, cc, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DEBUG_INFO_BYTES", 10)
    built = Built(tmp_path, NEXT, f"-mno-red-zone {flag}", "stripped", cc)
    assert Reliance.NO_RED_ZONE in built.reliances
    assert (Reliance.SPARED_REGISTERS in built.reliances) == ("-g " in flag)


@pytest.mark.parametrize(
    ("cc", "flag"),
    [("gcc", "-fverbose-asm"), pytest.param(CLANG, "-frecord-gcc-switches", marks=needs(CLANG))],
)
def test_flags_are_found_in_assembly_without_debug_information(cc, flag, tmp_path):
    built = Built(tmp_path, NEXT, f"-mno-red-zone {flag}", "assembly", cc)
    assert built.reliances == {Reliance.NO_RED_ZONE}


@pytest.mark.parametrize("cc", COMPILERS)
def test_flags_are_found_in_a_response_file(cc, tmp_path):
    (tmp_path / "flags").write_text("-mno-red-zone")
    assert Built(tmp_path, NEXT, f"@{tmp_path}/flags", cc=cc).reliances == {Reliance.NO_RED_ZONE}


def test_a_namesake_with_a_cold_part_lends_no_types(tmp_path):
    (tmp_path / "g.c").write_text(
        "void abort(void); static __attribute__((noipa)) char f(int a)"
        "{ if (a) abort(); return a; } int g(int a) { return f(a); }"
    )
    (tmp_path / "h.c").write_text("static __attribute__((used)) long f(long a) { return a + 1; }")
    run("gcc", "-O2", "-g", "-c", "g.c", cwd=tmp_path)
    run("gcc", "-O2", "-shared", "g.o", "h.c", "-o", "t.so", cwd=tmp_path)
    source = read_source(tmp_path / "t.so", ReadOptions())
    functions = (source.function(each) for each in source.names if each.startswith("f@"))
    assert [str(source.evidence(each).signature) for each in functions] == ["i8(i32)", "None"]


@needs(CLANG)
@pytest.mark.parametrize("form", ["source", "library"])
@pytest.mark.parametrize(
    "text",
    [
        "static const volatile int n = 3; int f(void) { return n; }",
        "int f(void) { static volatile const int n[2] = {3}; return n[0]; }",
    ],
)
def test_a_volatile_constant_is_not_folded(text, form, tmp_path):
    assert not Built(tmp_path, text, "", form, CLANG).verify("mov eax, 3; ret").proved


def test_each_unit_of_a_library_has_its_own_flags(tmp_path):
    (tmp_path / "g.c").write_text("int g(int a) { return a; }")
    run("gcc", "-g", "-c", "-frounding-math", "g.c", cwd=tmp_path)
    assert not Built(tmp_path, NEXT, str(tmp_path / "g.o"), "library").reliances


def test_a_later_flag_overrides_an_earlier_one():
    flags = "-mno-red-zone -mred-zone -fzero-call-used-regs=all -fzero-call-used-regs=skip"
    assert not list(flag_findings(flags.split()))


def test_what_is_not_known_gets_the_cautious_contract(tmp_path):
    terms = Built(tmp_path, NEXT, "-fpcc-struct-return").plan.terms
    assert {"rcx", "r11", "zmm15"} <= set(terms.live_out)
    assert terms.evidence[0].startswith("-fpcc-struct-return, a flag that stoke does not know")
    assert Reliance.OWN_CONVENTION in Built(tmp_path, f"__attribute__((novel)) {NEXT}").reliances


def test_the_flags_of_ordinary_builds_are_known():
    optimizers = run("gcc", "-O3", "-Q", "--help=optimizers")
    flags = re.findall(r"(-f[\w-]+)\s+\[enabled\]", optimizers)
    native = run("sh", "-c", "gcc -march=native -E -v - </dev/null 2>&1 | grep cc1")
    flags += native.split() + [each.replace("-mno-", "-m") for each in native.split()]
    unknown = [each.cause for each in flag_findings(flags) if "not know" in each.cause]
    assert unknown == []


@pytest.mark.parametrize(
    ("form", "cc", "flags", "size"),
    [
        ("source", "gcc", "", 128),
        ("object", "gcc", "", 128),
        ("source", "gcc", "-mno-red-zone", 0),
        ("stripped", "gcc", "", 0),
        ("assembly", "gcc", "", 0),
        ("stripped", "gcc", "-O0", 128),
        ("stripped", "gcc", "-O0 -mno-red-zone", 0),
        pytest.param("object", CLANG, "", 0, marks=needs(CLANG)),
    ],
)
def test_a_red_zone_needs_evidence(form, cc, flags, size, tmp_path):
    assert Built(tmp_path, NEXT, flags, form, cc).plan.contract.abi.red_zone == size


def test_a_rewrite_of_typed_code_may_choose_to_use_the_red_zone(tmp_path):
    assert Built(tmp_path, NEXT, form="assembly").verify(BELOW).proved
    assert Built(tmp_path, NEXT, form="stripped").verify(BELOW).counterexample


def test_a_region_never_takes_the_red_zone_for_dead():
    plan = plan_of("f: lea rcx, [rsp]\nmov [rcx-8], edi\ninc edi\nmfence\nret")
    assert [each.job.contract.abi.red_zone for each in plan.parts] == [128]


@pytest.mark.parametrize("form", ["source", "object", "stripped", "assembly"])
@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize(
    ("attribute", "flag"),
    [("", "-fzero-call-used-regs=used-gpr"), ('__attribute__((zero_call_used_regs("used")))', "")],
)
def test_wiped_registers_stay_wiped(attribute, flag, cc, form, tmp_path):
    live = Built(tmp_path, attribute + MIX, flag, form, cc).plan.contract.live_out
    assert live["rax"] == live["rdi"] == live["rsi"] == live["r9"] == 2**64 - 1


@pytest.mark.parametrize(
    ("form", "flags"), [("source", "-O3"), ("stripped", "-O3 -fno-omit-frame-pointer")]
)
@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize(
    "wipe",
    [
        "for (int n = 0; n < 4; n++) ((volatile int *)key)[n] = 0;",
        "volatile char *p = (char *)key; for (int n = 16; n; n--) *p++ = 0;",
        '__builtin_memset(key, 0, 16); __asm__("" :: "r"(key) : "memory");',
    ],
)
def test_a_wiped_frame_stays_wiped(wipe, cc, form, flags, tmp_path):
    start = "int f(int a, int i) { int key[4] = {a, a * 3, a * 5, a * 9}; int r = key[i & 3];"
    plan = Built(tmp_path, f"{start} {wipe} return r; }}", flags, form, cc).plan
    assert isinstance(plan, Regions) and plan.whole is None
    assert isinstance(Built(tmp_path, f"{start} return r; }}", flags, form, cc).plan, Whole)


@pytest.mark.parametrize(
    ("text", "flags", "form", "cc"),
    [
        ("", "-frounding-math", "source", "gcc"),
        ("", "-fsignaling-nans", "object", "gcc"),
        ('__attribute__((optimize("rounding-math")))', "", "source", "gcc"),
        ('#pragma GCC optimize("-frounding-math")\n', "", "source", "gcc"),
        ("#pragma STDC FENV_ACCESS ON\n", "", "source", "gcc"),
        ("#include <fenv.h>\nvoid g(void) { fesetround(FE_UPWARD); }", "", "stripped", "gcc"),
        ("#include <fenv.h>\nint g(void) { return fegetround(); }", "", "source", "gcc"),
        ("#include <xmmintrin.h>\nvoid g(void) { _mm_setcsr(0x9fc0); }", "", "source", "gcc"),
        ("void g(unsigned n) { __builtin_ia32_ldmxcsr(n); }", "", "assembly", "gcc"),
        ("void g(unsigned n) { __builtin_ia32_ldmxcsr(n); }", "-mavx", "library", "gcc"),
        pytest.param("", "-ffp-model=strict", "source", CLANG, marks=needs(CLANG)),
    ],
)
def test_float_arithmetic_stays_under_another_environment(text, flags, form, cc, tmp_path):
    code = rewritable(Built(tmp_path, text + FLOATS, flags, form, cc))
    assert code and not any(each.is_float_arithmetic for each in code)


@pytest.mark.parametrize(
    ("attribute", "flags", "form"),
    [
        ("", "-mpreferred-stack-boundary=3", "object"),
        ("", "-mstackrealign", "source"),
        ("__attribute__((force_align_arg_pointer))", "", "source"),
    ],
)
def test_a_stack_that_may_be_misaligned_is_not_assumed_aligned(attribute, flags, form, tmp_path):
    text, rewrite = "int f(int a) { return a; }", "movaps [rsp-24], xmm0; mov eax, edi; ret"
    assert Built(tmp_path, text, "", form).verify(rewrite).proved
    assert Built(tmp_path, attribute + text, flags, form).verify(rewrite).counterexample


def test_headers_alone_show_no_other_environment(tmp_path):
    assert not Built(tmp_path, f"#include <fenv.h>\n#include <emmintrin.h>\n{FLOATS}").reliances


def test_the_bytes_of_ldmxcsr_in_a_number_show_nothing(tmp_path):
    text = f"int g(void) {{ return 0x17ae0f; }} {FLOATS}"
    assert not Built(tmp_path, text, "", "library").reliances


def test_a_rewrite_adds_no_float_arithmetic_under_another_environment(tmp_path):
    text, rewrite = "float f(float a) { return a; }", "addss xmm1, xmm1; ret"
    assert Built(tmp_path, text).verify(rewrite).proved
    with pytest.raises(stoke.InputError, match=r"depends on the rounding mode.*-frounding-math"):
        Built(tmp_path, text, "-frounding-math").verify(rewrite)


@needs("g++")
@pytest.mark.parametrize("form", ["source", "object", "stripped", "assembly"])
def test_what_may_fault_stays_under_a_handler(form, tmp_path):
    code = rewritable(Built(tmp_path, LOAD, "-fnon-call-exceptions", form, "g++", ".cpp"))
    assert not any(each.effect.load and "rsp" not in each.reads for each in code)
    assert isinstance(Built(tmp_path, LOAD, "", form, "g++", ".cpp").plan, Whole)


@needs("g++")
@pytest.mark.parametrize("form", ["stripped", "assembly"])
@pytest.mark.parametrize("cc", COMPILERS)
def test_a_handler_for_a_call_keeps_no_load(cc, form, tmp_path):
    text = "int g(int);" + LOAD.replace("*p + n * 5", "g(*p) + g(p[1])")
    assert Reliance.FAULTS not in Built(tmp_path, text, "", form, cc, ".cpp").reliances


def test_a_division_stays_where_a_caller_may_catch_its_fault(tmp_path):
    built = Built(tmp_path, "int f(int a, int b) { return a / b; }", "-fnon-call-exceptions")
    assert "idiv" not in {each.mnemonic for each in rewritable(built)}


@pytest.mark.parametrize("form", ["source", "stripped"])
@pytest.mark.parametrize(
    ("flags", "mark"),
    [
        ("-mharden-sls=all", r"ret\s+int3"),
        ("-fpatchable-function-entry=3", r"(nop\s+){3}"),
        ("-pg -mfentry -mnop-mcount -fno-pic", r"nop|0x0f, 0x1f"),
        ("-mfunction-return=thunk-extern", "jmp\\s+__x86_return_thunk"),
    ],
)
def test_hardened_entries_and_returns_stay(flags, mark, form, tmp_path):
    built = Built(tmp_path, MIX, flags, form)
    assert isinstance(built.plan, Regions)
    if form == "source":
        stoke.optimize(built.path, built.options, output=tmp_path / "out.s")
        assert re.search(mark, (tmp_path / "out.s").read_text())


@pytest.mark.parametrize("cc", COMPILERS)
def test_stack_probes_stay(cc, tmp_path):
    text = "int f(int i) { volatile char a[9000]; a[i] = 1; return a[0]; }"
    built = Built(tmp_path, text, "-fstack-clash-protection", "stripped", cc)
    assert Reliance.FRAME in built.reliances


@pytest.mark.parametrize(
    ("cc", "flag"),
    [
        ("gcc", "-fharden-compares"),
        pytest.param(CLANG, "-mspeculative-load-hardening", marks=needs(CLANG)),
    ],
)
def test_redundant_checks_are_refused_by_name(cc, flag, tmp_path):
    built = Built(tmp_path, "int f(int a, int *b) { return a < 5 ? *b == a : 0; }", flag, cc=cc)
    with pytest.raises(stoke.UnsupportedError, match=flag):
        built.plan  # noqa: B018


@pytest.mark.parametrize("flag", ["-mno-sse", "-mgeneral-regs-only"])
def test_a_kernel_touches_no_vector_register(flag, tmp_path):
    built = Built(tmp_path, NEXT, flag, "object")
    with pytest.raises(stoke.InputError, match="changes zmm0, which is reserved"):
        built.verify("pxor xmm0, xmm1; pxor xmm0, xmm1; lea eax, [rdi+1]; ret")


@pytest.mark.parametrize(
    ("form", "options", "is_reserved"),
    [("stripped", {}, True), ("stripped", {"march": "x86-64"}, False), ("object", {}, False)],
)
def test_scalar_code_of_unknown_origin_gets_no_vectors(form, options, is_reserved, tmp_path):
    contract = Built(tmp_path, NEXT, form=form, **options).plan.contract
    assert ("zmm9" in contract.reserved) == is_reserved


def test_the_frame_pointer_is_used_for_nothing_else(tmp_path):
    built = Built(tmp_path, NEXT, "-fno-omit-frame-pointer")
    assert built.verify("push rbp; mov rbp, rsp; lea eax, [rdi+1]; pop rbp; ret").proved
    with pytest.raises(stoke.InputError, match="changes rbp"):
        built.verify("push rbp; lea ebp, [rdi+1]; mov eax, ebp; pop rbp; ret")


ALIGNED = "typedef struct { long a, b; } __attribute__((aligned(32))) S;"


@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize(
    ("text", "forms", "assumed"),
    [
        ("void f(int n, int *restrict a, int *b) { *a = n + *b; }", 2, ["restrict(rsi)"]),
        (
            "struct B { long a[3]; } f(long a[restrict]) { return (struct B){*a}; }",
            2,
            ["restrict(rsi)"],
        ),
        ("void f(int *restrict *a) { **a = 1; }", 2, []),
        (ALIGNED + "long f(S *p) { return p->b; }", 2, ["aligned(rdi, 32)"]),
        (ALIGNED + "long f(S *p) { return (long)p & 31; }", 2, []),
        ("#include <emmintrin.h>\n__m128i f(__m128i *p) { return _mm_loadu_si128(p); }", 2, []),
        (
            "int f(int *p) { p = __builtin_assume_aligned(p, 16); return *p; }",
            1,
            ["aligned(rdi, 16)"],
        ),
        ("int f(int *p) { p++; p = __builtin_assume_aligned(p, 16); return *p; }", 1, []),
        ("int f(int *p, int c) { if (c) p = __builtin_assume_aligned(p, 16); return *p; }", 1, []),
    ],
)
def test_restrict_and_alignment_are_assumed(text, forms, assumed, cc, tmp_path):
    for form in ("source", "object")[:forms]:
        assert list(Built(tmp_path, text, form=form, cc=cc).plan.terms.assumptions) == assumed


@pytest.mark.parametrize(
    ("statement", "is_ordinary"),
    [
        ('__asm__("" : "+r"(a));', True),
        ('__asm__ __volatile__ ("" : "+r"(a) :);', True),
        ('asm("" : "=r"(a) : "0"(a) : "cc");', True),
        ('asm("" : "+r"(a) :: "memory");', False),
        ('asm("" : "+m"(*p));', False),
        ('asm("" : "=r"(a) : "0"(*(volatile int *)p));', False),
        ('asm("");', False),
        ('asm("not %0" : "+r"(a));', False),
    ],
)
def test_a_value_barrier_orders_no_memory(statement, is_ordinary, tmp_path):
    built = Built(tmp_path, f"int f(int *p, int a) {{ {statement} return a + *p; }}")
    assert (built.source.memory is MemoryModel.ORDINARY) == is_ordinary
