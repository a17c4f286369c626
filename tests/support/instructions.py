"""Instructions for tests: random ones of a given form, and short programs from Intel text."""

from dataclasses import replace

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.bitvector.operators import signed
from stoke.isa.code.decode import decode
from stoke.isa.code.encode import assemble_text
from stoke.isa.code.instruction import build
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Category, Immediate, Label, Memory, Symbol
from stoke.isa.forms.registers import GENERAL, VECTOR, part_of
from stoke.isa.machine.values import Values


def assembled(text):
    """Statements are separated by semicolons."""
    return decode(assemble_text(text))


def random_instruction(form, rng, label=0, *, is_evex=False):
    """Often with one register in several roles, and with immediates at edges.

    `is_evex` asks a VEX form for its other encoding.
    """
    highs = (0, 16) if is_evex or form.is_evex else (0,)
    for _ in range(1000):
        favourites = rng.sample(GENERAL, rng.choice((1, 2, 16, 16)))
        operands = [_operand(kind, rng, favourites, highs, label) for kind in form.kinds]
        try:
            instruction = build(form.mnemonic, *operands)
        except UnsupportedError:
            continue
        if (
            instruction.form is form
            and instruction.is_evex >= is_evex
            and not _always_faults(instruction)
        ):
            return instruction
    raise AssertionError(f"no instruction has the form {form}")


def _always_faults(instruction):
    """A vector may need an alignment that a displacement makes impossible, or hard to find."""
    if not (instruction.form.is_vector and instruction.form.effect.faults is not FALSE):
        return False
    memory = instruction.memory
    is_free = memory.base and memory.base.location != "rsp" and memory.base != memory.index
    return not is_free and memory.displacement % 64 != 0


def _operand(kind, rng, favourites, highs, label):
    if kind.only:
        return kind.only
    match kind.category:
        case Category.LABEL:
            return Label(label)
        case Category.IMMEDIATE:
            return Immediate(_immediate(kind.encoded_width, rng))
        case Category.MEMORY | Category.ADDRESS:
            return replace(_memory(kind.width, rng, favourites), copies=kind.copies)
    numbers = [GENERAL.index(location) for location in favourites]
    favourites = favourites + [VECTOR[n + high] for n in numbers for high in highs]
    preferred = [register for register in kind.registers if register.location in favourites]
    return rng.choice(preferred or kind.registers)


def _immediate(width, rng):
    count = rng.choice((0, 8, 16, 32, 64)) + rng.choice((-1, 0, 1))
    return signed(rng.choice((count, Values(rng).telling(width), rng.getrandbits(width))), width)


def _memory(width, rng, favourites):
    address_width = rng.choice((64, 64, 64, 32))
    base, index = (part_of(rng.choice(favourites), address_width) for _ in range(2))
    scale = rng.choice((1, 2, 4, 8))
    displacement = rng.choice((0, rng.randint(-128, 127), _immediate(32, rng)))
    if width > 64 and rng.random() < 0.3:  # EVEX scales a short one
        displacement = rng.randint(-130, 130) * width // 8
    modes = [
        {"base": base, "displacement": displacement},
        {"base": base, "displacement": displacement, "thread_local": bool(width)},
        {"base": base, "index": index, "scale": scale, "displacement": displacement},
        {"base": base, "index": index, "scale": scale},
        {"index": index, "scale": scale, "displacement": displacement},
        {"displacement": rng.randrange(3 << 29, 1 << 31)},  # above any process's heap
        {"displacement": rng.randint(-64, 64), "thread_local": bool(width)},
        {"symbol": Symbol("somewhere"), "displacement": rng.randint(-4096, 4096)},
    ]
    return Memory(width, **rng.choice(modes))
