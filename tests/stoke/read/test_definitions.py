"""Static and inline functions, which a compiler would drop or change."""

import pytest

from stoke.read.source import ReadOptions, read_source, read_text
from support.reading import COMPILERS, needs, on_x86_linux

pytestmark = [on_x86_linux, needs("gcc")]

C = """#include <stdint.h>
#define DEFINE(name) static inline uint32_t name(uint32_t dead, uint32_t a) { return a * 5; }
DEFINE(by_macro)
static uint32_t unused(uint32_t dead, uint32_t a) { return a * 5; }
inline uint32_t plain(uint32_t dead, uint32_t a) { return a * 5; }
static inline __attribute__((always_inline)) uint32_t
forced(uint32_t dead, uint32_t a) { return a * 5; }
static __attribute__((noinline)) uint32_t called(uint32_t dead, uint32_t a) { return a * 5; }
static uint32_t inlined(uint32_t dead, uint32_t a) { return a * 5; }
uint32_t user(uint32_t a) { return called(1, a) + called(1, a + 1) + inlined(a, a); }
"""
CPP = """namespace bits { inline unsigned low(unsigned dead, unsigned a) { return a * 5; } }
namespace { unsigned hidden(unsigned dead, unsigned a) { return a * 5; } }
[[nodiscard]] constexpr unsigned constant(unsigned dead, unsigned a) noexcept { return a * 5; }
struct S { S() : n{1} {} int n;
    static unsigned member(unsigned dead, unsigned a) { return a * 5; } };
template <class T = int> T generic(T dead, T a) { return a * 5; }
unsigned user(unsigned a) { return generic(a, a); }
"""


@needs("g++")
@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize(
    ("text", "file", "names"),
    [
        (C, "t.c", ["by_macro", "unused", "plain", "forced", "called", "inlined"]),
        (CPP, "t.cpp", ["bits::low", "hidden", "constant", "S::member", "generic"]),
    ],
    ids=["C", "C++"],
)
def test_each_is_found_by_name_with_its_own_prototype(text, file, names, cc):
    source = read_text(text, file, ReadOptions(cc=cc))
    for name in names:
        target = source.exposing(name).target(name)
        assert str(target.signature) == "u32(u32,u32)", name
        assert "rsi" in target.program.instructions[0].reads, name
    assert source.exposing("user") is source


@pytest.mark.parametrize("cc", COMPILERS)
def test_a_header_of_inline_functions_lists_its_own(cc, tmp_path):
    (tmp_path / "other.h").write_text("static inline int other(int a) { return a; }")
    text = '#pragma once\n#include "other.h"\nstatic inline int *f(int *a) { return a + other(1); }'
    (tmp_path / "f.h").write_text(text)
    source = read_source(tmp_path / "f.h", ReadOptions(cc=cc))
    assert source.exposing(None).names == ["f"]
    assert source.exposing("other").names == ["other"]
