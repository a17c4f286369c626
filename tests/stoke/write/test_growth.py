"""Functions that outgrow their place move to a new segment, and all that led to them still does."""

import ctypes
import re
import shutil
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from stoke.cfg.graph import Cfg, Jump, Replacement
from stoke.isa.code.abi import SYSV
from stoke.isa.code.constants import constant_operand
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Immediate, Label
from stoke.isa.forms.registers import REGISTERS
from stoke.options import Options
from stoke.pipeline.outputs import patch_for
from stoke.pipeline.plan import Regions, plan_for
from stoke.read.source import read_source
from stoke.write.atomic import ReadBackError
from stoke.write.files import Draft, patched_file
from stoke.write.patch.image import Patch
from stoke.write.patch.layout import copied_tables
from support.reading import CLANG, needs, on_x86_linux, run
from support.regions import PROGRAMS, vandalized_regions

pytestmark = [on_x86_linux, needs("gcc", "g++", "strip")]

BUSY, MAIN = PROGRAMS / "busy.c", PROGRAMS / "busy_main.c"
FUNCTIONS = ["keeps", "chooses", "carries", "mixes", "counts", "shares", "guards"]
IDLE = [build("mov", REGISTERS["rsp"], REGISTERS["rsp"])] * 12  # pushes short jumps out of reach
LLD = shutil.which("ld.lld") or shutil.which("ld.lld-19") or "ld.lld"
THROWS = """
#include <cstdio>
#include <execinfo.h>
#include <stdexcept>
struct Noisy { int value; ~Noisy() { std::printf("left with %d\\n", value); } };
extern "C" __attribute__((noinline)) int fails(int x) {
    void *frames[32];
    std::printf("%d deep\\n", backtrace(frames, 32));
    if (x % 5 == 1) throw x;
    if (x % 5 == 2) throw std::range_error("range");
    if (x % 5 == 3) throw 1.5;
    return x;
}
extern "C" __attribute__((noinline)) int passes(int x, int y) throw(int, std::exception, double) {
    Noisy noisy{x * y + 1};
    int sum = 0;
    for (int i = 0; i < y; i++) sum += fails(x + i) * y + x;
    return sum;
}
extern "C" __attribute__((noinline)) int catches(int x, int y) {
    int kept = x * 7 + y;
    try { return passes(x, y) + kept; }
    catch (int thrown) { return thrown * 3 - kept; }
    catch (const std::exception &error) { return *error.what() + kept; }
    catch (...) { return -kept; }
}
int main() { for (int x = 0; x < 10; x++) std::printf("%d\\n", catches(x, 1 + x % 2)); }
"""


def grown(path, names):
    source, patches = read_source(path, Options().reading), []
    for name in names:
        plan = plan_for(source, name, Options(iterations=1), is_patch=True)
        if isinstance(plan, Regions):
            patches.append(patch_for(plan, vandalized_regions(plan, IDLE)))
    assert patches and all(each.moves for each in patches)
    return source.elf, patches


def write_grown(path, names, new):
    elf, patches = grown(path, names)
    patched_file(elf, patches).save(new, 0o777)
    return patches


def stripped(path, tool="strip"):
    run("sh", "-c", f'test -z "$({tool} "$0" -o "$0.stripped" 2>&1)"', path)
    return f"{path}.stripped"


@pytest.mark.parametrize(
    "command",
    [
        "gcc -O2 -g -fcf-protection -Wl,-z,ibt,-z,shstk",
        "gcc -O2 -fno-pie -no-pie -Wl,-z,noseparate-code",
        "gcc -O2 -static-pie",
        pytest.param(f"{CLANG} -O2 --ld-path={LLD}", marks=needs(CLANG, LLD)),
    ],
)
def test_a_program_runs_as_before(command, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    run(*command.split(), BUSY, MAIN, "-o", old)
    patches = write_grown(old, FUNCTIONS, new)
    assert any(copied_tables(each.cfg) for each in patches)
    assert run(new) == run(stripped(new)) == run(old)
    assert run("readelf", "-n", new) == run("readelf", "-n", old)


@pytest.mark.parametrize("flags", ["-O2", "-O1 -fno-pie -no-pie"])
def test_exceptions_and_backtraces(flags, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    run("g++", "-std=c++14", "-w", *flags.split(), "-xc++", "-", "-o", old, input=THROWS)
    write_grown(old, ["fails", "passes", "catches"], new)
    assert "left with" in run(old)
    assert run(new) == run(stripped(new)) == run(old)
    assert re.search(r" catches\.moved$", run("nm", new), re.MULTILINE)
    assert "catches.moved" not in read_source(new, Options().reading).names
    with new.open("rb") as stream:  # as a debugger finds them
        entries = ELFFile(stream).get_dwarf_info().EH_CFI_entries()
    moved = read_source(new, Options().reading).function("catches")
    assert moved.address in [getattr(x, "header", {}).get("initial_location") for x in entries]


def test_a_stripped_library_is_patched_again_and_again(tmp_path):
    library = tmp_path / "libbusy.so"
    run("gcc", "-O2", "-fPIC", "-shared", "-s", BUSY, "-o", library)
    run("gcc", MAIN, library, "-o", tmp_path / "program")
    expected = run(tmp_path / "program")
    for names in (FUNCTIONS, ["chooses", "mixes"], ["chooses"]):
        write_grown(library, names, library)
        assert run(tmp_path / "program") == expected
    shutil.move(stripped(library), library)
    assert run(tmp_path / "program") == expected


@pytest.fixture
def library(tmp_path):
    text = """static __attribute__((noinline)) long inner(long x) { return x * x + 0x12345678; }
        long f(long x) { return x * 3 + 0x12345678; }
        long g(long x) { return inner(x) + 1; }"""
    run("gcc", "-O2", "-fPIC", "-shared", "-s", "-xc", "-", "-o", tmp_path / "old.so", input=text)
    return read_source(tmp_path / "old.so", Options().reading)


def with_constant(source, name, padding):
    plan = plan_for(source, name, Options(), is_patch=True)
    load = build("mov", REGISTERS["rax"], constant_operand(1 << 40, 64))
    return patch_for(plan, {None: Program((*padding, load, build("ret")))})


@pytest.mark.parametrize("padding", [[], IDLE])
def test_a_new_constant_loads_with_dlopen(library, padding, tmp_path):
    (unnamed,) = (each for each in library.names if each.startswith("sub_"))
    patches = [with_constant(library, name, padding) for name in ("f", unnamed)]
    assert [each.moves for each in patches] == [bool(padding)] * 2
    patched_file(library.elf, patches).save(tmp_path / "new.so")
    loaded = ctypes.CDLL(stripped(tmp_path / "new.so"))
    loaded.f.restype = loaded.g.restype = ctypes.c_long
    assert (loaded.f(5), loaded.g(5)) == (1 << 40, (1 << 40) + 1)
    new = read_source(tmp_path / "new.so", Options().reading)
    assert new.names == library.names
    assert new.target(unnamed).name == unnamed
    assert new.target(unnamed).program == patches[1].whole


@pytest.mark.parametrize("padding", [[], IDLE * 4])
def test_a_rewrite_with_a_loop_and_jumps_of_its_own(padding, tmp_path):
    text = """.intel_syntax noprefix; .globl f; .type f, @function; f: .cfi_startproc
        mov eax, 0; 1: add al, 1; add al, 2; dec edi; jnz 1b; jmp 2f; ud2; 2: ret
        .cfi_endproc; .size f, .-f; .section .note.GNU-stack,""\n"""
    run("gcc", "-shared", "-xassembler", "-", "-o", tmp_path / "old.so", input=text)
    source = read_source(tmp_path / "old.so", Options().reading)
    cfg, al, edi = Cfg(source, source.function("f")), REGISTERS["al"], REGISTERS["edi"]
    loop = build("add", al, Immediate(3)), build("dec", edi), build("jne", Label(0))
    rewrite = Replacement((*padding, *loop), jumps=(Jump("jmp", 7),))
    patch = Patch(cfg, {range(1, 3): rewrite, range(3, 6): Program(())}, SYSV)
    patch = patch if padding else replace(patch, rewrites={range(1, 5): rewrite})
    assert patch.moves == bool(padding)
    patched_file(source.elf, [patch]).save(tmp_path / "new.so")
    assert ctypes.CDLL(tmp_path / "new.so").f(11) == 33


def test_damage_to_any_new_byte_of_code_is_found(tmp_path):
    run("gcc", "-O2", "-fPIC", "-shared", "-s", BUSY, "-o", tmp_path / "old.so")
    draft = patched_file(*grown(tmp_path / "old.so", ["chooses"]))
    draft.save(tmp_path / "new.so")
    new = read_source(tmp_path / "new.so", Options().reading)
    cfg = plan_for(new, "chooses", Options(), is_patch=True).cfg
    text, table = cfg.function.section, new.elf.section_named(".stoke.rodata")
    ends = [step.end - 1 for step in cfg.steps if step.reached or "not" in step.text]
    for offset in [table.offset, *(text.offset + each - text.address for each in ends[::3])]:
        damaged = bytearray(draft.content)
        damaged[offset] ^= 2
        with pytest.raises(ReadBackError):
            Draft(bytes(damaged), draft.check).save(tmp_path / "damaged.so")


@pytest.mark.parametrize(
    ("flags", "ending", "cause"),
    [
        ("-c", b"", "object file"),
        ("-shared", b"an archive that is found from the end", "ends in data"),
        ("-shared -fpatchable-function-entry=5", b"", "tracer"),
    ],
)
def test_what_cannot_move_is_patched_only_in_place(flags, ending, cause, tmp_path):
    old = tmp_path / "old"
    run("gcc", "-O2", "-fPIC", *flags.split(), BUSY, "-o", old)
    old.write_bytes(old.read_bytes() + ending * 9)
    with pytest.raises(UnsupportedError, match=f"does not fit.*cannot move.*{cause}"):
        grown(old, ["mixes"])
