"""The meaning of every instruction, one family a module.

`FORMS` and `VECTOR_FORMS` hold those up to AVX2, by name. `extended_forms` makes the others.
"""

from stoke.isa.forms.form import FORMS, VECTOR_FORMS, extended_forms, extended_forms_of
from stoke.isa.semantics import (
    arithmetic,
    bits,
    bmi,
    checksum,
    conditions,
    extended,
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
    "checksum",
    "conditions",
    "extended",
    "extended_forms",
    "extended_forms_of",
    "logic",
    "moves",
    "multiply",
    "shifts",
    "vector",
]
