"""Refuses prefixes that Capstone reads differently from a CPU, or that the manuals reserve.

Capstone drops a `lock` that another prefix follows, for one, and ranks rival prefixes in its own
way. No compiler emits any of these.
"""

import re
from itertools import takewhile

from stoke.isa.code.instruction import forms_of
from stoke.isa.errors import UnsupportedError

_LOCK, _OPERAND_SIZE, _ADDRESS_SIZE, _REPNE, _REP = 0xF0, 0x66, 0x67, 0xF2, 0xF3
_SEGMENTS = frozenset({0x26, 0x2E, 0x36, 0x3E, 0x64, 0x65})
_REX = frozenset(range(0x40, 0x50))
_REX_W = frozenset(range(0x48, 0x50))
_VEX, _EVEX = (0xC4, 0xC5), 0x62
_PREFIXES = _SEGMENTS | _REX | {_LOCK, _OPERAND_SIZE, _ADDRESS_SIZE, _REPNE, _REP}

# Where the prefix is part of the opcode, or padding that compilers use.
_TAKES_REP = frozenset({"ret", "endbr64", "popcnt", "lzcnt", "tzcnt", "adox"})
_TAKES_BOTH_SIZES = frozenset({"adcx", "lea", "nop"})
_TAKES_REX_W = re.compile("mov[dq]|pextr.|pinsr.|pmovmskb|extractps|cvt.*si.*")  # of the vectors


def is_evex(code: bytes) -> bool:
    return code.lstrip(bytes(_PREFIXES))[0] == _EVEX


def check_prefixes(code: bytes, mnemonic: str) -> None:
    """`code` is one instruction. Raises `UnsupportedError`."""
    prefixes = bytes(takewhile(_PREFIXES.__contains__, code))
    present = frozenset(prefixes)
    if _LOCK in present:
        raise UnsupportedError("atomic instructions are never changed")
    if (
        not _REX.isdisjoint(prefixes[:-1])
        or len(present & _SEGMENTS) > 1
        or (code[len(prefixes)] in _VEX and present - _SEGMENTS - {_ADDRESS_SIZE})
        or _are_rivals(present, mnemonic)
    ):
        raise UnsupportedError(f"the prefixes {prefixes.hex(' ')} are not modelled here")


def _are_rivals(present: frozenset[int], mnemonic: str) -> bool:
    if forms_of(mnemonic)[0].is_vector:  # one of the three is part of its opcode
        is_wide_in_vain = not (present.isdisjoint(_REX_W) or _TAKES_REX_W.fullmatch(mnemonic))
        return is_wide_in_vain or len(present & {_OPERAND_SIZE, _REPNE, _REP}) > 1
    has_both_sizes = _OPERAND_SIZE in present and not present.isdisjoint(_REX_W)
    return (
        (_REPNE in present and mnemonic not in ("ret", "crc32"))
        or (_REP in present and mnemonic not in _TAKES_REP)
        or (_OPERAND_SIZE in present and mnemonic == "adox")
        or (has_both_sizes and mnemonic not in _TAKES_BOTH_SIZES)
    )
