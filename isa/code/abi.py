"""Calling conventions: where arguments and results are, and what a function must preserve."""

from dataclasses import dataclass

from stoke.isa.code.signature import (
    TYPE_WIDTHS,
    Signature,
    in_vector_register,
    pieces_of,
    size_in_memory,
)
from stoke.isa.forms.registers import REGISTERS, VECTOR, Register, part_of


@dataclass(frozen=True, slots=True)
class Argument:
    """An argument, or a piece of one: in a location, or this many bytes above rsp."""

    type: str
    width: int
    place: str | int


@dataclass(frozen=True)
class Abi:
    name: str
    integer_arguments: tuple[str, ...]
    callee_saved: tuple[Register, ...]
    red_zone: int

    def arguments(self, signature: Signature) -> list[Argument]:
        """The address of a result in memory comes first."""
        hidden = [Argument("ptr", 64, self.integer_arguments[0])] * self._hidden(signature)
        return hidden + [piece for each in self.parameters(signature) for piece in each]

    def parameters(self, signature: Signature) -> list[list[Argument]]:
        """The pieces of each declared argument. All of them go in registers, or none."""
        free = {False: list(self.integer_arguments[self._hidden(signature) :]), True: [*VECTOR[:8]]}
        stack, placed = 0, []
        for name in signature.arguments:
            pieces, in_memory = pieces_of(name), size_in_memory(name)
            files = [in_vector_register(each) for each in pieces]
            fits = all(files.count(file) <= len(free[file]) for file in files)
            if fits and not in_memory and "f80" not in pieces:
                placed.append([_piece(p, free[in_vector_register(p)].pop(0)) for p in pieces])
                continue
            sizes = [in_memory[0]] if in_memory else [TYPE_WIDTHS[each] // 8 for each in pieces]
            alignment = in_memory[1] if in_memory else max(TYPE_WIDTHS.get(name, 0) // 8, *sizes)
            stack += -stack % max(8, alignment)
            placed.append([])
            for piece, size in zip(pieces, sizes, strict=True):
                placed[-1].append(_piece(piece, 8 + stack))
                stack += size + -size % 8
        return placed

    def results(self, signature: Signature) -> tuple[Register, ...]:
        """One in memory leaves its address in rax. An f80 is in st0, which no rewrite touches."""
        if size_in_memory(signature.result):
            return (REGISTERS["rax"],)
        integers, vectors = iter(("rax", "rdx")), iter(VECTOR)
        return tuple(
            _low_part(next(vectors if in_vector_register(each) else integers), TYPE_WIDTHS[each])
            for each in pieces_of(signature.result)
            if each != "f80"
        )

    def _hidden(self, signature: Signature) -> int:
        return int(size_in_memory(signature.result) is not None)


class _Windows(Abi):
    """Each argument has one slot, whatever its type; what does not fit is passed by address."""

    def parameters(self, signature: Signature) -> list[list[Argument]]:
        placed = []
        for slot, declared in enumerate(signature.arguments, self._hidden(signature)):
            pieces = pieces_of(declared)
            fits = len(pieces) == 1 and TYPE_WIDTHS.get(pieces[0], 128) <= 64
            name = pieces[0] if fits else "ptr"
            registers = VECTOR if in_vector_register(name) else self.integer_arguments
            # The first four have slots on the stack too, which the caller leaves empty.
            place = registers[slot] if slot < len(self.integer_arguments) else 8 + 8 * slot
            placed.append([_piece(name, place)])
        return placed

    def results(self, signature: Signature) -> tuple[Register, ...]:
        if signature.result in ("u128", "i128"):
            return (REGISTERS["xmm0"],)
        if signature.result in ("v256", "v512"):  # gcc returns it in memory, at rax
            return (*super().results(signature), REGISTERS["rax"])
        return super().results(signature)


def _piece(name: str, place: str | int) -> Argument:
    """A struct on the stack is known by its first word."""
    return Argument(name, TYPE_WIDTHS.get(name, 64), place)


def _low_part(location: str, width: int) -> Register:
    if location in VECTOR and width < 128:
        return Register(part_of(location, 128).name, location, width)
    return part_of(location, width)


SYSV = Abi(
    "sysv",
    integer_arguments=("rdi", "rsi", "rdx", "rcx", "r8", "r9"),
    callee_saved=tuple(REGISTERS[name] for name in ("rbx", "rbp", "r12", "r13", "r14", "r15")),
    red_zone=128,
)
WIN64 = _Windows(
    "win64",
    integer_arguments=("rcx", "rdx", "r8", "r9"),
    callee_saved=(
        *SYSV.callee_saved,
        *(REGISTERS[name] for name in ("rsi", "rdi", *(f"xmm{n}" for n in range(6, 16)))),
    ),
    red_zone=0,
)
ABIS = {abi.name: abi for abi in (SYSV, WIN64)}
