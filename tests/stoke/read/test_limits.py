"""Past a limit, and for a damaged file, there is a refusal that names the cause."""

import os

import pytest

from stoke.isa.errors import InputError
from stoke.read import limits
from stoke.read.asm import assembler
from stoke.read.source import ReadOptions, read_bytes, read_source, read_text
from support.fuzzing import fuzz
from support.reading import file_target, needs, on_x86_linux, spelled, text_target

pytestmark = on_x86_linux


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nop\n" * (limits.INSTRUCTIONS + 1), "t.s:10001: .*limit of 10,000 instructions"),
        (".rept 10001\nnop\n.endr", "t.s: t is longer than the limit of 10,000 instructions"),
        (".rept 1000\n.rept 1000\nnop\n.endr\n.endr", "t.s:2: `.rept` is past the limit"),
        (
            "1: nop\n" * (limits.INSTRUCTIONS_IN_TEXT + 1),
            "limit of 100,000 instructions in one text",
        ),
        ("nop" + "\n" * (limits.LINES + 1), "limit of 500,000 lines"),
        ("nop\nmov eax, " + "1+" * limits.LINE_LENGTH, "t.s:2: this line is longer than the limit"),
        ("nop\n.rept 1000000000\nnop\n.endr", "t.s:2: `.rept` is past the limit"),
        (".macro m\nm\n.endm\nm", "nested more than"),
        ("nop\n.zero 1 << 27", "limit of"),
        ("%define a 1+1+1+1+1+1\n" + "%define a a+a\n" * 40, "t.s:8: %define makes this line"),
    ],
    ids=range(10),
)
def test_limits(text, message):
    with pytest.raises(InputError, match=message):
        text_target(text)


def test_an_endless_expansion_is_stopped_and_the_next_text_is_read(monkeypatch):
    monkeypatch.setattr(limits, "ASSEMBLER_SECONDS", 1)
    monkeypatch.setattr(assembler, "_children", {})
    with pytest.raises(InputError, match="passed the limit of"):
        text_target(".rept 9*999\n" * 3 + ".set a, 1\n" + ".endr\n" * 3)
    monkeypatch.undo()
    assert spelled(text_target("inc eax")) == "inc eax"


def test_no_file_is_included(tmp_path):
    path = tmp_path / "other"
    path.write_bytes(b"\xc3")
    with pytest.raises(InputError, match=r"t\.s:1: `\.incbin` is refused"):
        text_target(f'.INCBIN "{path}"')
    with pytest.raises(InputError, match="Could not find incbin file"):
        text_target(f'.macro m a\n.inc\\a "{path}"\n.endm\nm bin')


def test_printing_does_not_disturb_the_assembler():
    assert spelled(text_target('.print "hello"\nincl %eax')) == "inc eax"


@needs("cc")
def test_a_compiler_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(limits, "COMPILER_SECONDS", 0.2)
    with pytest.raises(InputError, match="compiling passed the limit"):
        text_target("int f;", "t.c", cc="sh -c 'sleep 60' --")


@pytest.mark.parametrize(
    ("start", "size", "message"),
    [
        (b"nop\n" * limits.MEBIBYTE, limits.TEXT_BYTES + 1, "limit of 16 MiB"),
        (b"\x7fELF", limits.BINARY_BYTES + 1, "limit of 1024 MiB"),
        (b"MZ", 100, "this is a Windows executable"),
        (b"\x01", 100, "neither an ELF file nor text"),
    ],
    ids=range(4),
)
def test_files_that_are_too_large_or_of_another_kind(start, size, message, tmp_path):
    with (tmp_path / "f").open("wb") as file:
        file.write(start)
        file.truncate(size)
    with pytest.raises(InputError, match=message):
        file_target(tmp_path / "f")


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="missing: No such file"):
        read_source(tmp_path / "missing", ReadOptions())
    with pytest.raises(InputError, match="Is a directory"):
        read_source(tmp_path, ReadOptions())


def test_an_object_that_is_cut_anywhere_is_refused():
    image = read_text("f: ret", "t.s", ReadOptions()).elf.image
    for size in range(4, len(image), 7):
        with pytest.raises(InputError, match="truncated or damaged"):
            read_bytes(image[:size], "t.o", ReadOptions())


def test_mutated_files_are_read_or_refused():
    """For a longer run, set STOKE_FUZZ_ROUNDS."""
    rounds = int(os.environ.get("STOKE_FUZZ_ROUNDS", 6))
    outcomes = fuzz(seed=rounds, rounds=rounds)
    assert outcomes["read"] > 20
    assert outcomes["refused"] > 20
