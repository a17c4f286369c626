"""The table of forms, as compiled code sees it."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from stoke.isa.bitvector.expr import FALSE, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.encode import encode_instruction
from stoke.isa.code.instruction import Instruction
from stoke.isa.compiled.struct import Array, allocate
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import Category, Immediate, Kind, Memory, Operand
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.forms.roles import roles_of
from stoke.isa.semantics import FORMS
from stoke.isa.semantics.conditions import opposite
from stoke.search.engine import layout
from stoke.search.engine.layout import MEMORY, TRACE, FormInfo, as_set, packed

SCALAR_FORMS = [form for form in FORMS.values() if not form.is_jump]

_KINDS = {
    Category.GENERAL: layout.REGISTER,
    Category.HIGH_BYTE: layout.HIGH_BYTE,
    Category.VECTOR: layout.VECTOR_REGISTER,
    Category.MASK: layout.MASK_REGISTER,
    Category.WRITE_MASK: layout.MASK_REGISTER,
    Category.IMMEDIATE: layout.IMMEDIATE,
    Category.MEMORY: layout.IN_MEMORY,
    Category.ADDRESS: layout.ADDRESS,
}
_SHIFTS = re.compile(r"v?p(sll|srl|sra|rol|ror|shld|shrd)")
_SPECIAL_PURPOSE = re.compile(
    r"v?(aes|sha|fixupimm|range|reduce|get|scalef|fpclass|dbpsad|pconflict)"
)


def family_of(form: Form) -> str:
    return form.definition.__module__.rpartition(".")[2]


def width_of(form: Form) -> int:
    """That of its widest vector."""
    return max([128, *(kind.width for kind in form.kinds)])


def is_common(form: Form) -> bool:
    """Whether it is worth compiling for a target that does not have it."""
    is_masked_access = form.is_masked and form.memory_position is not None
    is_rounded = any(kind.only for kind in form.unmasked.kinds[form.operand_count :])
    return not (
        form.is_broadcast
        or is_rounded
        or (is_masked_access and not form.mnemonic.startswith("vmovdqu"))
        or _SPECIAL_PURPOSE.match(form.mnemonic)
    )


def kernel_form(form: Form) -> Form:
    """The form whose kernel it runs: the unmasked one, wherever the chain can apply the mask."""
    may_fault = form.memory_position is not None and form.effect.faults is not FALSE
    return (
        form.unmasked if form.masked_lanes and form.memory_position != 0 and not may_fault else form
    )


def describe_forms(forms: Sequence[Form]) -> Array:
    """A `FormInfo` for each, but for its kernels."""
    table = allocate(FormInfo, len(forms))
    for info, form in zip(table, forms, strict=True):
        for field, value in (_operands(form) | _locations(kernel_form(form)) | _size(form)).items():
            info[field] = value
        if kernel_form(form) is not form:
            _add_mask(info, form)
        if form.memory_position is not None and (masks := form.effect.masks):
            info["accessed_lane"] = (
                8 * int(info["load_size"] | info["store_size"]) // masks[0].width
            )
        info["is_plain"] = not (info["load_size"] or info["store_size"] or info["masked_count"])
    return table


def _add_mask(info: Array, form: Form) -> None:
    assert form.masked_lanes
    info["masked_lane"], info["masked_count"] = form.masked_lanes
    merges = not form.zeroes and form.kinds[0].category is Category.VECTOR
    info["read_operands"] |= 1 << form.operand_count | merges
    info["zeroes"], info["cancels"], info["commutes"] = form.zeroes, False, False


def _operands(form: Form) -> dict[str, Any]:
    kinds = [_kind(form, position) for position in range(form.operand_count + form.is_masked)]
    immediates = [kind for kind in form.kinds if kind.category is Category.IMMEDIATE]
    to_opposite = 0
    if form.mnemonic.startswith("cmov"):
        condition = form.mnemonic.removeprefix("cmov")
        mirror = FORMS[form.name.replace(form.mnemonic, f"cmov{opposite(condition)}")]
        to_opposite = SCALAR_FORMS.index(mirror) - SCALAR_FORMS.index(form)
    return {
        "kinds": kinds + [layout.FIXED] * (layout.MAX_OPERANDS - len(kinds)),
        "operand_count": len(kinds),
        "byte_operands": _positions(n for n, kind in enumerate(form.kinds) if kind.width == 8),
        "has_high_byte": layout.HIGH_BYTE in kinds,
        "has_address": layout.IN_MEMORY in kinds or layout.ADDRESS in kinds,
        "is_lea": layout.ADDRESS in kinds,
        "is_vector": form.is_vector,
        "takes_evex_vectors": form.is_vector and bool(form.evex_features),
        "mask_position": form.operand_count * form.is_masked,
        "width": _width(form),
        "immediate_bits": immediates[0].encoded_width if immediates else 0,
        "to_opposite": to_opposite,
    }


def _width(form: Form) -> int:
    if form.is_vector:
        return max(16, min(form.lane, 64))  # a shift of 8-bit lanes moves whole bytes of 16
    return form.kinds[0].width if form.kinds else 0


@cache
def is_count(form: Form, position: int) -> bool:
    """Whether the operand is an immediate of which only the low six bits or fewer matter."""
    parameter = form.parameters[position]
    if form.is_vector:
        is_shift = _SHIFTS.match(form.mnemonic)
        return parameter.kind.category is Category.IMMEDIATE and bool(is_shift)
    users = (node for node in walk(form.effect.expressions) if parameter.variable in node.args)
    return (
        parameter.kind.category is Category.IMMEDIATE
        and parameter.variable not in form.effect.expressions
        and all(node.op is Op.EXTRACT and node.value + node.width < 7 for node in users)
    )


def _kind(form: Form, position: int) -> int:
    kind = form.kinds[position]
    if kind.only:
        return layout.FIXED
    if is_count(form, position):
        return layout.COUNT
    is_control = form.is_vector and kind.category is Category.IMMEDIATE
    return layout.CONTROL if is_control else _KINDS[kind.category]


def _locations(form: Form) -> dict[str, Any]:
    roles, effect = roles_of(form), form.effect
    may_fault = effect.load or effect.store or effect.faults is not FALSE
    accumulated = bool(may_fault) << TRACE | (MEMORY if effect.store else 0)
    return {
        "reads": packed(as_set(roles.reads) | (MEMORY if effect.load else 0)),
        "writes": packed(as_set(roles.writes) | accumulated),
        "kept": packed(as_set(roles.kept) | accumulated),
        "garbled": packed(as_set(roles.garbled)),
        "read_operands": _positions(roles.reads),
        "written_operands": _positions(roles.writes),
        "kept_operands": _positions(roles.kept),
        "cancels": roles.cancels,
        "commutes": roles.commutes,
        "load_size": effect.load.size if effect.load else 0,
        "store_size": effect.store.size if effect.store else 0,
    }


def _positions(ports: Any) -> int:
    return sum(1 << port for port in ports if isinstance(port, int))


def _size(form: Form) -> dict[str, Any]:
    def size_with(immediate: int) -> int:
        operands = tuple(_example(kind, immediate) for kind in form.kinds)
        return len(encode_instruction(Instruction(form, operands)))

    longest = size_with(0x7654)
    return {"code_size": longest, "short_immediate_saving": longest - size_with(3)}


@cache
def _example(kind: Kind, immediate: int) -> Operand:
    if kind.only:
        return kind.only
    if kind.category is Category.IMMEDIATE:
        return Immediate(immediate if kind.holds(immediate) else 3)
    if kind.category in (Category.MEMORY, Category.ADDRESS):
        return Memory(kind.width, REGISTERS["rdi"], copies=kind.copies)
    return kind.registers[1]  # the accumulator has shorter encodings of its own
