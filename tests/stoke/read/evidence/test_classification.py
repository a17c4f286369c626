"""Signatures from types. The tests of headers run code through the registers that these name."""

import pytest

from stoke.read.source import ReadOptions, read_source, read_text
from support.reading import CLANG, COMPILERS, needs, on_x86_linux, run

pytestmark = [on_x86_linux, needs("gcc")]

TYPES = """
typedef int v8 __attribute__((vector_size(8)));
typedef int v16 __attribute__((vector_size(16)));
typedef int v32 __attribute__((vector_size(32)));
typedef int v64 __attribute__((vector_size(64)));
typedef char v4 __attribute__((vector_size(4)));
enum e {A};
"""
# A type, and how it is passed and returned.
SYSV = {
    "signed char": "i8",
    "enum e": "u32",
    "unsigned __int128": "u128",
    "const char *": "ptr",
    "float": "f32",
    "__float128": "{v128}",
    "_Complex float": "{f64}",
    "_Complex double": "{f64,f64}",
    "_Complex int": "{u64}",
    "v4": "{u32}",
    "v8": "{f64}",
    "v16": "v128",
    "struct { char a[3]; }": "{u32}",
    "struct { char a; short b; }": "{u32}",
    "struct { long a, b; }": "{u64,u64}",
    "struct { char *a; int b; }": "{ptr,u32}",
    "struct { double a; long b; }": "{f64,u64}",
    "struct { float a; int b; float c; }": "{u64,f32}",
    "struct { float a[3]; }": "{f64,f32}",
    "struct { float a; double b; }": "{f32,f64}",
    "struct { float a; _Complex float b; }": "{f64,f32}",
    "struct { struct { float a; } b[2]; char c; }": "{f64,u8}",
    "struct { float a; int b : 3; double c; }": "{u64,f64}",
    "struct { long a : 60, b : 9; }": "{u64,u16}",
    "struct { __int128 a; }": "{u64,u64}",
    "struct { v16 a; }": "{v128}",
    "struct __attribute__((aligned(16))) { double a; }": "{f64}",
    "struct __attribute__((packed)) { int a; short b; }": "{u64}",
    "struct __attribute__((packed)) { char a; int b; }": "m5",
    "struct { long a[3]; }": "m24",
    "struct { v16 a, b; }": "m32@16",
    "struct { v32 a; }": "m32@32",
    "struct { char a[100000]; }": "m100000",
    "union { float a; int b; }": "{u32}",
    "union { double a[2]; v16 b; }": "{f64,f64}",
    "union { long a; v16 b; }": "{u64,f64}",
    "struct {}": "{}",
    "struct { long a; char b[]; }": None,
    "_Atomic struct { int a, b; }": None,
}
WIN64 = {
    "double": "f64",
    "_Complex float": "{u64}",
    "struct { float a; }": "{u32}",
    "struct { char a[3]; }": "m3",
    "struct { double a, b; }": "m16",
}
CPP = {
    "{ long a, b; T(); T(const T &) = default; }": "{u64,u64}",
    "{ long a; T(T &&) = default; T(const T &) = delete; }": "{u64}",
    "{ long a; T(const T &); }": "m8",
    "{ long a; T(T &&o) : a(o.a) {} }": "m8",
    "{ long a; ~T() {} }": "m8",
    "{ struct U { long a; ~U() {} } u[1]; }": "m8",
    "{ static long s; double a; }": "{f64}",
    ": Empty { float a; }": "{f32}",
    ": Base { float b; }": "{u64}",
    "{ int Base::*a; }": "{u64}",
    "{ }": "{}",
}


def signatures(text, name="t.c", **options):
    source = read_text(TYPES + text, name, ReadOptions(**options))
    return {each: source.evidence(source.function(each)).signature for each in source.names}


def identities(types, attribute=""):
    line = "typedef {1} T{0}; {2} T{0} f{0}(int a, T{0} t, int *p) {{ *p = a; return t; }}\n"
    return "".join(line.format(number, each, attribute) for number, each in enumerate(types))


def check(found, types):
    for number, (text, passed) in enumerate(types.items()):
        assert str(found[f"f{number}"]) == (f"{passed}(i32,{passed},ptr)" if passed else "None"), (
            text
        )


@pytest.mark.parametrize("level", ["-O0", "-O2", "-O2 -gdwarf-4"])
@pytest.mark.parametrize("cc", COMPILERS)
def test_system_v(cc, level):
    # DWARF 4 has no atomic types, and unoptimized code seems to return padding as a value.
    hidden = {"-O0": "aligned", "-O2 -gdwarf-4": "_Atomic"}.get(level, "nothing")
    types = {text: each for text, each in SYSV.items() if hidden not in text}
    check(signatures(identities(types), cc=cc, cflags=level), types)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("cc", COMPILERS)
def test_win64_is_seen_in_an_object(cc, level, tmp_path):
    (tmp_path / "t.c").write_text(identities(WIN64, "__attribute__((ms_abi))"))
    run(cc, level, "-g", "-c", "t.c", cwd=tmp_path)
    source = read_source(tmp_path / "t.o", ReadOptions())
    found = {each: source.evidence(source.function(each)) for each in source.names}
    assert {each.abi.name for each in found.values()} == {"win64"}
    check({name: each.signature for name, each in found.items()}, WIN64)


@needs("g++")
@pytest.mark.parametrize("cc", COMPILERS)
def test_a_class_that_is_not_trivial_is_passed_by_address(cc):
    function = 'extern "C" T f{0}(T t) {{ return static_cast<T &&>(t); }}'
    line = "namespace n{0} {{ struct T {1}; " + function + " }}\n"
    text = "struct Empty {}; struct Base { int a; };"
    text += "".join(line.format(*each) for each in enumerate(CPP))
    flags = "-O2" if cc == "gcc" else "-O2 -fstandalone-debug"
    found = signatures(text, "t.cpp", cc=cc, cflags=flags)
    for number, (body, passed) in enumerate(CPP.items()):
        assert str(found[f"f{number}"]) == f"{passed}({'ptr' if passed == 'm8' else passed})", body


@pytest.mark.parametrize(
    ("cc", "flags", "narrow", "wide", "wrapped"),
    [
        ("gcc", "", "m32@32", "m64@64", "m32@32"),
        ("gcc", "-mavx2", "v256", "m64@64", "{v256}"),
        pytest.param(
            CLANG, "", "{v128,v128}", "{v128,v128,v128,v128}", "m32@32", marks=needs(CLANG)
        ),
        pytest.param(CLANG, "-mavx2", "v256", "{v256,v256}", "{v256}", marks=needs(CLANG)),
    ],
)
def test_a_wide_vector_is_returned_as_its_compiler_does(cc, flags, narrow, wide, wrapped):
    text = """v32 narrow(v32 *p) { return *p + *p; } v64 wide(v64 *p) { return *p + *p; }
    struct W { v32 v; } wrapped(v32 *p) { return (struct W){*p + *p}; }"""
    found = signatures(text, cc=cc, cflags=f"-O2 -w {flags}")
    assert [found[each].result for each in ("narrow", "wide", "wrapped")] == [narrow, wide, wrapped]


@pytest.mark.parametrize("cc", COMPILERS)
def test_long_double_is_on_the_stack_unless_it_is_another_type(cc):
    text = "long double f(long double a, double b) { return a; }"
    assert str(signatures(text, cc=cc)["f"]) == "f80(f80,f64)"
    assert signatures(text, cc=cc, cflags="-O2 -mlong-double-128")["f"] is None


def test_a_bit_field_that_dwarf_leaves_out_gives_no_wrong_signature():
    text = """struct S { float a; int : 8; };
    struct S made(float *p) { return (struct S){*p}; } float taken(struct S s) { return s.a; }"""
    assert signatures(text, cc="gcc") == {"made": None, "taken": None}


@pytest.mark.parametrize("cc", COMPILERS)
def test_variadic_and_old_style_functions_have_no_signature(cc):
    text = "int f(int a, ...) { return a; } int g(a) char a; { return a; } int h() { return 1; }"
    found = signatures(text, cc=cc, cflags="-O2 -w")
    assert [str(found[each]) for each in "fgh"] == ["None", "None", "i32()"]


@pytest.mark.parametrize("cc", COMPILERS)
def test_a_thread_local_variable_costs_no_signature(cc):
    text = "__thread int n; int f(int a) { return a; }"
    assert str(signatures(text, cc=cc)["f"]) == "i32(i32)"
