"""Recognising text that is code for some other processor or system."""

import re

from stoke.isa.errors import InputError

_OBJDUMP_FORMAT = re.compile(r"^\S+:\s+file format (?!.*x86.64|binary)(\S+)", re.MULTILINE)
_OTHERS = {
    "AArch64": r"\s[wx]\d\d?, *(\[?[wx]\d|[wx]zr|#|\[sp)|\.arch +armv8",
    "ARM": r"\sr[0-7], *(\[?r\d|#)|\bbx\s+lr\b",
    "RISC-V": r"\s[at][0-7], *([ast]\d\b|zero|-?\d+\()|\.attribute +(arch|5)",
    "MIPS": r"\bjr\s+\$(ra|31)\b",
    "PowerPC": r"^\s*blr\s*$",
    "LLVM IR": r"^define .*@",
}
_STACK_IN_32_BITS = re.compile(
    r"^[^#;\n]*((?<!lea)(?<!leal)\s[^\s#;]*[^#;\n]{0,40}(\(%esp\b|\[esp\b)|\b(push|pop)l?\s+%?e[a-z]{2}\b)",
    re.IGNORECASE | re.MULTILINE,
)
_WIDE_REGISTER = re.compile(r"\br([abcd]x|[sd]i|[sbi]p|[89]|1[0-5])[dwb]?\b", re.IGNORECASE)
_WINDOWS = re.compile(r"^\s*\.seh_proc\b|^[^#;\n]*\sENDP\s*(;.*)?$", re.MULTILINE | re.IGNORECASE)


def refuse_misleading(text: str, name: str, abi: str | None) -> None:
    """What might well assemble, but would then mean something else."""
    if found := _OBJDUMP_FORMAT.search(text):
        raise _other(found[1], found, name)
    if not _WIDE_REGISTER.search(text) and (found := _STACK_IN_32_BITS.search(text)):
        raise _other("32-bit x86", found, name)
    if abi != "win64" and (found := _WINDOWS.search(text)):
        raise InputError(f"{_place(found, name)}: this is code for Windows: give --abi win64")


def refuse_other_processors(text: str, name: str) -> None:
    """For text that has failed to assemble."""
    for processor, sign in _OTHERS.items():
        if found := re.search(sign, text, re.MULTILINE):
            raise _other(processor, found, name)


def _other(processor: str, found: re.Match[str], name: str) -> InputError:
    cause = f"this is code for another processor ({processor}); stoke reads only x86-64"
    return InputError(f"{_place(found, name)}: {cause}")


def _place(found: re.Match[str], name: str) -> str:
    line = found.string.count("\n", 0, found.end() - 1) + 1
    return f"{name}:{line}"
