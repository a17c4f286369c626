"""Samples find their functions, in each form that perf prints them."""

import subprocess

import pytest

from stoke.isa.code.decode import sweep
from stoke.isa.errors import InputError
from stoke.read.profile import chosen_functions, read_profile
from stoke.read.source import ReadOptions, read_source
from support.reading import needs, on_x86_linux, run
from support.regions import PROGRAMS

pytestmark = [on_x86_linux, needs("gcc")]

BASE = 0x7F12_3456_7000
COUNTS = {"small": 30, "counts": 8, "keeps": 1}  # for each of its first instructions
FORMS = {
    "plain": "   my prog 2 4242 [001] 30.712: 250000 cpu-clock:u: {ip:x} {symbol} ({path})\n",
    "call graph": "prog 4242/4243 30.712: 1 cycles:\n\t{offset:x} f+0x1 (inlined)\n"
    "\t{offset:x} {symbol} ({path})\n\t1234 caller+0x4 ({path})\n\n",
    "no symbols": "  {ip:x} ({path})\r\n",
}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    for name, flags in {"whole.so": [], "libbusy.so.1": ["-s"]}.items():
        run("gcc", "-O2", "-shared", "-fPIC", *flags, PROGRAMS / "busy.c", "-o", folder / name)
    return [read_source(folder / name, ReadOptions()) for name in ("whole.so", "libbusy.so.1")]


def script(whole, form, path="/lib/my libs/libbusy.so.1.0.4"):
    for name, count in COUNTS.items():
        function = whole.function(name)
        for address, *_ in list(sweep(function.code, function.address))[:12]:
            symbol = "[unknown]" if name == "small" else f"{name}+{address - function.address:#x}"
            yield form.format(ip=BASE + address, offset=address, symbol=symbol, path=path) * count


@pytest.mark.parametrize("form", FORMS)
def test_a_stripped_library(form, libraries, tmp_path):
    whole, stripped = libraries
    other = script(whole, FORMS[form], "/lib/libother.so")
    (tmp_path / "p.txt").write_text("".join(["\ufeff", *script(whole, FORMS[form]), *other]))
    profile = read_profile(tmp_path / "p.txt")
    chosen = chosen_functions(stripped, [], profile)
    assert list(chosen) == [f"sub_{whole.function('small').address:x}", "counts"]
    assert (chosen["counts"][0], chosen["counts"].total()) == (8, 96)
    assert list(chosen_functions(stripped, ["ke*"], profile)) == ["keeps"]
    assert not chosen_functions(whole, [], profile)


def test_a_source_gets_the_samples_of_its_names(libraries, tmp_path):
    (tmp_path / "p.txt").write_text("".join(script(libraries[0], FORMS["plain"])))
    source = read_source(PROGRAMS / "busy.c", ReadOptions())
    assert list(read_profile(tmp_path / "p.txt").samples_in(source)) == ["counts", "keeps"]


def test_what_is_no_profile_is_refused(tmp_path):
    (tmp_path / "p.txt").write_text("# Overhead  Command\n  99.00%  prog  [.] main\n")
    with pytest.raises(InputError, match=r"neither perf\.data"):
        read_profile(tmp_path / "p.txt")


@needs("perf")
def test_perf_data(tmp_path):
    text = """static __attribute__((noinline)) void spin(void) {
        for (volatile int i = 0; i < 100000000; i++); }
        int main(void) { spin(); }"""
    run("gcc", "-O1", "-xc", "-", "-o", tmp_path / "spins", input=text)
    record = ["perf", "record", "-N", "-o", "perf.data", "-e", "cpu-clock:u", "./spins"]
    if subprocess.run(record, cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("perf may not record here")
    source = read_source(tmp_path / "spins", ReadOptions())
    assert list(chosen_functions(source, [], read_profile(tmp_path / "perf.data"))) == ["spin"]
