import subprocess

import pytest

from stoke import InputError, Options
from stoke.isa.forms.features import LEVELS, Feature, features_of, host_features, parse_march
from stoke.isa.forms.processors import PROCESSORS
from support.reading import CLANG

V3, V4 = LEVELS["x86-64-v3"], LEVELS["x86-64-v4"]


@pytest.mark.parametrize(
    ("march", "features"),
    [
        ("haswell-pclmul", V3),
        ("x86-64-v4", V3 | {f"avx512{each}" for each in ("f", "vl", "bw", "dq", "cd")}),
        ("x86-64-v4-avx512f", V3),
        ("x86-64-v3+avx512vbmi", V3 | {"avx512f", "avx512bw", "avx512vbmi"}),
        ("broadwell", V3 | {Feature.ADX, Feature.PCLMUL}),
        ("x86-64-v3+adx", V3 | {Feature.ADX}),
        ("skylake-avx512-aes-pclmul-adx", V4),
        ("x86-64-v3-avx", V3 - {Feature.AVX, Feature.AVX2, Feature.FMA, Feature.F16C}),
        ("x86-64-v3-bmi2+bmi2+aes", V3 | {Feature.AES}),
        ("x86-64+bmi1+ssse3", {Feature.BASELINE, Feature.BMI1, Feature.SSE3, Feature.SSSE3}),
    ],
)
def test_names_and_changes(march, features):
    assert features_of(march) == features


@pytest.mark.parametrize(
    ("march", "message"),
    [
        ("brodwell", "such as broadwell"),
        ("x86-64-v5", "unknown --march"),
        ("", "unknown --march"),
        ("znver3+", "unknown feature"),
        ("znver3+neon", "unknown feature 'neon'"),
        ("x86-64-sse2", "part of x86-64"),
    ],
)
def test_what_is_unknown_is_refused(march, message):
    with pytest.raises(InputError, match=message):
        Options(march=march)


def test_a_named_cpu_picks_its_timing_model():
    assert Options(march="znver4-avx2").cpu == "znver4"
    assert Options(march="raptorlake").cpu == "alderlake"
    assert Options(march="znver4", cpu="generic").cpu == "generic"
    assert Options(march="x86-64-v3").cpu == Options().cpu == "generic"


@pytest.mark.parametrize("compiler", ["gcc", CLANG])
def test_the_compiler_is_given_exactly_the_features(compiler):
    macros = {each: f"__{each.upper().replace('.', '_')}__" for each in Feature}
    macros[Feature.SAHF] = "__LAHF_SAHF__"
    one_of_each_row = {row: name for name, row in PROCESSORS.items()}.values()
    changed = ["x86-64-v3+adx", "x86-64-v4", "znver4-avx", "x86-64+sse4.2", "broadwell-bmi2"]
    for march in [*one_of_each_row, *changed, *(["native"] if host_features() else [])]:
        command = [compiler, *parse_march(march).compiler_flags, "-dM", "-E", "-xc", "/dev/null"]
        defined = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
        assert {each for each in Feature if macros[each] in defined} == features_of(march), march
        assert "__AVX512FP16__" not in defined
