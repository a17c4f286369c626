"""Instruction-set extensions, and which of them `--march` names."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from functools import cache

from stoke.isa.errors import InputError
from stoke.isa.forms.processors import PROCESSORS, Processor
from stoke.isa.forms.registers import VECTOR, VEX_VECTOR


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
    F16C = "f16c"
    AES = "aes"
    PCLMUL = "pclmul"
    SHA = "sha"
    GFNI = "gfni"
    VAES = "vaes"
    VPCLMULQDQ = "vpclmulqdq"
    AVXVNNI = "avxvnni"
    AVX512F = "avx512f"
    AVX512VL = "avx512vl"
    AVX512BW = "avx512bw"
    AVX512DQ = "avx512dq"
    AVX512CD = "avx512cd"
    AVX512VBMI = "avx512vbmi"
    AVX512VBMI2 = "avx512vbmi2"
    AVX512VPOPCNTDQ = "avx512vpopcntdq"
    AVX512BITALG = "avx512bitalg"
    AVX512IFMA = "avx512ifma"
    AVX512VNNI = "avx512vnni"


Features = frozenset[Feature]

_BUILDS_ON = {
    "ssse3": "sse3",
    "sse4.1": "ssse3",
    "sse4.2": "sse4.1",
    "avx": "sse4.2",
    **dict.fromkeys(("avx2", "fma", "f16c"), "avx"),
    "avxvnni": "avx2",
    "vaes": "avx2 aes",
    "vpclmulqdq": "avx pclmul",
    "avx512f": "avx2 fma f16c",
    **{f"avx512{x}": "avx512f" for x in ("vl", "bw", "dq", "cd", "vpopcntdq", "ifma", "vnni")},
    **{f"avx512{x}": "avx512bw" for x in ("vbmi", "vbmi2", "bitalg")},
}


def with_implied(*features: Feature) -> Features:
    """These, and all that a CPU with them is sure to have."""
    older = [Feature(name) for each in features for name in _BUILDS_ON.get(each, "").split()]
    return frozenset(features) | (with_implied(*older) if older else {Feature.BASELINE})


def vector_registers(features: Features) -> tuple[str, ...]:
    """Those that code of any vector length may use."""
    return VECTOR if Feature.AVX512VL in features else VEX_VECTOR


def _features_in(processor: Processor) -> Features:
    return with_implied(*map(Feature, processor.extensions.split()))


LEVELS = {name: _features_in(PROCESSORS[name]) for name in PROCESSORS if "x86-64" in name}

_SYNONYMS = {"bmi1": "bmi", "abm": "lzcnt", "sse4_1": "sse4.1", "sse4_2": "sse4.2"}
# Extensions that are not modelled. A compiler uses these only where the source asks for them...
_INTRINSIC_ONLY = ("cx16", "rdrnd", "rdseed", "avx512bf16", "avx512vp2intersect")
# ...and these of its own accord, so it is told not to.
_WITHHELD = ("avx512fp16", "sse4a", "fma4", "xop", "tbm")


@cache
def host_features() -> Features:
    """What this CPU runs: nothing, if it is not an x86-64."""
    from llvmlite import binding  # slow to load, and most runs name a level

    if not binding.get_process_triple().startswith("x86_64"):
        return frozenset()
    present = binding.get_host_cpu_features()
    return frozenset(feature for feature in Feature if present.get(feature.value))


@dataclass(frozen=True)
class March:
    """What `--march NAME[+FEATURE][-FEATURE]` asks for."""

    features: Features
    core: str  # the nearest timing model
    compiler_flags: tuple[str, ...]


@cache
def parse_march(text: str) -> March:
    name = _leading_name(text)
    if name != "native":
        processor = PROCESSORS[name]
        features = _features_in(processor)
    elif not (features := host_features()):
        raise InputError("--march native needs an x86-64 host: name a level such as x86-64-v3")
    else:
        processor = Processor("")
    flags = [f"-march={processor.compiled_as or name}"]
    for sign, spelling in re.findall(r"([+-])([^+-]*)", text.removeprefix(name)):
        extension = _SYNONYMS.get(spelling, spelling)
        if extension in _INTRINSIC_ONLY:
            flags.append(_switch(extension, is_on=sign == "+"))
        else:
            features = _changed(features, extension, is_on=sign == "+")
    if text != name or processor.compiled_as:
        optional = (each for each in Feature if each is not Feature.BASELINE)
        flags += [_switch(each, is_on=each in features) for each in optional]
    if name not in LEVELS:
        flags += [_switch(each, is_on=False) for each in _WITHHELD]
    return March(features, processor.core, tuple(flags))


def features_of(march: str) -> Features:
    return parse_march(march).features


def _leading_name(text: str) -> str:
    """Names have hyphens too, so the longest that fits is meant."""
    known = [*PROCESSORS, "native"]
    fitting = [name for name in known if re.match(rf"{name}($|\+|-(?!v\d))", text)]
    if not fitting:
        similar = get_close_matches(text, known) or [*LEVELS, "broadwell", "znver4", "native"]
        raise InputError(
            f"unknown --march {text!r}: name a level or a CPU, such as {', '.join(similar)}"
        )
    return max(fitting, key=len)


def _changed(features: Features, extension: str, *, is_on: bool) -> Features:
    """Adds an extension with those that it builds on, or removes it with those that build on it."""
    if extension in _WITHHELD:
        return features
    if extension not in list(Feature):
        choices = ", ".join(Feature)
        raise InputError(f"unknown feature {extension!r} in --march: choose from {choices}")
    feature = Feature(extension)
    if is_on:
        return features | with_implied(feature)
    if feature is Feature.BASELINE:
        raise InputError(f"--march cannot leave out {feature}, which is part of x86-64")
    return frozenset(each for each in features if feature not in with_implied(each))


def _switch(extension: str, *, is_on: bool) -> str:
    return f"-m{extension}" if is_on else f"-mno-{extension}"
