"""Compiled programs behave as before, though every region ruins all that is said to be dead."""

import pytest

from stoke.cfg import cutting
from stoke.cfg.liveness import live_before
from stoke.isa.errors import UnsupportedError
from support.reading import CLANG, needs, on_x86_linux, run
from support.regions import PROGRAMS, write_vandalized

pytestmark = [on_x86_linux, needs("gcc")]

BUSY, MAIN = PROGRAMS / "busy.c", PROGRAMS / "busy_main.c"
FUNCTIONS = ["small", "keeps", "chooses", "carries", "mixes", "counts", "shares", "guards"]


def printed(folder, compiler, *inputs):
    run(compiler, *inputs, "-o", folder / "program")
    return run(folder / "program")


@pytest.mark.parametrize(
    "build",
    [
        "gcc -O2 -g -fstack-protector-strong -fcf-protection",
        "gcc -O3 -masm=intel -fno-pie -no-pie",
        pytest.param(f"{CLANG} -O2", marks=needs(CLANG)),
    ],
)
def test_in_assembly(build, tmp_path):
    text = tmp_path / "busy.s"
    run(*build.split(), "-S", BUSY, "-o", text)
    regions = sum(write_vandalized(text, name, text) for name in FUNCTIONS)
    assert regions > 40
    expected = printed(tmp_path, "gcc", BUSY, MAIN)
    assert printed(tmp_path, "gcc", "-no-pie", text, MAIN) == expected


def test_a_fault_in_the_analysis_would_show(tmp_path, monkeypatch):
    def without_rdi(cfg, on_return):
        return [_dropped(each) for each in live_before(cfg, on_return)]

    monkeypatch.setattr(cutting, "live_before", without_rdi)
    write_vandalized(BUSY, "keeps", tmp_path / "busy.o", cc="gcc")
    expected = printed(tmp_path, "gcc", BUSY, MAIN)
    assert printed(tmp_path, "gcc", tmp_path / "busy.o", MAIN) != expected


def _dropped(live):
    return {name: width for name, width in live.items() if name != "rdi"}


@pytest.mark.parametrize("suffix", [".s", ".o"])
def test_out_of_a_library(suffix, tmp_path):
    """The program's own copies take the place of the library's."""
    library = tmp_path / "libbusy.so"
    run("gcc", "-O2", "-fPIC", "-shared", "-s", BUSY, "-o", library)
    outputs = [tmp_path / f"{name}{suffix}" for name in FUNCTIONS[2:7]]
    assert all(write_vandalized(library, each.stem, each) for each in outputs)
    assert printed(tmp_path, "gcc", *outputs, MAIN, library) == printed(tmp_path, "gcc", BUSY, MAIN)


@needs("g++")
def test_exceptions_still_unwind(tmp_path):
    source, main = PROGRAMS / "throws.cpp", tmp_path / "main.o"
    library = tmp_path / "libthrows.so"
    run("g++", "-c", PROGRAMS / "throws_main.cpp", "-o", main)
    run("g++", "-O2", "-fPIC", "-shared", source, "-o", library)
    expected = printed(tmp_path, "g++", main, library)
    assert "left with" in expected

    write_vandalized(source, "catches", tmp_path / "both.s", cc="g++")
    write_vandalized(tmp_path / "both.s", "passes", tmp_path / "both.o")
    assert printed(tmp_path, "g++", main, tmp_path / "both.o") == expected
    write_vandalized(library, "passes", tmp_path / "passes.s")
    assert printed(tmp_path, "g++", main, tmp_path / "passes.s", library) == expected
    with pytest.raises(UnsupportedError, match="exception handlers; use --patch"):
        write_vandalized(library, "catches", tmp_path / "catches.s")


def test_bare_bytes_keep_the_distance_of_a_call(tmp_path):
    (tmp_path / "f.hex").write_text("89 f8 83 c0 01 e8 00 01 00 00 ff ce 75 f7 c3")
    assert write_vandalized(tmp_path / "f.hex", None, tmp_path / "f.s") == 2
    assert "call .Lorigin+266" in (tmp_path / "f.s").read_text()
