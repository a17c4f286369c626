"""The pieces of machine code of which a timed loop is made."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice

from stoke.isa.code.encode import encode_each
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Label

LOOP_UOPS = 2  # that count an iteration and jump back
_INSTRUCTIONS_AN_ITERATION = 512  # dwarf the loop's own, yet fit a micro-op cache many times over
_INSTRUCTIONS_WITH_FORWARDING = 128  # a core tracks which store feeds which load for only a few

Fragment = Callable[[int], bytes]  # code, for the address at which it will stand


@dataclass(frozen=True)
class TimedLoop:
    """One iteration of `body` makes `calls` calls. `before` and `after` run once a sample."""

    body: Sequence[Fragment]
    calls: int
    before: Sequence[Fragment] = ()
    after: Sequence[Fragment] = ()
    counter: str | None = None  # a register that nothing else uses; else it counts in memory
    untimed: bytes = (
        b""  # runs before each sample, and may change only a caller's scratch registers
    )


def fragment(
    instructions: Iterable[Instruction], symbols: Mapping[str, int] | None = None
) -> Fragment:
    program = Program(tuple(instructions))

    def at(address: int) -> bytes:
        return b"".join(encode_each(program, address, symbols, is_trusted=False))

    if program.symbols:
        return at
    code = at(0)
    return lambda _: code


def inlined(program: Program, symbols: Mapping[str, int]) -> Fragment:
    """A `ret` at the end is dropped, and any other becomes a jump to there."""
    ends_in_ret = bool(program.instructions) and program.instructions[-1].mnemonic == "ret"
    kept = program.instructions[: len(program.instructions) - ends_in_ret]
    leave = build("jmp", Label(len(kept)))
    return fragment((leave if each.mnemonic == "ret" else each for each in kept), symbols)


def _may_forward(program: Program) -> bool:
    """Whether a load may find its bytes in an earlier store of the same call."""
    from_first_store = dropwhile(lambda each: not each.effect.store, program)
    return any(each.effect.load for each in islice(from_first_store, 1, None))


def calls_an_iteration(program: Program, added: int) -> int:
    """How often to unroll a call that adds so many instructions: a power of two."""
    room = _INSTRUCTIONS_WITH_FORWARDING if _may_forward(program) else _INSTRUCTIONS_AN_ITERATION
    return 1 << max(room // max(len(program.instructions) + added, 1), 1).bit_length() - 1
