"""The meaning of every instruction, one family a module.

`FORMS` and `VECTOR_FORMS` hold them all, by name.
"""

from stoke.isa.forms.form import FORMS, VECTOR_FORMS
from stoke.isa.semantics import (
    arithmetic,
    bits,
    bmi,
    conditions,
    logic,
    moves,
    multiply,
    shifts,
    vector,
)

__all__ = [
    "FORMS",
    "VECTOR_FORMS",
    "arithmetic",
    "bits",
    "bmi",
    "conditions",
    "logic",
    "moves",
    "multiply",
    "shifts",
    "vector",
]
