"""What a whole file shows: the language that it is in, and the libraries that it calls.

Go, Swift, OCaml and their like have conventions of their own. Their runtimes catch faults, and
walk stacks by tables that describe each frame.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import capstone

from stoke.read.elf.file import Elf
from stoke.read.evidence.findings import Finding, Reliance
from stoke.read.evidence.flags import unknown_findings

_USUAL_PRODUCERS = re.compile(r"GNU (C|GIMPLE|Objective|Fortran|AS)|clang|flang|Intel|NASM|yasm")
_SECTIONS = {"Go": r".*\.gopclntab|\.go\.buildinfo|\.note\.go\.buildid", "Swift": r"\.?swift\d?_.*"}
_NAMES = {
    "Go": r"(main|runtime)\.(?!cold|part|isra|constprop|llvm|lto|\d).+",
    "Swift": r"\$s\d.*",
    "OCaml": r"caml[A-Z]\w*(__|[.$]).+",
}

FLOAT_ENVIRONMENT_FUNCTIONS = (
    *("fesetround", "fesetenv", "fesetmode", "feupdateenv", "feholdexcept"),
    *("fetestexcept", "fegetexceptflag", "feenableexcept"),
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
    # In a linked file, the C library's own use of it would hide the program's.
    codes = (
        elf.read(e, e.address, e.size) for e in elf.sections if e.is_code and not elf.is_linked
    )
    sweep = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    for code in (each for each in codes if re.search(rb"(\x0f|\xc5\xf8)\xae", each)):
        if any("mxcsr" in mnemonic for _, _, mnemonic, _ in sweep.disasm_lite(code, 0)):
            return "MXCSR"
    return None
