"""Read-only data that a program carries with it."""

import hashlib

from stoke.isa.forms.operands import Memory, Symbol

PRIVATE_CONSTANT = ".LC_"

_VECTOR_SIZES = (16, 32, 64)


def private_constant(data: bytes, *, is_aligned: bool = True) -> Symbol:
    """Named for its contents, so that two files agree on it. A vector is aligned to its size."""
    alignment = len(data) if is_aligned and len(data) in _VECTOR_SIZES else 1
    return Symbol(PRIVATE_CONSTANT + digest(data), data, alignment)


def constant_operand(value: int, width: int) -> Memory:
    """A memory operand that always holds this unsigned value."""
    return Memory(width, symbol=private_constant(value.to_bytes(width // 8, "little")))


def digest(data: bytes) -> str:
    return data[::-1].hex() if len(data) <= 8 else hashlib.sha256(data).hexdigest()[:20]
