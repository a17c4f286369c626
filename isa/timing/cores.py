"""What the table generator must know of each core: its ports, and where llvm-mca is wrong."""

from dataclasses import dataclass, field, replace

from stoke.isa.cost.table import SCALED_LEA, SCALED_THREE_TERM_LEA, THREE_TERM_LEA, ZEROING_IDIOM


@dataclass(frozen=True)
class Correction:
    """Replaces figures in the rows whose whole name matches `rows`.

    `ports` gives the busy cycles of each set of ports, named by a group. It replaces those
    that compute, and leaves those that load and store.
    """

    rows: str
    latency: float | None = None
    uops: float | None = None
    ports: dict[str, float] | None = None
    divider: float | None = None  # the cycles for which it keeps the divider of floats busy


@dataclass(frozen=True)
class Core:
    """Ports go by the ends of llvm-mca's names for them."""

    llvm_name: str
    groups: dict[str, tuple[str, ...]]  # those of `GROUPS` that compute
    other_port_sets: tuple[tuple[str, ...], ...]  # to which a micro-op may also be confined
    loads: int  # a cycle
    stores: int
    splits_memory_uops: bool  # llvm-mca counts two where the core issues a fused pair
    corrections: tuple[Correction, ...]
    stores_take_load_ports: bool = False  # for their addresses
    # For a core that llvm-mca takes for its predecessor.
    widths: dict[str, int] = field(default_factory=dict)  # the ports that a group really has
    least_vector_latency: int = 1
    has_512_bit_units: bool = False
    llvm_server: str | None = None  # the same core with AVX-512


_WIDE_MULTIPLY = "i?mul [rm](32|64)|mulx .*"

_EVERYWHERE = (
    Correction(f"{ZEROING_IDIOM}.*", latency=0, uops=1, ports={}),
    Correction("nop|endbr64", latency=0, uops=1, ports={}),
    Correction("(push|pop) (r64|i32)|mov (r(32|64), m..|m.*)", latency=0, uops=1, ports={}),
    Correction("mov r(32|64), r..", latency=0, uops=1, ports={}),
    Correction("lea r(32|64), address", latency=1, uops=1, ports={"alu": 1}),
    Correction("v?(mov(dq[au]\\d*|[au]p[sd])|lddqu) .*", latency=0, uops=1, ports={}),
    Correction("v?mov([dq]|s[sd]) (v128, m..|m.*)|v?movlp. m.*", latency=0, uops=1, ports={}),
)

# These corrections were measured on Zen 3.
_ZEN = Core(
    llvm_name="znver3",
    groups={
        "alu": ("ALU0", "ALU1", "ALU2", "ALU3"),
        "shift": ("ALU1", "ALU2"),
        "condition": ("ALU0", "ALU3"),
        "multiply": ("ALU1",),
        "vector": ("FP0", "FP1", "FP2", "FP3"),
        "shuffle": ("FP1", "FP2"),
    },
    other_port_sets=(("FP0", "FP1"), ("FP2", "FP3"), ("FP0", "FP3")),
    loads=3,
    stores=2,
    splits_memory_uops=False,
    stores_take_load_ports=True,
    corrections=(
        *_EVERYWHERE,
        Correction(SCALED_LEA, latency=1, uops=1, ports={"alu": 1}),
        Correction(
            f"{THREE_TERM_LEA}|{SCALED_THREE_TERM_LEA}", latency=2, uops=2, ports={"alu": 2}
        ),
        Correction("lea r16, address", ports={"alu": 2}),
        Correction(
            "mov r.*, i.*|(mov|mov[sz]x|lzcnt|popcnt) (r16|[rh]8), .*|sahf", ports={"alu": 1}
        ),
        Correction("(tzcnt|rep bsf) r16, .*", ports={"shift": 1}),
        Correction("imul r16, .*, i16", ports={"multiply": 1}),
        Correction("cdq|cqo", ports={"shift": 1}),
        Correction("xadd .*", latency=1, ports={"alu": 1}),
        Correction("(adc|sbb|adcx|adox) r.*", ports={"alu": 1}),
        Correction("set.* [rh]8", ports={"condition": 1}),
        # The upper half takes the place of other results.
        Correction(_WIDE_MULTIPLY, latency=3, ports={"multiply": 1, "alu": 2}),
        Correction("v?pinsr. .*m(8|16|32|64).*", latency=1, ports={"shuffle": 1}),
        Correction("v?pmov[sz]x.. v128, v128", latency=1, ports={"shuffle": 1}),
        # llvm-mca leaves out the crossing between register files. These are Intel's figures.
        Correction(
            "v?(mov[dq]|pmovmskb|movmskp.) (r.*|v128, r..)", latency=3, ports={"shuffle": 2}
        ),
        Correction("v?(pextr.|extractps|pinsr.) .*r(32|64).*", latency=4, ports={"shuffle": 2}),
        Correction("v?(ptest|testp.) .*", latency=4),
        Correction("v?cvtt?s.2si .*", latency=7, ports={"shuffle": 2}),
    ),
)

_ZEN3 = replace(_ZEN, corrections=(*_ZEN.corrections, Correction("vperm(d|ps) .*", latency=8)))

# LLVM 19 has Zen 3's figures for these: see its pull request 161405.
_BIT_SCANS = (
    Correction("bs[fr] .*", latency=1, uops=1, ports={"multiply": 1}),
    Correction("(tzcnt|rep bsf) .*", latency=1, uops=1, ports={"shift": 1}),
)
_ZEN4 = replace(_ZEN, llvm_name="znver4", corrections=(*_ZEN.corrections, *_BIT_SCANS))

# From the model proposed in LLVM's pull request 172370, after AMD's guide and Agner Fog's tables.
_ZEN5 = replace(
    _ZEN4,
    loads=4,
    widths={"alu": 6, "shift": 3, "condition": 6, "multiply": 3},
    least_vector_latency=2,
    has_512_bit_units=True,
    corrections=(
        *_ZEN4.corrections,
        Correction(_WIDE_MULTIPLY, ports={"multiply": 1, "alu": 1}),
        Correction("v?(add|sub)[ps][sd] .*", latency=2),
    ),
)

_INTEL = (
    *_EVERYWHERE,
    Correction(_WIDE_MULTIPLY, latency=3, ports={"multiply": 1, "alu": 1}),
    Correction("mulx r64.*", uops=2),
    Correction("cmov(a|be) .*", uops=2, ports={"condition": 2}),
    Correction("set(?!a |be ).* [rh]8", latency=1, uops=1, ports={"condition": 1}),
    # These were measured on Ice Lake.
    Correction("v?(div|sqrt).s v128.*", divider=3),
    Correction("v?div.d v128.*", divider=4),
    Correction("v?sqrt.d v128.*", divider=4.5),
    Correction("vdivps v256.*", divider=5),
    Correction("vsqrtps v256.*", divider=6),
    Correction("vdivpd v256.*", divider=8),
    Correction("vsqrtpd v256.*", divider=9),
)

_SKYLAKE = Core(
    llvm_name="skylake",
    llvm_server="skylake-avx512",
    groups={
        "alu": ("0", "1", "5", "6"),
        "shift": ("0", "6"),
        "condition": ("0", "6"),
        "multiply": ("1",),
        "vector": ("0", "1", "5"),
        "shuffle": ("5",),
    },
    other_port_sets=(("0", "1"), ("1", "5"), ("0", "5")),
    loads=2,
    stores=1,
    splits_memory_uops=True,
    corrections=(
        *_INTEL,
        Correction(SCALED_LEA, latency=1, uops=1, ports={"alu": 1}),
        Correction(f"{THREE_TERM_LEA}|{SCALED_THREE_TERM_LEA}", latency=3, ports={"multiply": 1}),
    ),
)

_ICE_LAKE = replace(
    _SKYLAKE,
    llvm_name="icelake-server",
    llvm_server=None,
    groups=_SKYLAKE.groups | {"shuffle": ("1", "5")},
    stores=2,
    corrections=(
        *_INTEL,
        # llvm-mca has the divider of older cores. These are its figures for the next.
        Correction("i?div [rm]32", latency=15, uops=4, ports={"multiply": 3, "alu": 1}),
        Correction("i?div [rm]64", latency=18, uops=3, ports={"multiply": 3}),
        Correction("lea with .*", latency=1, uops=1, ports={"alu": 1}),
        # Microcode has turned off the elimination of these copies: see uiCA's issue 19.
        Correction("mov r(32|64), r..", latency=1, ports={"alu": 1}),
    ),
)

_GOLDEN_COVE = Core(
    llvm_name="alderlake",
    llvm_server="sapphirerapids",
    groups={
        "alu": ("00", "01", "05", "06", "10"),
        "shift": ("00", "06"),
        "condition": ("00", "06"),
        "multiply": ("01",),
        "vector": ("00", "01", "05"),
        "shuffle": ("01", "05"),
    },
    other_port_sets=(("01", "05", "10"), ("00", "01")),
    loads=3,
    stores=2,
    splits_memory_uops=True,
    corrections=(
        *_INTEL,
        Correction(THREE_TERM_LEA, latency=1, uops=1, ports={"alu": 1}),
        Correction(f"{SCALED_LEA}|{SCALED_THREE_TERM_LEA}", latency=2, uops=1, ports={"alu": 1}),
        Correction("(add|sub) r64, i32|(inc|dec) r64", latency=1, uops=1, ports={"alu": 1}),
        Correction("(and|or|xor|test) r.*, [ri].*|(andn|bls.*|shlx|shrx|sarx) .*", latency=1),
        Correction("bextr .*", latency=2),
    ),
)

CORES = {
    "skylake": _SKYLAKE,
    "icelake": _ICE_LAKE,
    "alderlake": _GOLDEN_COVE,
    "znver3": _ZEN3,
    "znver4": _ZEN4,
    "znver5": _ZEN5,
}
