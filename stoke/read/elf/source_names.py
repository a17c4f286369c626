"""A C++ or Rust function's name in its parts, from a symbol or from what a user types."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

import pycxxfilt

_OPERATOR = (
    r"\boperator\b\s*+(?:\(\)|\[\]|<=>|->\*?|<<=?|>>=?|\+\+|--|&&|\|\||[-+*/%^&|<>=!]=?|[~,]"
    r"|[^()<]*+)"
)
_TOKEN = re.compile(rf"{_OPERATOR}|->|\w+|::|.")
_DEPTHS = dict.fromkeys("(<[{", 1) | dict.fromkeys(")>]}", -1)
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}\b")
_RUST_ESCAPES = {"LT": "<", "GT": ">", "LP": "(", "RP": ")", "RF": "&", "BP": "*", "C": ","}
_DECORATION = re.compile(rf" \(\.[\w.]+\)$|@[@\w.]+$|^\.|{_RUST_HASH.pattern}")
# From what people type, to what a demangler prints.
_RESPELLINGS = {
    r"\bunsigned\b(?!\s+(int|long|short|char|__int128)\b)": "unsigned int",
    r"\bconst\s+((?:unsigned\s+)?[\w:]+(?:<[^<>]*>)?)": r"\1 const",
    r"\b(\d+)u?l{0,2}\b": r"\1",
    r"\(void\)": "()",
    r"\s": "",
}


def demangled(symbol: str) -> str:
    """The symbol itself, if it is not mangled."""
    text = None
    if symbol.startswith(("_Z", "_R")):
        with contextlib.suppress(ValueError):
            text = pycxxfilt.demangle(symbol)
    return _unescaped(text) if text and _RUST_HASH.search(text) else text or symbol


def _unescaped(text: str) -> str:
    """Rust's older scheme fits its names into C++'s mangling by escapes such as `$LT$`."""

    def character(escape: re.Match[str]) -> str:
        return chr(int(escape[2], 16)) if escape[2] else _RUST_ESCAPES.get(escape[1], escape[0])

    return re.sub(r"(?:\b_)?\$(u([0-9a-f]{2})|[A-Z]+)\$", character, text).replace("..", "::")


@dataclass(frozen=True)
class SourceName:
    """For `int ns::V<int>::get<2u>(long) const`, the fields are as their comments say."""

    plain: str  # ns::V::get
    in_scope: str  # ns::V<int>::get
    qualified: str  # ns::V<int>::get<2>
    parameters: str  # (long)
    qualifiers: str  # const

    @staticmethod
    def of(symbol: str) -> "SourceName":
        pieces = list(_pieces(_DECORATION.sub("", demangled(symbol).strip())))
        pieces = [each for each in pieces if not each.startswith("[")]  # tags and remarks
        last_scope = max((at for at, each in enumerate(pieces) if each == "::"), default=0)
        lists = (at for at, each in enumerate(pieces) if each[0] == "(" and at > last_scope)
        end = next(lists, len(pieces))
        head, tail = pieces[:end], pieces[end:]
        while head and head[-1] == " ":
            head.pop()
        # A return type ends at the last space that is not before template arguments.
        gaps = (at for at, each in enumerate(head) if each == " " and head[at + 1][0] != "<")
        name = head[max(gaps, default=-1) + 1 :]
        plain = [each for at, each in enumerate(name) if each != " " and (each[0] != "<" or not at)]
        in_scope = name[:-1] if name[1:] and name[-1][0] == "<" else name
        parts = map(_respelled, (in_scope, name, tail[:1], tail[1:]))
        return SourceName("".join(plain).replace("::::", "::"), *parts)

    def is_called(self, wanted: "SourceName", *, in_full: bool) -> bool:
        """Template arguments may be left out, and unless `in_full` the outer scopes too."""
        spellings = self.qualified, self.in_scope, _respelled([self.plain])
        if in_full:
            return wanted.qualified in spellings
        return any(f"::{each}".endswith(f"::{wanted.qualified}") for each in spellings)


def _pieces(text: str) -> Iterator[str]:
    """Words, operators' names, punctuation, and whole groups in brackets."""
    depth, piece = 0, ""
    for token in _TOKEN.findall(text):
        depth, piece = depth + _DEPTHS.get(token, 0), piece + token
        if depth <= 0:
            yield piece
            depth, piece = 0, ""
    if piece:
        yield piece


def _respelled(pieces: list[str]) -> str:
    text = "".join(pieces)
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    return text
