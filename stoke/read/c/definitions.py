"""The functions that a preprocessed source declares, with their attributes.

This is no parser. It finds a name before parentheses outside any body, which is enough for the
code that people write; what it cannot assign to a function is left as a stray attribute.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

_TOKEN = re.compile(
    r"""^[ \t]*#.*|"(?:\\.|[^"\\\n])*"|\d[\w.']*|'(?:\\.|[^'\\\n])*'|\w+|::|&&|\|\||\S""", re.M
)
_NO_FUNCTION = re.compile(
    r"_*(attribute|declspec|asm|typeof|decltype|[aA]lignas|Atomic|BitInt|[sS]tatic_assert)_*"
    r"|noexcept|throw|requires|explicit|sizeof"
)
_CONTROL = {"if", "for", "while", "do", "switch", "goto", "?", "&&", "||", "{"}
_CLOSING = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Declaration:
    name: str
    position: int  # in the text, where an attribute can be put
    attributes: tuple[str, ...]
    body: Sequence[str] | None
    is_plain_inline: bool  # and not static

    def assumed_alignments(self) -> dict[str, int]:
        """Of the names whose first use, before any branch, is in `__builtin_assume_aligned`."""
        tokens = list(takewhile(lambda each: each not in _CONTROL, self.body or ()))
        text, found = " ".join(tokens), {}
        for call in re.finditer(r"__builtin_assume_aligned \( (\w+) , ([1-9]\d*) \)", text):
            earlier = re.sub(rf"\b{call[1]} = (\( [^;]* \) )?$", "", text[: call.start()])
            if call[1] not in earlier.split() and int(call[2]).bit_count() == 1:
                found[call[1]] = int(call[2])
        return found


class Declarations:
    """`spans` are the parts of `text` that are the user's own."""

    def __init__(self, text: str, spans: Iterable[tuple[int, int]]) -> None:
        found = [each for start, end in spans for each in _TOKEN.finditer(text, start, end)]
        self.pragmas = [each[0].strip() for each in found if re.match(r"\s*#\s*pragma", each[0])]
        found = [each for each in found if not each[0].lstrip().startswith("#")]
        self._tokens, self._positions = [e[0] for e in found], [e.start() for e in found]
        self._closers = _closers(self._tokens)
        self._claimed: set[int] = set()
        self.register_variables: list[str] = []
        self.functions = list(self._scan())
        unclaimed = (index for index in range(len(found)) if index not in self._claimed)
        self.stray_attributes = sorted({e for index in unclaimed for e in self._attributes(index)})

    def _scan(self) -> Iterator[Declaration]:
        """Goes into namespaces and classes, and past bodies and initializers."""
        tokens, start, index = self._tokens, 0, 0
        while index < len(tokens):
            token = tokens[index]
            if token not in ";{}":
                index = self._closers.get(index, index) + 1
                continue
            head = self._outermost(start, index)
            words, name = [tokens[each] for each in head], self._name_in(head)
            is_body = token == "{" and (name is not None or not words or words[-1] == "=")
            end = self._closers.get(index, index) if is_body else index
            if name is not None and "typedef" not in words:
                yield self._declaration(head, name, tokens[index + 1 : end] if is_body else None)
            elif "register" in words:
                self.register_variables += re.findall(r'"(%?\w+)"', " ".join(tokens[start:index]))
            start = index = end + 1

    def _outermost(self, start: int, stop: int) -> list[int]:
        """The tokens outside all brackets, with each bracket that opens."""
        found = []
        while start < stop:
            found.append(start)
            start = self._closers.get(start, start) + 1
        return found

    def _name_in(self, head: list[int]) -> int | None:
        for index in head:
            word, after = self._tokens[index], self._tokens[index + 1 : index + 3]
            if word == "operator":
                return index
            if word == "=" and self._tokens[head[0]] != "template":
                return None
            is_call = after[:1] == ["("] and after[1:] not in (["*"], ["&"])
            if is_call and word.isidentifier() and not _NO_FUNCTION.fullmatch(word):
                return index
        return None

    def _declaration(self, head: list[int], name: int, body: list[str] | None) -> Declaration:
        self._claimed.update(head)
        attributes = tuple(each for index in head for each in self._attributes(index))
        first = name
        while first > 1 and self._tokens[first - 1] == "::":
            first -= 2
        words = {self._tokens[index].strip("_") for index in head}
        is_inline = "inline" in words and "static" not in words
        return Declaration(self._tokens[name], self._positions[first], attributes, body, is_inline)

    def _attributes(self, index: int) -> Iterator[str]:
        """Those of a list that starts at this token, as in `aligned(16)`."""
        tokens = self._tokens
        if tokens[index].startswith("__attribute") and tokens[index + 1 : index + 3] == ["(", "("]:
            opening = index + 2
        elif tokens[index : index + 2] == ["[", "["]:
            opening = index + 1
        else:
            return
        for each in self._outermost(opening + 1, self._closers.get(opening, opening)):
            if tokens[each].isidentifier() and tokens[each + 1] != "::":
                stop = self._closers.get(each + 1, each) + 1
                yield tokens[each].strip("_") + "".join(tokens[each + 1 : stop])


def _closers(tokens: list[str]) -> dict[int, int]:
    """The index of the bracket that closes each opening one."""
    found, opened = {}, []
    for index, token in enumerate(tokens):
        if token in _CLOSING:
            opened.append(index)
        elif opened and token == _CLOSING[tokens[opened[-1]]]:
            found[opened.pop()] = index
    return found
