"""Headers and objects, built into a C program by gcc and clang, give what the source does."""

import pytest

import stoke
from stoke import InputError, Options
from stoke.isa.forms.features import Feature, host_features
from stoke.pipeline.outputs import output_for
from stoke.pipeline.plan import plan_for
from stoke.read.source import read_text
from stoke.write import asm_statement
from support.reading import COMPILERS, needs, on_x86_linux, run
from support.regions import plan_of

pytestmark = [on_x86_linux, needs("gcc")]

SOURCE = """
#include <stdint.h>
static const uint16_t table[4] = {3, 500, 7, 11};
uint32_t NAME(mix)(uint32_t a, int8_t b, uint64_t unused, uint32_t c, uint16_t d, uint32_t e) {
    return (a * 9 + b) / (c | 1) << (d & 7) ^ e;
}
__uint128_t NAME(wide)(uint64_t a, __uint128_t b) { return b * a + 1; }
void NAME(swap)(uint32_t *a, uint32_t *b) { uint32_t kept = *a; *a = *b + 1; *b = kept; }
int NAME(first)(const int *a, int b) { return b > 99 ? a[0] : b ? a[1] * b : 7; }
int64_t NAME(many)(long a, long b, long c, long d, long e, long f, long g, long h) {
    return a + b - c + (d ^ e) + f * g - h;
}
uint16_t NAME(looked_up)(uint32_t i) { return table[i & 3]; }
uint32_t NAME(spills)(uint32_t a) { volatile uint32_t kept[4] = {a, 1, 2, 3}; return kept[a & 3]; }
"""
NAMES = ["mix", "wide", "swap", "first", "many", "looked_up", "spills"]

# The calls share one leaf function, whose registers and red zone are all in use.
MAIN = """
#define CALLS(N) { \\
    volatile uint64_t local[3] = {x, ~x, 5}; \\
    uint32_t pair[2] = {(uint32_t)x, 9}; \\
    uint64_t a = x * 3, b = x >> 7, c = x ^ 99, d = x >> 60; \\
    uint64_t sum = N(mix)(a, b, c, d, a, b) + N(mix)(b, a, a, a, c, a); \\
    N(swap)(pair, pair + 1); \\
    __uint128_t big = N(wide)(a, (__uint128_t)b << 64 | c); \\
    sum += N(first)((int *)pair, d * 9) + (uint64_t)(big >> 64) * 3 + (uint64_t)big; \\
    sum += N(many)(a, b, c, d, 1, 2, b, sum) + N(looked_up)(d) + N(spills)(b); \\
    return sum + a * b + c * d + pair[0] + pair[1] * 7 + local[0] * local[1] + local[2]; }
#define OURS(name) name
static __attribute__((noinline)) uint64_t ours(uint64_t x) CALLS(OURS)
static __attribute__((noinline)) uint64_t theirs(uint64_t x) CALLS(NAME)
int main(void) {
    uint64_t x = 0;
    for (int i = 0; i < 1000; i++, x = x * 6364136223846793005 + 1)
        if (ours(x) != theirs(x)) return 1;
    return 0;
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("outputs"), Options(cc="gcc")
    source = read_text(f"#define NAME(name) name\n{SOURCE}", "t.c", options.reading)
    for name in NAMES:
        for suffix in (".h", ".o"):
            output_for(plan_for(source, name, options), suffix).save(folder / f"{name}{suffix}")
    return folder


def build_and_run(folder, compiler, declarations, *more):
    reference = f"#define NAME(name) old_##name\n{SOURCE}"
    (folder / "main.c").write_text(reference + declarations + MAIN)
    flags = ["-fwrapv", "-Wall", "-Werror", "-Wl,--fatal-warnings"]
    run(compiler, *flags, *more, "main.c", "-o", "main", cwd=folder)
    run(folder / "main")


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -fstack-protector-all"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_headers(folder, compiler, flags):
    includes = "".join(f'#include "{name}.h"\n' for name in NAMES * 2)
    build_and_run(folder, compiler, includes, *flags.split())


@pytest.mark.parametrize("compiler", COMPILERS)
def test_objects(folder, compiler):
    declarations = "".join(f"__typeof__(old_{name}) {name};\n" for name in NAMES)
    build_and_run(folder, compiler, declarations, "-O2", *(f"{name}.o" for name in NAMES))


VECTORS = """
#include <immintrin.h>
__m128i NAME(lanes)(__m128i a, int n, __m128i b) {
    return _mm_add_epi32(_mm_mullo_epi32(a, b), _mm_set_epi32(1, 2, 3, 4)) ^ _mm_set1_epi16(n);
}
__m256i NAME(wide_lanes)(__m256i a, __m256i b) { return _mm256_sad_epu8(a, b) + a; }
double NAME(scaled)(float a, double b) { return a * 1.5 + b / a; }
"""
VECTOR_MAIN = """
int main(int count, char **words) {
    __m128i a = _mm_set_epi32(count, -7, 9, 1 << 30), b = _mm_set1_epi8(count + 2);
    __m256i c = _mm256_set_m128i(a, b), d = _mm256_set_m128i(b, b);
    __m128i x = lanes(a, 5, lanes(b, count, a)) - old_lanes(a, 5, old_lanes(b, count, a));
    __m256i y = wide_lanes(c, wide_lanes(d, c)) - old_wide_lanes(c, old_wide_lanes(d, c));
    int are_same = _mm_testz_si128(x, x) && _mm256_testz_si256(y, y);
    return !(are_same && scaled(count + 2, 7) == old_scaled(count + 2, 7));
}
"""


@pytest.mark.skipif(Feature.AVX2 not in host_features(), reason="needs AVX2")
@pytest.mark.parametrize("compiler", COMPILERS)
def test_vectors_and_their_constants(compiler, tmp_path):
    options, names = Options(cc="gcc", cflags="-O2 -mavx2"), ["lanes", "wide_lanes", "scaled"]
    source = read_text(f"#define NAME(name) name\n{VECTORS}", "t.c", options.reading)
    for name in names:
        for suffix in (".h", ".o"):
            output_for(plan_for(source, name, options), suffix).save(tmp_path / f"{name}{suffix}")
    assert "static inline __m128i lanes(__m128i a0, int a1" in (tmp_path / "lanes.h").read_text()
    for line, objects in [('#include "{0}.h"\n', []), ("__typeof__(old_{0}) {0};\n", names)]:
        reference = f"#define NAME(name) old_##name\n{VECTORS}"
        (tmp_path / "main.c").write_text(
            "".join([reference, *map(line.format, names), VECTOR_MAIN])
        )
        run(compiler, "-O2", "-mavx2", "main.c", *(f"{each}.o" for each in objects), cwd=tmp_path)
        run(tmp_path / "a.out")


def header_of(text, **options):
    return output_for(plan_of(text.replace("; ", "\n"), **options), ".h").content.decode()


def test_constraints_and_clobbers_are_exact():
    text = header_of("f: lea ecx, [rdi+rsi]; not esi; lea eax, [rcx+rsi]; ret", sig="u32(u32,u32)")
    assert ': "+r"(in_rsi), "=r"(out_rax)\n        : "r"(in_rdi)\n        : "rcx");' in text
    assert "volatile" not in text
    assert ': "cc", "memory");' in header_of("f: inc dword ptr [rdi]; ret", sig="void(ptr)")


def test_the_compilers_code_around_a_header_is_proved_the_same(tmp_path):
    target = stoke.Code("f: mov ecx, esi\nshl edi, cl\nlea eax, [rdi+rdx]\nret")
    options = Options(sig="u32(u32,u32,u32)", cc="gcc", iterations=5000, jobs=1, measure=False)
    stoke.optimize(target, options, output=tmp_path / "f.h")
    caller = '#include "f.h"\nunsigned g(unsigned a, unsigned b, unsigned c) { return f(a, b, c); }'
    (tmp_path / "g.c").write_text(caller)
    assert stoke.verify(target, tmp_path / "g.c", options)


def test_a_header_that_reads_back_differently_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(asm_statement, "_templated", lambda line: "decl %%eax")
    with pytest.raises(InputError, match="`inc eax` reads back as `dec eax`"):
        output_for(plan_of("f: inc eax\nret", sig="u32()"), ".h").save(tmp_path / "f.h")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("f: inc eax\nret", {}, "give --sig"),
        ("f: inc eax\nret", {"sig": "u64()", "live_out": "eax"}, "--live-out leaves out"),
        ("f: inc eax\ncpuid\nret", {"sig": "u32()"}, "cut into regions"),
    ],
)
def test_what_c_cannot_call_is_refused_before_the_search(text, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        stoke.optimize(stoke.Code(text), Options(time=1000, **options), output=tmp_path / "f.h")


@needs("g++")
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_loop_and_the_windows_convention_in_cpp(compiler, tmp_path):
    texts = {
        "f": "f: mov eax, ecx; mov ecx, 3; 1: add eax, edx; dec ecx; jnz 1b; ret",
        "g": "g: mov eax, [rsp+40]; sub eax, r8d; ret",
    }
    for (name, text), sig in zip(
        texts.items(), ["i32(i32,i32)", "i32(i8,i8,i32,i8,i32)"], strict=True
    ):
        plan = plan_of(text.replace("; ", "\n"), sig=sig, abi="win64")
        output_for(getattr(plan, "whole", plan), ".h").save(tmp_path / f"{name}.h")
    main = "int main() { return !(f(f(1, 2), 10) == 37 && g(1, 2, 3, 4, 50) == 47); }"
    (tmp_path / "main.c").write_text(f'#include "f.h"\n#include "g.h"\n{main}')
    run(compiler, "-O2", "-Wall", "-Wextra", "-Werror", "-xc++", "main.c", cwd=tmp_path)
    run(tmp_path / "a.out")
