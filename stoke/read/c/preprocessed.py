"""What a preprocessed C or C++ source shows, and its machine code does not.

The system's headers are full of `volatile` and `asm`, so only those of their declarations count
that the user's own code names, directly or through one another.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

_LINE_MARKER = re.compile(r'^# \d+ "(.*)"([ \d]*)$', re.MULTILINE)
_TOKEN = re.compile(r""""(?:\\.|[^"\\\n])*"|\d[\w.']*|'(?:\\.|[^'\\\n])*'|\w+|[{}();,\[=*<:]""")
_ASM = {"asm", "__asm", "__asm__"}
_ORDERING = re.compile(
    r"_*volatile_*|_*asm_*|_Atomic|__(atomic|sync|c11_atomic|scoped_atomic)_\w+|atomic|omp"
    r"|__builtin_(nontemporal_\w+|ia32_movnt\w+)"
)
_CONVENTION = re.compile(
    r"_*(ms_abi|sysv_abi|preserve_most|preserve_all|preserve_none|no_caller_saved_registers"
    r"|no_callee_saved_registers|regcall|vectorcall|swiftcall)_*"
)
_NEVER_DECLARED = {"__attribute__", "__attribute", "operator", "noexcept", "throw", "const", "void"}
_NEVER_DECLARED |= {"int", "char", "long", "struct", "union", "enum", "class", "template", *_ASM}


@dataclass(frozen=True)
class Traits:
    orders_memory: bool  # something is volatile or atomic, or is inline assembly
    conventions: frozenset[str]  # those that attributes name, such as "ms_abi"


def traits_of(preprocessed: str) -> Traits:
    own, system = _split(preprocessed)
    words = _reachable(set(_TOKEN.findall(own)), system)
    conventions = (found[1] for word in words if (found := _CONVENTION.fullmatch(word)))
    return Traits(any(map(_ORDERING.fullmatch, words)), frozenset(conventions))


def _split(preprocessed: str) -> tuple[str, str]:
    """The user's text, with what macros expanded to in it, and that of system headers."""
    start, *parts = _LINE_MARKER.split(preprocessed)
    pieces = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
    headers = {file for file, flags, _ in pieces if {"1", "3"} <= set(flags.split())}
    own = "".join(text for file, _, text in pieces if file not in headers)
    return start + own, "".join(text for file, _, text in pieces if file in headers)


def _reachable(words: set[str], system: str) -> set[str]:
    uses: dict[str, list[list[str]]] = defaultdict(list)
    for names, tokens in _declarations(_TOKEN.findall(system)):
        for name in names - _NEVER_DECLARED:
            uses[name].append(tokens)
    pending = list(words)
    while pending:
        for tokens in uses.pop(pending.pop(), []):
            # Outside a body, `asm` only gives a function another name for the linker.
            found = set(tokens) - words - (set() if "{" in tokens else _ASM)
            words |= found
            pending += found
    return words


def _declarations(tokens: list[str]) -> Iterator[tuple[set[str], list[str]]]:
    """Each outermost declaration: the names that it may declare, and its tokens."""
    names: set[str] = set()
    start = braces = parentheses = 0
    is_body = False
    for index, token in enumerate(tokens):
        if not braces and token in "(;,[={<:)" and index > start:
            is_pointer = token == ")" and tokens[index - 3 : index - 1] == ["(", "*"]
            if tokens[index - 1].isidentifier() and (is_pointer or not parentheses):
                names.add(tokens[index - 1])
        parentheses += (token == "(") - (token == ")")
        if token == "{" and not braces:
            head = tokens[start:index]
            if "namespace" in head or (head[-2:-1] == ["extern"] and head[-1].startswith('"')):
                names, start = set(), index + 1
                continue
            is_body = "(" in head and "typedef" not in head
        braces += (token == "{") - (token == "}")
        if braces < 0 or (not braces and (token == ";" or (token == "}" and is_body))):
            yield names, tokens[start : index + 1]
            names, start, braces, parentheses = set(), index + 1, 0, 0
