"""What a whole file shows: the language that it is in, and the libraries that it calls.

Go, Swift, OCaml and their like have conventions of their own. Their runtimes catch faults, and
walk stacks by tables that describe each frame.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from stoke.isa.code.decode import sweep
from stoke.isa.errors import InputError
from stoke.read.elf.file import Elf, Section
from stoke.read.elf.frames import frames_of
from stoke.read.evidence.findings import Finding, Reliance
from stoke.read.evidence.flags import unknown_findings

_USUAL_PRODUCERS = re.compile(r"GNU (C|GIMPLE|Objective|Fortran|AS)|clang|flang|Intel|NASM|yasm")
_SECTIONS = {"Go": r".*\.gopclntab|\.go\.buildinfo|\.note\.go\.buildid", "Swift": r"\.?swift\d?_.*"}
_NAMES = {
    "Go": r"(main|runtime)\.(?!cold|part|isra|constprop|llvm|lto|\d).+",
    "Swift": r"\$s\d.*",
    "OCaml": r"caml[A-Z]\w*(__|[.$]).+",
}
# The opcode of `ldmxcsr` and `stmxcsr`, after its escape or VEX prefix, with their ModRM bytes.
_SETS_MXCSR = re.compile(rb"\xae(?<=[\x0f\xf8\x78].)[\x10-\x17\x50-\x57\x90-\x97]")
_USES_MXCSR = re.compile(rb"\xae(?<=[\x0f\xf8\x78].)[\x10-\x1f\x50-\x5f\x90-\x9f]")
_RUN_UP = 256  # bytes, within which a disassembler that starts anywhere falls into step

FLOAT_ENVIRONMENT_FUNCTIONS = (
    *("fesetround", "fesetenv", "fesetmode", "feupdateenv", "feholdexcept"),
    *("fetestexcept", "fegetexceptflag", "feenableexcept", "fegetround"),
)


def foreign_language(elf: Elf | None, name: str) -> str | None:
    """By a section of its runtime's, or by the way in which it names functions."""
    by_name = (each for each, pattern in _NAMES.items() if re.fullmatch(pattern, name))
    return next(by_name, None) or (_language_of(elf) if elf else None)


def foreign_producer(producers: Sequence[str]) -> str | None:
    unusual = (each for each in producers if each and not _USUAL_PRODUCERS.search(each))
    return next((each.partition(";")[0][:40] for each in unusual), None)


def foreign_findings(language: str) -> list[Finding]:
    cause = f"it is code of {language}"
    kept = (Reliance.FAULTS, Reliance.FRAME)
    return [*unknown_findings(cause), *(Finding(each, cause) for each in kept)]


def file_findings(elf: Elf) -> Iterator[Finding]:
    if name := _float_control(elf):
        yield Finding(Reliance.FLOAT_ENVIRONMENT, f"its file uses {name}")


@lru_cache(maxsize=8)
def _language_of(elf: Elf) -> str | None:
    names = [each.name for each in elf.sections]
    found = (each for each, p in _SECTIONS.items() if any(re.fullmatch(p, name) for name in names))
    return next(found, None)


@lru_cache(maxsize=8)
def _float_control(elf: Elf) -> str | None:
    tables = [each for each in elf.sections if each.kind == "SHT_STRTAB"]
    for name in FLOAT_ENVIRONMENT_FUNCTIONS:
        if any(elf.image.find(name.encode(), t.offset, t.offset + t.size) >= 0 for t in tables):
            return name
    return "MXCSR" if any(_uses_mxcsr(elf, each) for each in elf.sections if each.is_code) else None


def _uses_mxcsr(elf: Elf, section: Section) -> bool:
    """In a linked file only a write counts, since the C library reads it."""
    code, pattern = elf.contents(section), _SETS_MXCSR if elf.is_linked else _USES_MXCSR
    for found in pattern.finditer(code):
        address = section.address + found.start()
        with suppress(InputError):
            frame = frames_of(elf).at(section, address)
            start = frame.code.start if frame else max(section.address, address - _RUN_UP)
            lines = sweep(code[start - section.address : found.end() + 8], start)
            if any("mxcsr" in name for at, size, name, _ in lines if at <= address < at + size):
                return True
    return False
