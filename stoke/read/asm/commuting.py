"""LLVM swaps the sources of an AVX instruction where that saves a byte. GNU as does not.

Of two NaNs a sum or a product keeps the first, so the order matters. Asking for the longer
encoding, which the order as written needs anyway, keeps it.
"""

import re

from stoke.isa.code.instruction import forms_of

_LOW, _HIGH, _ANY = r"[xy]mm[0-7]\b", r"[xy]mm(?:[89]|1[0-5])\b", r"[xy]mm(?:1[0-5]|\d)\b"
_COMMA = r"[ \t]*,[ \t]*"
_INTEL = rf"{_ANY}{_COMMA}{_LOW}{_COMMA}{_HIGH}"
_ATT = rf"(?:\$\w+{_COMMA})?%{_HIGH}{_COMMA}%{_LOW}{_COMMA}%{_ANY}"
_SWAPPABLE = re.compile(rf"^[ \t]*+(v\w++)[ \t]++(?:{_INTEL}|{_ATT})(?!.*\{{)", re.I | re.MULTILINE)


def in_written_order(text: str) -> str:
    return _SWAPPABLE.sub(_pinned, text)


def _pinned(found: re.Match[str]) -> str:
    """What is not modelled may have no such encoding."""
    forms = forms_of(re.sub(r"^vcmp\w+(?=[ps][sd]$)", "vcmp", found[1].lower()))
    has_vex = any(not form.is_evex for form in forms)
    return f"{{vex3}} {found[0].lstrip()}" if has_vex else found[0]
