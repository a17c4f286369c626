"""Instruction-set extensions, and the levels that `--march` names."""

from enum import StrEnum
from functools import cache

from stoke.isa.errors import InputError


class Feature(StrEnum):
    """The values are LLVM's and gcc's names."""

    BASELINE = "sse2"
    POPCNT = "popcnt"
    SAHF = "sahf"
    BMI1 = "bmi"
    BMI2 = "bmi2"
    LZCNT = "lzcnt"
    MOVBE = "movbe"
    ADX = "adx"
    SSE3 = "sse3"
    SSSE3 = "ssse3"
    SSE41 = "sse4.1"
    SSE42 = "sse4.2"
    AVX = "avx"
    AVX2 = "avx2"
    FMA = "fma"


Features = frozenset[Feature]

_BUILDS_ON = {
    Feature.SSSE3: Feature.SSE3,
    Feature.SSE41: Feature.SSSE3,
    Feature.SSE42: Feature.SSE41,
    Feature.AVX: Feature.SSE42,
    Feature.AVX2: Feature.AVX,
    Feature.FMA: Feature.AVX,
}


def with_implied(*features: Feature) -> Features:
    """These, and all that a CPU with them is sure to have."""
    older = [_BUILDS_ON[each] for each in features if each in _BUILDS_ON]
    return frozenset(features) | (with_implied(*older) if older else {Feature.BASELINE})


_V1 = with_implied()
_V2 = with_implied(Feature.POPCNT, Feature.SAHF, Feature.SSE42)
_V3 = _V2 | with_implied(
    Feature.BMI1, Feature.BMI2, Feature.LZCNT, Feature.MOVBE, Feature.AVX2, Feature.FMA
)
LEVELS = {"x86-64": _V1, "x86-64-v2": _V2, "x86-64-v3": _V3}
MARCHES = (*LEVELS, "native")


@cache
def host_features() -> Features:
    """What this CPU runs: nothing, if it is not an x86-64."""
    from llvmlite import binding  # slow to load, and most runs name a level

    if not binding.get_process_triple().startswith("x86_64"):
        return frozenset()
    present = binding.get_host_cpu_features()
    return frozenset(feature for feature in Feature if present.get(feature.value))


def features_of(march: str) -> Features:
    if march in LEVELS:
        return LEVELS[march]
    if march != "native":
        raise InputError(f"unknown --march {march!r}: choose from {', '.join(MARCHES)}")
    if not host_features():
        raise InputError("--march native needs an x86-64 host: name a level such as x86-64-v3")
    return host_features()
