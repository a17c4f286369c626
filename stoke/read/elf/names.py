"""The function that a user means by a name: its symbol, or what C++ or Rust source calls it."""

import difflib
import fnmatch
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from stoke.isa.errors import InputError
from stoke.read.elf.source_names import SourceName, demangled

_CLONE = re.compile(r"\.(isra|constprop|part|cold|specialized|argprom|argelim)\b")
_LESSER_VARIANT = re.compile(r"^_ZN.*[CD][02][EI]")  # of a constructor or destructor
_LISTED = 20


def is_clone(name: str) -> bool:
    """Whether a compiler made this copy for callers that know which registers it changes."""
    return bool(_CLONE.search(name))


def plain_name(symbol: str) -> str:
    """`ns::f` for `_ZN2ns1fEi`, for `ns::f(int)` and for `int ns::f<int>(int)`."""
    return SourceName.of(symbol).plain


def is_glob(wanted: str) -> bool:
    """In a C++ name, a star or a bracket may be part of a type or an operator."""
    return bool(re.search(r"[*?[]", re.split(r"[(<]|\[abi:|\boperator\b", wanted)[0]))


def matching(wanted: str, names: Sequence[str]) -> list[str]:
    """Those of `names` that fit `wanted` most closely, or all that a glob fits."""
    if wanted in names:
        return [wanted]
    if is_glob(wanted):
        fits = re.compile(fnmatch.translate(wanted)).match
        globbed = (x for x in names if fits(x) or (x[:2] in ("_Z", "_R") and fits(plain_name(x))))
        return list(globbed) or [each for each in names if fits(demangled(each))]
    goal = SourceName.of(wanted)
    parsed = {name: SourceName.of(name) for name in _similar(goal, names)}
    found = [name for name, each in parsed.items() if each.is_called(goal, in_full=False)]
    preferences: list[Callable[[str], bool]] = [
        lambda name: parsed[name].is_called(goal, in_full=True),
        lambda name: parsed[name].parameters == goal.parameters,
        lambda name: bool(goal.parameters) and parsed[name].qualifiers == goal.qualifiers,
        lambda name: parsed[name].qualified == goal.qualified and "<" in goal.qualified,
        lambda name: is_clone(name) == is_clone(wanted),
        lambda name: not _LESSER_VARIANT.search(name),
    ]
    for is_preferred in preferences:
        found = list(filter(is_preferred, found)) or found
    return found or [name for name in parsed if name.startswith(f"{goal.plain}.")]


def selected(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """All that any of `wanted` stands for. An address stands for itself."""
    found = ([each] if each.startswith("0x") else matching(each, names) for each in wanted)
    return list(dict.fromkeys(name for each in found for name in each))


def choose(wanted: str | None, names: Sequence[str], file: str) -> str:
    """The one of `names` that `wanted` stands for, or the only one."""
    if not names:
        raise InputError(f"{file}: there is no function in it")
    if wanted is None:
        if len(names) == 1:
            return names[0]
        raise InputError(f"{file} has {len(names)} functions; choose one with -f: {_list(names)}")
    found = matching(wanted, names)
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{file}: {wanted} could be any of these; choose with -f: {_list(found)}")
    close = _similar(SourceName.of(wanted), names) or difflib.get_close_matches(
        wanted, names[:5000]
    )
    if close and len(names) > _LISTED:
        raise InputError(f"{file} has no function {wanted}; similar names: {_list(close)}")
    raise InputError(f"{file} has no function {wanted}; it has {_list(names)}")


def _similar(goal: SourceName, names: Sequence[str]) -> list[str]:
    """Those that hold its last word: a quick sieve, since a library may have 100,000."""
    word = "".join(re.findall(r"\w+", goal.plain)[-1:])
    if "operator" in goal.plain:  # which a mangled name does not spell out
        return [name for name in names if word in demangled(name)]
    return [name for name in names if word in name]


def _list(names: Sequence[str]) -> str:
    shown = list(names[:_LISTED])
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    readable = [demangled(name) for name in shown]
    return ", ".join(shown) + more + (f" ({'; '.join(readable)})" if readable != shown else "")


def symbol_for_file(file: str) -> str:
    """A name for code that has none."""
    stem = re.sub(r"\W+", "_", Path(file).stem, flags=re.ASCII).strip("_")
    return stem if stem[:1].isalpha() and file != "<stdin>" else "snippet"
