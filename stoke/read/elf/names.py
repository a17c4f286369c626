"""The function that a user means by a name: its symbol, or what C++ source calls it."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path

from stoke.isa.errors import InputError

_CLONE = re.compile(r"\.(isra|constprop|part|cold|specialized|argprom|argelim)\b")
_LISTED = 20


def is_clone(name: str) -> bool:
    """Whether a compiler made this copy for callers that know which registers it changes."""
    return bool(_CLONE.search(name))


def plain_name(symbol: str) -> str:
    """`ns::f` for `_ZN2ns1fEi`, for `ns::f(int)` and for `int ns::f<int>(int)`."""
    mangled = re.match(r"_Z(N[rVK]*[RO]?)?(St)?", symbol)
    if not mangled:
        bare = re.sub(r"<.*>|\[.*", "", symbol.partition("(")[0]).split()
        return bare[-1].partition("@")[0].lstrip(".") if bare else symbol
    parts, rest = ["std"] if mangled[2] else [], symbol[mangled.end() :]
    while length := re.match(r"L?(\d{1,4})", rest):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
        if not mangled[1]:
            return "::".join(parts)
    # Anything else makes it a constructor, an operator, or a member of a template.
    is_plain = re.match(r"E|B\d", rest) or (rest.startswith("I") and not re.search(r"E\d", rest))
    return "::".join(parts) if parts and is_plain else symbol


def choose(wanted: str | None, names: Sequence[str], file: str) -> str:
    """The one of `names` that `wanted` stands for, or the only one."""
    if not names:
        raise InputError(f"{file}: there is no function in it")
    if wanted is None:
        if len(names) == 1:
            return names[0]
        raise InputError(f"{file} has {len(names)} functions; choose one with -f: {_list(names)}")
    plain = plain_name(wanted) if not wanted.startswith("_Z") else wanted
    last = plain.rpartition("::")[2]
    similar = {name: plain_name(name) for name in names if last in name}
    found = [name for name in similar if name.replace(" ", "") == wanted.replace(" ", "")]
    found = found or [name for name, each in similar.items() if each == plain]
    found = found or [name for name, each in similar.items() if each.endswith(f"::{plain}")]
    found = found or [name for name in similar if name.startswith(f"{plain}.")]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{file}: {wanted} could be any of these; choose with -f: {_list(found)}")
    close = list(similar) or difflib.get_close_matches(wanted, names[:5000])
    if close and len(names) > _LISTED:
        raise InputError(f"{file} has no function {wanted}; similar names: {_list(close)}")
    raise InputError(f"{file} has no function {wanted}; it has {_list(names)}")


def _list(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def symbol_for_file(file: str) -> str:
    """A name for code that has none."""
    stem = re.sub(r"\W+", "_", Path(file).stem, flags=re.ASCII).strip("_")
    return stem if stem[:1].isalpha() and file != "<stdin>" else "snippet"
