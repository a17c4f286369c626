"""A header stands in for its function's definition, whatever the types."""

import subprocess

import pytest

from stoke import InputError, Options
from stoke.pipeline.outputs import output_for
from stoke.pipeline.plan import plan_for
from stoke.read.source import read_text
from support.reading import CLANG, COMPILERS, needs, on_x86_linux, run
from support.regions import plan_of

pytestmark = [on_x86_linux, needs("gcc")]

TYPES = """#include <stdbool.h>
#include <stdio.h>
typedef struct { char a[3]; } Three;
typedef struct { double d; int i; } Mixed;
typedef struct { float x, y, z; } Point;
typedef struct { int n; } *Handle;
typedef short Quad __attribute__((vector_size(8)));
typedef float Lanes __attribute__((vector_size(16)));
struct Big { long a[3]; };
union Bits { float f; unsigned u; };
struct None {};
enum Sign { MINUS = -1, PLUS = 1 };
static int numbers[2][3] = {{1, 2, 3}, {4, 5, 6}};
static int twice(int a) { return 2 * a; }
"""
# A definition, and a number that comes of calling it.
C = {
    "bool f(bool a, signed char b) { return a & (b < 0); }": "f(256, 0x180)",
    "enum Sign f(enum Sign s) { return -s; }": "f(PLUS)",
    "Three f(Three t) { t.a[2] += t.a[0]; return t; }": "f((Three){{1, 2, 3}}).a[2]",
    "Mixed f(int k, Mixed m) { return (Mixed){m.d + m.d, m.i - k}; }": (
        "f(2, (Mixed){1.5, 9}).d + f(2, (Mixed){1.5, 9}).i"
    ),
    "Point f(Point p) { return (Point){p.z, p.x, p.y}; }": "f((Point){1, 2, 3}).z",
    "union Bits f(union Bits b) { b.u += 1 << 23; return b; }": "f((union Bits){1.5f}).f",
    "_Complex double f(_Complex float z) { return ~z; }": "__imag__ f(1 + 2i)",
    "__int128 f(char c, __int128 a) { return a + c; }": "f(-1, (__int128)1 << 64) >> 60",
    "__float128 f(__float128 a, __float128 b) { return b; }": "f(1, 2.5)",
    "Quad f(Quad a, Quad b) { return a + b; }": "f((Quad){1, 2, 3, 4}, (Quad){5, 6, 7, 8})[3]",
    "Lanes f(Lanes a) { return a + a; }": "f((Lanes){1, 2, 3, 4})[2]",
    "struct Big f(int k, struct Big b) { b.a[2] += k; return b; }": (
        "f(1, (struct Big){{1, 2, 3}}).a[2]"
    ),
    "Mixed f(Mixed m, Three t, _Complex float z, struct Big b) { m.i = *t.a + *b.a; return m; }": (
        "f((Mixed){1, 2}, (Three){{3, 4}}, 5, (struct Big){{6}}).i"
    ),
    "long double f(long double a, int k) { return a * k; }": "f(1.5, 3)",
    "int f(struct None n, int a) { return a + 1; }": "f((struct None){}, 4)",
    "Handle f(Handle h) { return h + 1; }": "(f((Handle)numbers) + 1)->n",
    "const int *f(int (*rows)[3]) { return rows[1]; }": "f(numbers)[1]",
    "int (*f(int (*g)(int), int n))(int) { return n ? g : 0; }": "f(twice, 1)(4)",
    "int f(int a) { return a; }": "f(2.9)",
    "__attribute__((ms_abi)) float f(int a, float b, union Bits c) { return b + c.f; }": (
        "f(1, 2, (union Bits){4.f})"
    ),
    "__attribute__((ms_abi)) Mixed f(Mixed m, int k) { m.i += k; return m; }": (
        "f((Mixed){1, 2}, 3).i"
    ),
}
CLANG_ONLY = {
    f"__attribute__(({each})) Mixed f(long a, Mixed m) {{ m.i += a; return m; }}": (
        "f(3, (Mixed){1, 2}).i"
    )
    for each in ("regcall", "preserve_most", "preserve_all", "vectorcall", "swiftcall")
}
CPP_TYPES = """#include <stdio.h>
namespace geo { struct P { float x, y; P(float x, float y) : x(x), y(y) {} }; }
namespace geo { enum class E : char { A, B }; }
struct Owner { int n; ~Owner() {} };
static int number = 5;
"""
CPP = {
    "namespace geo { P f(P p) { return P(p.y, p.x); } }": "geo::f(geo::P(1, 2)).x",
    "geo::E f(geo::E e) { return geo::E(1 - int(e)); }": "int(f(geo::E::A))",
    "int &f(int &a, const int &b) { a += b; return a; }": "++f(number, 3)",
    "int f(Owner o) { return o.n + 1; }": "f(Owner{4})",
    "Owner f(long n) { return Owner{int(n * 3)}; }": "f(4).n",
}


def header_for(text, name, file="t.c", **options):
    options = Options(**options)
    plan = plan_for(read_text(text, file, options.reading), name, options)
    return output_for(plan, ".h").content.decode()


def compare(cases, types, cc, folder, file="t.c"):
    """Runs the calls with the definitions, and with their headers at two levels."""
    numbered = [
        [each.replace("f(", f"f{number}(") for each in case]
        for number, case in enumerate(cases.items())
    ]
    old = types + "\n".join(definition for definition, _ in numbered)
    options = Options(cc=cc, cflags="-O2 -w")
    source, new = read_text(old, file, options.reading), types
    for number in range(len(cases)):
        name = next(each for each in source.names if f"f{number}" in each.replace("@", "_"))
        output_for(plan_for(source, name, options, is_header=True), ".h").save(
            folder / f"{number}.h"
        )
        new += f'#include "{number}.h"\n'
    prints = "".join(f'printf("%g\\n", (double)({call}));\n' for _, call in numbered)
    printed = []
    for text, level in (old, "-O0"), (new, "-O0"), (new, "-O2"):
        (folder / file).write_text(f"{text}\nint main() {{ {prints} }}")
        run(cc, level, "-w", "-fno-exceptions", file, cwd=folder)
        printed.append(run(folder / "a.out").split())
    assert printed[0] == printed[1] == printed[2]


@pytest.mark.parametrize("cc", COMPILERS)
def test_c(cc, tmp_path):
    compare(C | (CLANG_ONLY if cc == CLANG else {}), TYPES, cc, tmp_path)


@needs("g++")
@pytest.mark.parametrize("cc", COMPILERS)
def test_cpp(cc, tmp_path):
    compare(CPP, CPP_TYPES, cc, tmp_path, "t.cpp")


def test_the_prototype_needs_none_of_the_users_typedefs():
    text = """#include <stdint.h>
    typedef long word; struct node;
    word f(const struct node *restrict n, uint8_t k) { return k; }"""
    header = header_for(text, "f", cc="gcc")
    assert "struct node;" in header
    assert "static inline long int f(const struct node *__restrict a0, uint8_t a1)" in header


def test_a_header_does_not_build_where_its_function_would_be_called_otherwise(tmp_path):
    text = "typedef int V __attribute__((vector_size(32))); V f(V *p) { return *p + *p; }"
    (tmp_path / "f.c").write_text(header_for(text, "f", cc="gcc", cflags="-O2 -w"))
    run("gcc", "-fsyntax-only", "f.c", cwd=tmp_path)
    with_avx = subprocess.run(["gcc", "-mavx", "-c", "f.c"], cwd=tmp_path, capture_output=True)
    assert b"call f otherwise" in with_avx.stderr


@pytest.mark.parametrize("name", ["int", "new", "main", "linux", "uint32_t", "a.b$1", "_Bool"])
def test_the_name_is_valid_c(name, tmp_path):
    plan = plan_of(f'"{name}": lea eax, [rdi+1]\nret', sig="u32(u32)")
    output_for(plan, ".h").save(tmp_path / "f.h")
    run("gcc", "-fsyntax-only", "-Wall", "-Werror", "-xc", "f.h", cwd=tmp_path)


def test_a_struct_in_a_signature_gives_no_prototype():
    with pytest.raises(InputError, match="cannot spell the function's types"):
        output_for(plan_of("f: mov rax, rdi\nret", sig="{u64,u64}(u64)"), ".h")
