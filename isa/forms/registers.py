"""The machine's locations, and the names of their parts.

A location is a whole register or a flag, known by its name: "rax", "zmm3", "cf". A `Register` is
a named run of bits in one: `eax`, `ah`, `xmm3`, or all of it.
"""

from dataclasses import dataclass

GENERAL = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)))
VECTOR = tuple(f"zmm{n}" for n in range(32))
VEX_VECTOR, EVEX_VECTOR = VECTOR[:16], VECTOR[16:]  # only AVX-512 has the second half
MASKS = tuple(f"k{n}" for n in range(8))
ALL_REGISTERS = (*GENERAL, *VECTOR, *MASKS)
FLAGS = ("cf", "pf", "af", "zf", "sf", "of")
FLAG_BITS = dict(zip(FLAGS, (0, 2, 4, 6, 7, 11), strict=True))  # positions in rflags

# Facts of the surroundings, which code reads and never writes.
FS_BASE = "fs_base"
HAS_BMI = "has_bmi"  # decides whether `rep bsf` is `tzcnt`

WIDTHS = {
    **dict.fromkeys(GENERAL, 64),
    **dict.fromkeys(VECTOR, 512),
    **dict.fromkeys(MASKS, 64),
    **dict.fromkeys(FLAGS, 1),
    FS_BASE: 64,
    HAS_BMI: 1,
}


@dataclass(frozen=True, slots=True)
class Register:
    name: str
    location: str
    width: int
    offset: int = 0

    @property
    def mask(self) -> int:
        """Its bits within its location."""
        return (1 << self.width) - 1 << self.offset

    @property
    def needs_rex(self) -> bool:
        """Whether naming it takes the prefix that puts `ah` to `dh` out of reach."""
        number = GENERAL.index(self.location) if self.location in GENERAL else 0
        return number >= (4 if self.width == 8 else 8)

    def __repr__(self) -> str:
        return self.name


def _parts(location: str) -> list[Register]:
    whole = Register(location, location, WIDTHS[location])
    if location in VECTOR:
        return [
            whole,
            *(Register(x + location[1:], location, n) for x, n in (("y", 256), ("x", 128))),
        ]
    if location not in GENERAL:
        return [whole]
    stem = location[1:]
    if stem.isdigit():
        names = [f"{location}d", f"{location}w", f"{location}b"]
    else:
        names = [f"e{stem}", stem, f"{stem.removesuffix('x')}l"]
    parts = [Register(name, location, 32 >> index) for index, name in enumerate(names)]
    high = [Register(f"{stem[0]}h", location, 8, 8)] if stem.endswith("x") else []
    return [whole, *parts, *high]


REGISTERS = {part.name: part for location in WIDTHS for part in _parts(location)}
_BY_BITS = {(part.location, part.width, part.offset): part for part in REGISTERS.values()}


def part_of(location: str, width: int, offset: int = 0) -> Register:
    """The register that names these bits: `part_of("rax", 32)` is `eax`."""
    return _BY_BITS[location, width, offset]
