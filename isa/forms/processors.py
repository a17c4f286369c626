"""The CPU names of gcc 12 and clang 19, with the extensions that both say each has."""

from typing import NamedTuple


class Processor(NamedTuple):
    extensions: str  # those that are modelled, without the ones that they imply
    core: str = "generic"  # the nearest timing model
    compiled_as: str | None = None  # an older name for as much, which gcc 11 and clang 12 know


_V2 = "sse4.2 popcnt sahf"
_V3 = f"{_V2} avx2 fma bmi bmi2 lzcnt movbe f16c"
_ADX = f"{_V3} adx pclmul"
_AVX512 = "avx512vl avx512bw avx512dq avx512cd"
_SKYLAKE_SERVER = f"{_ADX} aes {_AVX512}"
_CANNON_LAKE = f"{_SKYLAKE_SERVER} sha avx512vbmi avx512ifma"
_ICE_LAKE = (
    f"{_CANNON_LAKE} gfni vaes vpclmulqdq avx512vbmi2 avx512vpopcntdq avx512bitalg avx512vnni"
)
_ZEN3 = f"{_ADX} sha vaes vpclmulqdq"
_ALDER_LAKE = f"{_ZEN3} gfni avxvnni"

_FAMILIES = {
    "x86-64 k8 opteron athlon64 athlon-fx": Processor(""),
    "x86-64-v2": Processor(_V2),
    "x86-64-v3": Processor(_V3),
    "x86-64-v4": Processor(f"{_V3} {_AVX512}"),
    # Intel
    "nocona": Processor("sse3"),
    "core2": Processor("ssse3 sahf"),
    "penryn": Processor("sse4.1 sahf", compiled_as="core2"),
    "nehalem corei7": Processor(_V2),
    "westmere": Processor(f"{_V2} pclmul"),
    "sandybridge corei7-avx": Processor(f"{_V2} avx pclmul", "skylake"),
    "ivybridge core-avx-i": Processor(f"{_V2} f16c pclmul", "skylake"),
    "haswell core-avx2": Processor(f"{_V3} pclmul", "skylake"),
    "broadwell": Processor(_ADX, "skylake"),
    "skylake": Processor(f"{_ADX} aes", "skylake"),
    "skylake-avx512": Processor(_SKYLAKE_SERVER, "skylake"),
    "skx": Processor(_SKYLAKE_SERVER, "skylake", "skylake-avx512"),
    "cascadelake cooperlake": Processor(f"{_SKYLAKE_SERVER} avx512vnni", "skylake"),
    "cannonlake": Processor(_CANNON_LAKE, "icelake"),
    "icelake-client icelake-server rocketlake tigerlake": Processor(_ICE_LAKE, "icelake"),
    "alderlake": Processor(_ALDER_LAKE, "alderlake"),
    "sapphirerapids": Processor(f"{_ICE_LAKE} avxvnni", "alderlake"),
    "raptorlake meteorlake arrowlake arrowlake-s lunarlake pantherlake": Processor(
        _ALDER_LAKE, "alderlake", "alderlake"
    ),
    "emeraldrapids graniterapids graniterapids-d": Processor(
        f"{_ICE_LAKE} avxvnni", "alderlake", "sapphirerapids"
    ),
    "bonnell atom": Processor("ssse3 sahf movbe"),
    "silvermont slm": Processor(f"{_V2} movbe pclmul"),
    "goldmont goldmont-plus": Processor(f"{_V2} movbe pclmul aes sha"),
    "tremont": Processor(f"{_V2} movbe pclmul aes sha gfni"),
    "gracemont sierraforest grandridge clearwaterforest": Processor(
        _ALDER_LAKE, compiled_as="alderlake"
    ),
    "knl knm": Processor(f"{_ADX} aes avx512cd", compiled_as="broadwell"),
    # AMD
    "k8-sse3 opteron-sse3 athlon64-sse3": Processor("sse3"),
    "amdfam10 barcelona": Processor("sse3 popcnt sahf lzcnt"),
    "btver1": Processor("ssse3 popcnt sahf lzcnt"),
    "btver2": Processor(f"{_V2} f16c bmi lzcnt movbe aes pclmul"),
    "bdver1": Processor(f"{_V2} avx lzcnt aes pclmul"),
    "bdver2 bdver3": Processor(f"{_V2} fma f16c bmi lzcnt aes pclmul"),
    "bdver4": Processor(f"{_V3} aes pclmul"),
    "znver1 znver2": Processor(f"{_ADX} aes sha", "znver3"),
    "znver3": Processor(_ZEN3, "znver3"),
    "znver4": Processor(_ICE_LAKE, "znver4", "znver3"),
    "znver5": Processor(f"{_ICE_LAKE} avxvnni", "znver5", "znver3"),
    # VIA
    "eden-x2": Processor("sse3 sahf", compiled_as="x86-64"),
    "nano nano-1000 nano-2000": Processor("ssse3 sahf", compiled_as="x86-64"),
    "nano-3000 nano-x2 nano-x4 eden-x4": Processor("sse4.1 sahf", compiled_as="x86-64"),
}
PROCESSORS = {name: each for names, each in _FAMILIES.items() for name in names.split()}
