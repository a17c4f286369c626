"""The CPU names of gcc 12 and clang 19, with the extensions that both say each has."""

from typing import NamedTuple


class Processor(NamedTuple):
    extensions: str  # those that are modelled, without the ones that they imply
    core: str = "generic"  # the nearest timing model
    compiled_as: str | None = None  # an older name for as much, which gcc 11 and clang 12 know


_V2 = "sse4.2 popcnt sahf"
_V3 = f"{_V2} avx2 fma bmi bmi2 lzcnt movbe"
_ADX = f"{_V3} adx"

_FAMILIES = {
    "x86-64 k8 opteron athlon64 athlon-fx": Processor(""),
    "x86-64-v2": Processor(_V2),
    "x86-64-v3 x86-64-v4": Processor(_V3),
    # Intel
    "nocona": Processor("sse3"),
    "core2": Processor("ssse3 sahf"),
    "penryn": Processor("sse4.1 sahf", compiled_as="core2"),
    "nehalem corei7 westmere": Processor(_V2),
    "sandybridge corei7-avx ivybridge core-avx-i": Processor(f"{_V2} avx", "skylake"),
    "haswell core-avx2": Processor(_V3, "skylake"),
    "broadwell skylake skylake-avx512 cascadelake cooperlake": Processor(_ADX, "skylake"),
    "skx": Processor(_ADX, "skylake", "skylake-avx512"),
    "cannonlake icelake-client icelake-server rocketlake tigerlake": Processor(_ADX, "icelake"),
    "alderlake sapphirerapids": Processor(_ADX, "alderlake"),
    "raptorlake meteorlake arrowlake arrowlake-s lunarlake pantherlake": Processor(
        _ADX, "alderlake", "alderlake"
    ),
    "emeraldrapids graniterapids graniterapids-d": Processor(_ADX, "alderlake", "sapphirerapids"),
    "bonnell atom": Processor("ssse3 sahf movbe"),
    "silvermont slm goldmont goldmont-plus tremont": Processor(f"{_V2} movbe"),
    "gracemont sierraforest grandridge clearwaterforest": Processor(_ADX, compiled_as="alderlake"),
    "knl knm": Processor(_ADX, compiled_as="broadwell"),
    # AMD
    "k8-sse3 opteron-sse3 athlon64-sse3": Processor("sse3"),
    "amdfam10 barcelona": Processor("sse3 popcnt sahf lzcnt"),
    "btver1": Processor("ssse3 popcnt sahf lzcnt"),
    "btver2": Processor(f"{_V2} avx bmi lzcnt movbe"),
    "bdver1": Processor(f"{_V2} avx lzcnt"),
    "bdver2 bdver3": Processor(f"{_V2} fma bmi lzcnt"),
    "bdver4": Processor(_V3),
    "znver1 znver2 znver3": Processor(_ADX, "znver3"),
    "znver4": Processor(_ADX, "znver4", "znver3"),
    "znver5": Processor(_ADX, "znver5", "znver3"),
    # VIA
    "eden-x2": Processor("sse3 sahf", compiled_as="x86-64"),
    "nano nano-1000 nano-2000": Processor("ssse3 sahf", compiled_as="x86-64"),
    "nano-3000 nano-x2 nano-x4 eden-x4": Processor("sse4.1 sahf", compiled_as="x86-64"),
}
PROCESSORS = {name: each for names, each in _FAMILIES.items() for name in names.split()}
