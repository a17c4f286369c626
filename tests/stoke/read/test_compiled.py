"""C and C++ sources, and the binaries made from them."""

import pickle
from pathlib import Path

import pytest

from stoke.isa.code.abi import WIN64
from stoke.isa.code.contract import MemoryModel
from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError, UnsupportedError
from stoke.read.elf.names import plain_name
from stoke.read.evidence.findings import Reliance
from stoke.read.source import ReadOptions, read_bytes, read_source, read_text
from support.reading import (
    COMPILERS,
    file_target,
    needs,
    on_x86_linux,
    run,
    spelled,
    text_target,
)

pytestmark = [on_x86_linux, needs("gcc")]


@pytest.mark.parametrize("compiler", [["gcc"], ["g++", "-xc++"]], ids=["C", "C++"])
def test_line_tables_alone_give_no_signature(compiler, tmp_path):
    (tmp_path / "f.c").write_text("int f(int a) { return a + 1; }")
    for level, expected in ("-g1", "None"), ("-g", "i32(i32)"):
        run("gcc", *compiler[1:], "-O2", level, "-shared", "f.c", "-o", "f.so", cwd=tmp_path)
        assert str(file_target(tmp_path / "f.so", "f").signature) == expected


@pytest.mark.parametrize(
    ("text", "is_ordinary"),
    [
        ("int f(int *p) { return *p; } // not volatile", True),
        ('char *s = "volatile"; int f(int *p) { return *p; }', True),
        ("#if 0\nvolatile\n#endif\nint f(int *p) { return *p; }", True),
        ("#include <stdio.h>\n#include <stdlib.h>\nint f(int *p) { return abs(*p); }", True),
        ("#include <stdatomic.h>\nint f(int *p) { return *p; }", True),
        ("#define ONCE(x) (*(volatile int *)&(x))\nint f(int *p) { return ONCE(*p); }", False),
        ("#include <stdatomic.h>\nint f(atomic_int *p) { return *p; }", False),
        ("#include <pthread.h>\nint f(pthread_spinlock_t *p) { return *p; }", False),
        ("int f(int *p) { return __atomic_load_n(p, __ATOMIC_RELAXED); }", False),
        ('int f(int *p) { int a = *p; __asm__("" ::: "memory"); return a + *p; }', False),
    ],
)
def test_memory_is_ordinary_without_anything_volatile_or_atomic(text, is_ordinary):
    assert (text_target(text, "t.c").memory is MemoryModel.ORDINARY) == is_ordinary


def test_a_header_beside_the_file_is_found_and_counts(tmp_path):
    (tmp_path / "device.h").write_text("typedef volatile int reg;")
    (tmp_path / "f.c").write_text('#include "device.h"\nint f(reg *p) { return *p; }')
    assert file_target(tmp_path / "f.c").memory is MemoryModel.ORDERED


@pytest.mark.parametrize("cc", COMPILERS)
def test_the_files_behind_an_input_are_known(cc, tmp_path):
    folder = tmp_path / "a b#$"
    folder.mkdir()
    (folder / "k.h").write_text('#include "inner.h"')
    (folder / "inner.h").write_text("#define STEP 3\n#ifndef __ASSEMBLER__\ntypedef int n;\n#endif")
    (folder / "k.c").write_text('#include "k.h"\nn f(n a) { return a + STEP; }')
    (folder / "k.S").write_text('#include "k.h"\nf: mov $STEP, %eax\nret')
    run(cc, "-g", "-c", "k.c", cwd=folder)
    headers = {str(folder / "k.h"), str(folder / "inner.h")}
    for name in "k.c", "k.S":
        assert headers <= set(read_source(folder / name, ReadOptions(cc=cc)).built_from())
    found = read_source(folder / "k.o", ReadOptions()).built_from()
    assert {folder / "k.c", folder / "inner.h"} <= set(map(Path, found))


def test_a_clone_keeps_every_register():
    text = """static __attribute__((noinline)) int g(int a, int b) { return a * b; }
    int f(int a) { return g(a, 77) + g(a + 1, 77); }"""
    target = text_target(text, "t.c", "g", cc="gcc")
    assert target.name.startswith("g.constprop")
    assert target.evidence.finding(Reliance.OWN_CONVENTION)
    assert target.signature is None


def test_flags_and_march_reach_the_compiler():
    text = "int f(unsigned a) { return __builtin_popcount(a) + N; }"
    target = text_target(text, "t.c", cflags="-O2 -DN=3 -flto", march="x86-64-v2")
    assert "popcnt eax, edi; add eax, 3" in spelled(target)
    assert pickle.loads(pickle.dumps(target)) == target


@pytest.mark.parametrize("cc", COMPILERS)
def test_c_is_compiled_for_win64(cc):
    text = "int f(int a, int b, int c, int d, int e) { return b + e; }"
    target = text_target(text, "t.c", cc=cc, abi="win64")
    assert "[rsp+40]" in spelled(target)
    assert [each.place for each in WIN64.arguments(target.signature)] == [
        "rcx",
        "rdx",
        "r8",
        "r9",
        40,
    ]


def test_win64_gives_each_argument_one_slot():
    arguments = WIN64.arguments(Signature.parse("void(u32,f64,v128,f32,f64,u128)"))
    assert [each.place for each in arguments] == ["rcx", "zmm1", "r8", "zmm3", 40, 48]
    assert {"rsi", "rdi", "xmm6", "xmm15"} < {each.name for each in WIN64.callee_saved}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("int f(void) {\n return x;\n}", {}, r"^t\.c:2:\d+: error: .*x"),
        ("int f(void) { return 1; }", {"cc": "no-such-cc"}, "compiler no-such-cc was not found"),
        ("int f(void) { return 1; }", {"cflags": "--bogus"}, r"t\.c: .*--bogus"),
        ("int f(void) { return 1; }", {"cflags": "-m32"}, "another processor, x86 .32-bit"),
        ("static int f(void) { return 1; }", {}, "there is no function"),
    ],
)
def test_errors(text, options, message):
    with pytest.raises(InputError, match=message):
        text_target(text, "t.c", **options)


@pytest.mark.parametrize("cc", COMPILERS)
def test_a_call_is_blamed_on_its_line(cc):
    with pytest.raises(UnsupportedError, match=r"^t\.c:4: `call g`"):
        text_target("int g(int);\nint f(int a) {\n a *= 3;\n return g(a) + 1;\n}", "t.c", cc=cc)


CPP = """#include <cstdint>
namespace bits { std::uint32_t low(std::uint32_t x) { return x & -x; } }
struct Counter { long n; long next(int by); };
long Counter::next(int by) { return n += by; }
int twice(int x) { return 2 * x; }
long twice(long x) { return 2 * x; }
"""


@needs("c++")
def test_cpp_functions_go_by_source_or_mangled_names():
    source = read_text(CPP, "<stdin>", ReadOptions())
    low = source.target("low")
    assert (low.name, str(low.signature)) == ("_ZN4bits3lowEj", "u32(u32)")
    assert low.memory is MemoryModel.ORDINARY
    assert source.target("bits::low") == low
    assert str(source.target("Counter::next").signature) == "i64(ptr,i32)"
    assert str(source.target("_Z5twicel").signature) == "i64(i64)"
    with pytest.raises(InputError, match="_Z5twicei, _Z5twicel"):
        source.target("twice")


@needs("c++")
def test_std_atomic_orders_memory():
    text = "#include <atomic>\nint f(std::atomic_int &a) { return a; }"
    assert text_target(text, "t.cpp").memory is MemoryModel.ORDERED


@pytest.mark.parametrize(
    ("symbol", "plain"),
    [
        ("_ZL1fi", "f"),
        ("_ZNK2ns1A3getEv", "ns::A::get"),
        ("_Z3maxIiET_S0_S0_", "max"),
        ("_ZN1AC2Ev", "A::A"),
        ("unsigned int ns::f<int>(int) [clone .isra.0]", "ns::f"),
        ("memcpy@0x1100", "memcpy"),
    ],
)
def test_plain_names(symbol, plain):
    assert plain_name(symbol) == plain


@pytest.mark.parametrize("linking", ["-pie", "-no-pie"])
def test_a_stripped_executable_is_read_by_address_range(linking, tmp_path):
    (tmp_path / "f.c").write_text("int f(int a) { return a * 5 + 1; } int main() { return 0; }")
    run("gcc", "-O2", linking, "f.c", "-o", "whole", cwd=tmp_path)
    run("gcc", "-O2", linking, "f.c", "-o", "stripped", "-s", cwd=tmp_path)
    whole = read_source(tmp_path / "whole", ReadOptions())
    assert sorted(whole.names) == ["f", "main"]
    f = whole.function("f")
    for span in f"{f.address:#x}-{f.end:#x}", f"{f.address:#x}+{len(f.code)}":
        assert file_target(tmp_path / "stripped", span).program == f.program()
    assert whole.target(hex(f.address)).name == "f"
    assert file_target(tmp_path / "stripped", f"sub_{f.address:x}").program == f.program()
    with pytest.raises(InputError, match=f"choose one with -f: .*sub_{f.address:x}"):
        file_target(tmp_path / "stripped")
    with pytest.raises(InputError, match="no section has code at 0x1"):
        file_target(tmp_path / "stripped", "0x1-0x2")


def test_an_object_for_another_processor_says_so():
    image = bytearray(read_text("ret", "t.s", ReadOptions()).elf.image)
    image[18] = 183
    with pytest.raises(InputError, match="another processor, AArch64"):
        read_bytes(bytes(image), "t.o", ReadOptions())


@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize("flags", ["-O0", "-O2 -g -fPIC -ffunction-sections -masm=intel"])
def test_our_assembler_agrees_with_the_compilers_own(cc, flags, tmp_path):
    (tmp_path / "f.c").write_text(
        """int g[8]; static long s[4]; extern char e[]; static const short t[] = {1, 2, 3, 9};
        long sum(long i) { return g[3] + s[1]++ + e[5] + t[i & 3]; }
        void fill(int v) { g[2] = 7; g[5] += 1000; e[-3] = v; }
        const char *pick(int i) { return i ? "a;b#c" : "x//y/*"; }
        long frame(long a, int b) { volatile char c[20]; c[a & 15] = b; return c[b & 15] * 5; }"""
    )
    for step in "-S", "-c":
        run(cc, *flags.split(), step, "f.c", cwd=tmp_path)
    text, binary = (read_source(tmp_path / name, ReadOptions()) for name in ("f.s", "f.o"))
    assert text.names == binary.names == ["sum", "fill", "pick", "frame"]
    for name in text.names:
        assert text.target(name).program == binary.target(name).program


@needs("objdump")
@pytest.mark.parametrize("syntax", ["att", "intel"])
def test_a_listing_without_relocations_does_not_pass_an_address_off_as_zero(syntax, tmp_path):
    text = """int n; int *f(void) { return &n; }
    __asm__("g: add $5, %edi; mov $0, %eax; cmovns %edi, %eax; ret");"""
    (tmp_path / "t.c").write_text(text)
    run("gcc", "-O2", "-fno-pic", "-c", "t.c", cwd=tmp_path)
    listing = run("objdump", "-d", "-M", syntax, "t.o", cwd=tmp_path)
    assert ", 0; cmov" in spelled(text_target(listing, "t.txt", "g"))
    with pytest.raises(UnsupportedError, match="objdump -dr"):
        text_target(listing, "t.txt", "f")


@needs("objdump")
@pytest.mark.parametrize("syntax", ["att", "intel"])
@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -mcmodel=large"])
def test_one_hidden_address_in_a_listing_casts_doubt_on_its_other_zeros(flags, syntax, tmp_path):
    text = "int n; int *f(void) { return &n; } void g(int **p) { *p = &n; }"
    (tmp_path / "t.c").write_text(text + "int h(int *p) { return p == &n; }")
    run("gcc", *flags.split(), "-fno-pic", "-c", "t.c", cwd=tmp_path)
    listing = run("objdump", "-d", "-M", syntax, "t.o", cwd=tmp_path).partition(".text:")[2]
    for name in "fgh":
        with pytest.raises(UnsupportedError, match="objdump -dr"):
            text_target(listing, "t.txt", name)
