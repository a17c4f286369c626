"""The LLVM module of all kernels.

A kernel is `void kernel(rows, slot)`, and updates the rows in place. It never touches memory
itself: a form's address kernel fills `LOAD_ADDRESS` and `STORE_ADDRESS`, and its main kernel takes
`LOADED` and gives `STORED`. Forms with the same effect share their kernels.
"""

from collections.abc import Iterable
from functools import partial

from llvmlite import ir

from stoke.isa.bitvector.expr import FALSE, Expr, const, var, variables, walk
from stoke.isa.bitvector.operators import mask
from stoke.isa.compiled.struct import offset_of
from stoke.isa.forms import effect
from stoke.isa.forms.effect import Write
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import Category
from stoke.isa.forms.registers import FLAGS, VECTOR
from stoke.search.engine import layout
from stoke.search.engine.forms import kernel_form
from stoke.search.engine.kernels.lowering import Lowering, Value, constant, lanes_of, splat
from stoke.search.engine.kernels.words import Routines, in_words
from stoke.search.engine.layout import FIRST_FLAG, ROW_OF, Slot

_I8, _I32, _I64 = map(ir.IntType, (8, 32, 64))
_ROW = lanes_of(64)
_KERNEL = ir.FunctionType(ir.VoidType(), [ir.PointerType(), ir.PointerType()])
_ROW_OF = ROW_OF | {
    effect.LOADED: layout.LOADED,
    "stored": layout.STORED,
    "load address": layout.LOAD_ADDRESS,
    "store address": layout.STORE_ADDRESS,
    "access mask": layout.ACCESS_MASK,
    "fault": layout.FAULT,
}


_FIRST_WORD_OF = {
    effect.LOADED: layout.LOADED_WORDS,
    "stored": layout.STORED_WORDS,
    **{name: layout.FIRST_WORD + layout.WORDS * number for number, name in enumerate(VECTOR)},
}


def build_kernels(forms: Iterable[Form], prefix: str) -> tuple[ir.Module, list[tuple[str, str]]]:
    """The module, and the names of each form's main kernel and address kernel.

    A form that runs another's main kernel gets an empty one.
    """
    module = ir.Module(prefix)
    routines = Routines(module)
    names: dict[tuple[tuple[Write, ...], frozenset[Expr]], str] = {}

    def kernel(form: Form, writes: list[Write]) -> str:
        immediates = {p.variable for p in form.parameters if p.kind.category is Category.IMMEDIATE}
        key = tuple(writes), frozenset(immediates.intersection(walk(w.value for w in writes)))
        if key not in names:
            names[key] = f"{prefix}{len(names)}"
            function = ir.Function(module, _KERNEL, names[key])
            _Kernel(function, key[1]).emit(writes, routines if form.is_vector else None)
        return names[key]

    return module, [
        (kernel(form, _main_writes(form)), kernel(form, _address_writes(form))) for form in forms
    ]


def _main_writes(form: Form) -> list[Write]:
    if kernel_form(form) is not form:
        return []
    writes = list(form.effect.writes)
    if form.effect.store:
        stored = form.effect.store.value
        writes.append(Write("stored", 0, stored.zext(max(64, stored.width))))
    if form.effect.faults is not FALSE:
        writes.append(Write("fault", 0, var("fault", 64) | form.effect.faults.zext(64)))
    return in_words(writes) if form.is_vector else writes


def _address_writes(form: Form) -> list[Write]:
    if form.memory_position is None and kernel_form(form) is not form:
        return []
    transfers = {"load address": form.effect.load, "store address": form.effect.store}
    writes = [Write(row, 0, transfer.address) for row, transfer in transfers.items() if transfer]
    return in_words(writes + [Write("access mask", 0, each.zext(64)) for each in form.effect.masks])


def _clears_high_word(write: Write) -> bool:
    """AVX2 code should not pay for the words that only AVX-512 can read."""
    return write.value is const(0, 64) and int(str(write.target).partition(".")[2] or 0) >= 4


class _Kernel:
    def __init__(self, function: ir.Function, immediates: frozenset[Expr]) -> None:
        function.attributes.add("nounwind")
        self._rows, self._slot = function.args
        self._rows.add_attribute("noalias")
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._immediates = immediates

    def emit(self, writes: list[Write], routines: Routines | None) -> None:
        """Every input is loaded before anything is stored. Flags cost nothing unless needed."""
        builder = self._builder
        inputs = {each: self._input(each) for each in variables(write.value for write in writes)}
        lower = Lowering(builder, inputs)
        compute = partial(routines.lower, builder, lower) if routines else lower
        results = [(write, compute(write.value)) for write in writes if write.target not in FLAGS]
        for group in (layout.FLAG_ROWS & ~layout.RARE_FLAG_ROWS, layout.RARE_FLAG_ROWS):
            flags = [w for w in writes if w.target in FLAGS and group >> ROW_OF[str(w.target)] & 1]
            if flags:
                needed = builder.and_(self._field("needed_flags"), _I64(group >> FIRST_FLAG))
                with builder.if_then(builder.icmp_unsigned("!=", needed, _I64(0))):
                    lower_flag = Lowering(builder, lower.known)
                    for write in flags:
                        builder.store(lower_flag(write.value), self._place(write.target), align=64)
        cleared = {write for write in writes if _clears_high_word(write)}
        for write, value in (each for each in results if each[0] not in cleared):
            self._store(write, value)
        if cleared:
            is_wide = builder.load(self._row(_I64(layout.IS_WIDE)), typ=_I64)
            with builder.if_then(builder.icmp_unsigned("!=", is_wide, _I64(0))):
                for write, value in (each for each in results if each[0] in cleared):
                    self._store(write, value)
        builder.ret_void()

    def _store(self, write: Write, value: Value) -> None:
        builder, place = self._builder, self._place(write.target)
        if write.value.width < 64:
            rest = constant(~(mask(write.value.width) << write.offset))
            moved = builder.shl(value, constant(write.offset))
            value = builder.or_(builder.and_(self._load(place), rest), moved)
        builder.store(value, place, align=64)

    def _input(self, variable: Expr) -> Value:
        builder, name = self._builder, variable.name
        if variable is effect.ADDRESS:
            return self._address()
        if variable in self._immediates:
            whole = self._field("immediate", _I64)
            return splat(builder, builder.and_(whole, _I64(mask(variable.width))))
        if effect.is_undefined(variable):
            number = int(name.removeprefix(effect.UNDEFINED_PREFIX))
            junk = builder.lshr(self._load(self._row(_I64(layout.JUNK))), constant(number))
            return builder.and_(junk, constant(mask(variable.width)))
        return self._load(self._place(name if name in _ROW_OF or "." in name else int(name[-1])))

    def _address(self) -> Value:
        builder = self._builder
        base, index, segment = (
            self._load(self._row(self._field(f"{part}_row")))
            for part in ("base", "index", "segment")
        )
        scaled = builder.shl(index, splat(builder, self._field("shift")))
        displacement = splat(builder, self._field("displacement", _I32))
        used = builder.lshr(_I64(-1), self._field("unused_address_bits"))
        offset = builder.add(builder.add(base, scaled), displacement)
        return builder.add(builder.and_(offset, splat(builder, used)), segment)

    def _field(self, name: str, kind: ir.IntType = _I8, index: int = 0) -> Value:
        offset = _I64(offset_of(Slot, name) + index)
        place = self._builder.gep(self._slot, [offset], source_etype=_I8)
        return self._builder.sext(self._builder.load(place, typ=kind), _I64)

    def _place(self, port: int | str) -> Value:
        if isinstance(port, int):
            return self._row(self._field("registers", index=port))
        if port in _ROW_OF:
            return self._row(_I64(_ROW_OF[port]))
        stem, word = port.split(".")
        if stem in _FIRST_WORD_OF:
            return self._row(_I64(_FIRST_WORD_OF[stem] + int(word)))
        first = self._builder.mul(self._field("registers", index=int(stem[-1])), _I64(layout.WORDS))
        offset = layout.FIRST_WORD - layout.WORDS * layout.VECTOR_FILE + int(word)
        return self._row(self._builder.add(first, _I64(offset)))

    def _row(self, number: Value) -> Value:
        return self._builder.gep(self._rows, [number], source_etype=_ROW)

    def _load(self, place: Value) -> Value:
        return self._builder.load(place, typ=_ROW, align=64)
