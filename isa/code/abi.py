"""Calling conventions: where arguments and results are, and what a function must preserve."""

from dataclasses import dataclass

from stoke.isa.code.signature import TYPE_WIDTHS, Signature, in_vector_register
from stoke.isa.forms.registers import REGISTERS, VECTOR, Register, part_of


@dataclass(frozen=True, slots=True)
class Argument:
    """An argument, or half of a 128-bit one: in a location, or this many bytes above rsp."""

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
        integers, vectors = list(self.integer_arguments), list(VECTOR[:8])
        stack = 0
        placed = []
        for name in signature.arguments:
            width = TYPE_WIDTHS[name]
            free = vectors if in_vector_register(name) else integers
            pieces = [64, 64] if free is integers and width == 128 else [width]
            if len(free) >= len(pieces):
                placed += [Argument(name, piece, free.pop(0)) for piece in pieces]
                continue
            stack += -stack % max(8, width // 8)
            for piece in pieces:
                placed.append(Argument(name, piece, 8 + stack))
                stack += max(8, piece // 8)
        return placed

    def results(self, signature: Signature) -> tuple[Register, ...]:
        if signature.result == "void":
            return ()
        width = TYPE_WIDTHS[signature.result]
        if in_vector_register(signature.result):
            return (Register("ymm0" if width == 256 else "xmm0", "ymm0", width),)
        return (REGISTERS["rax"], REGISTERS["rdx"]) if width == 128 else (part_of("rax", width),)


class _Windows(Abi):
    """Each argument has one slot, whatever its type; what does not fit is passed by address."""

    def arguments(self, signature: Signature) -> list[Argument]:
        placed = []
        for slot, declared in enumerate(signature.arguments):
            name = declared if TYPE_WIDTHS[declared] <= 64 else "ptr"
            registers = VECTOR if in_vector_register(name) else self.integer_arguments
            # The first four have slots on the stack too, which the caller leaves empty.
            place = registers[slot] if slot < len(self.integer_arguments) else 8 + 8 * slot
            placed.append(Argument(name, TYPE_WIDTHS[name], place))
        return placed

    def results(self, signature: Signature) -> tuple[Register, ...]:
        if signature.result in ("u128", "i128"):
            return (REGISTERS["xmm0"],)
        if signature.result == "v256":  # gcc returns it in memory, at rax; the others in ymm0
            return (REGISTERS["ymm0"], REGISTERS["rax"])
        return super().results(signature)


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
