"""What a preprocessed C or C++ source shows, and its machine code does not.

The system's headers are full of `volatile` and `asm`, so only those of their declarations count
that the user's own code names, directly or through one another.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from stoke.read.c.definitions import Declaration, Declarations
from stoke.read.evidence.findings import Finding, Reliance
from stoke.read.evidence.toolchains import FLOAT_ENVIRONMENT_FUNCTIONS

_LINE_MARKER = re.compile(r'^# \d+ "(.*)"([ \d]*)$', re.MULTILINE)
_TOKEN = re.compile(r""""(?:\\.|[^"\\\n])*"|\d[\w.']*|'(?:\\.|[^'\\\n])*'|\w+|[{}();,\[=*<:]""")
_ASM = {"asm", "__asm", "__asm__"}
_ORDERING = re.compile(
    r"_*volatile_*|_*asm_*|_Atomic|__(atomic|sync|c11_atomic|scoped_atomic)_\w+|atomic|omp"
    r"|__builtin_(nontemporal_\w+|ia32_movnt\w+)"
)
# An empty statement with operands. It hides a value from the compiler, and orders nothing.
_VALUE_BARRIER = re.compile(
    r'\b_*asm_*\s*(?:_*volatile_*\s*)?\(\s*""\s*:(?![^;]*"(?:memory|[+=]?m)")(?=[^;]*")'
)
_FLOAT_PRAGMA = re.compile(
    r"FENV_ACCESS\s+ON|FENV_ROUND|fenv_access\s*\(\s*on|exceptions\s*\(\s*(strict|maytrap)"
    r"|float_control\s*\(\s*except\s*,\s*on"
)
_FLOAT_CONTROL = re.compile(
    rf"\b({'|'.join(FLOAT_ENVIRONMENT_FUNCTIONS)}|_mm_[gs]etcsr|\w*(ld|st)mxcsr)\b"
)
_NEVER_DECLARED = {"__attribute__", "__attribute", "operator", "noexcept", "throw", "const", "void"}
_NEVER_DECLARED |= {"int", "char", "long", "struct", "union", "enum", "class", "template", *_ASM}


class Preprocessed:
    def __init__(self, text: str) -> None:
        self._text = text
        markers = list(_LINE_MARKER.finditer(text))
        headers = {each[1] for each in markers if {"1", "3"} <= set(each[2].split())}
        starts = [0, *(each.end() for each in markers)]
        spans = list(zip(starts, [*(each.start() for each in markers), len(text)], strict=True))
        self._spans = list(zip(["", *(each[1] for each in markers)], spans, strict=True))
        # The user's own text has what macros expanded to in it.
        self._own = [span for file, span in self._spans if file not in headers]
        self._system = [span for file, span in self._spans if file in headers]

    @cached_property
    def orders_memory(self) -> bool:
        """Whether something is volatile or atomic, or is inline assembly."""
        own = _VALUE_BARRIER.sub("(", self._joined(self._own))
        words = _reachable(set(_TOKEN.findall(own)), self._joined(self._system))
        return any(map(_ORDERING.fullmatch, words))

    def mentions(self, word: str) -> bool:
        return word in self._text

    @cached_property
    def declarations(self) -> Declarations:
        return Declarations(self._text, self._own)

    @property
    def definitions(self) -> list[Declaration]:
        return [each for each in self.declarations.functions if each.body is not None]

    @property
    def main_definitions(self) -> list[Declaration]:
        """Those in the file itself, which the last line marker names."""
        spans = [range(*span) for file, span in self._spans if file == self._spans[-1][0]]
        return [each for each in self.definitions if any(each.position in s for s in spans)]

    @cached_property
    def stray_attributes(self) -> list[str]:
        """A pragma may give one to any function."""
        pragmas = "\n".join(self.declarations.pragmas)
        by_gcc = re.findall(r"GCC\s+(optimize|target)\s*\(?(.*)", pragmas)
        by_clang = re.findall(r"__attribute__\s*\(\((.*)\)\)", pragmas)
        named = [f"{name}({arguments}" for name, arguments in by_gcc]
        return [*self.declarations.stray_attributes, *named, *by_clang]

    @cached_property
    def findings(self) -> list[Finding]:
        causes = [each for each in self.declarations.pragmas if _FLOAT_PRAGMA.search(each)]
        if found := _FLOAT_CONTROL.search(self._joined(self._own)):
            causes.append(f"its source uses {found[0]}")
        return [Finding(Reliance.FLOAT_ENVIRONMENT, each) for each in causes]

    def marked_as_used(self, definitions: Sequence[Declaration], *, is_c: bool) -> str:
        """The text, such that a compiler emits these functions and keeps to their prototypes."""
        # C's plain `inline` leaves the definition to another file, unless it is declared `extern`.
        external = [each for each in definitions if is_c and each.is_plain_inline]
        cuts = [
            0,
            *(each.position for each in definitions if each not in external),
            len(self._text),
        ]
        text = " __attribute__((used)) ".join(self._text[a:b] for a, b in pairwise(cuts))
        return text + "".join(f"\nextern __typeof__({each.name}) {each.name};" for each in external)

    def _joined(self, spans: list[tuple[int, int]]) -> str:
        return "".join(self._text[start:end] for start, end in spans)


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
