"""What `-f` finds."""

import pytest

from stoke.isa.errors import InputError
from stoke.read.elf.names import matching
from stoke.read.source import ReadOptions, read_source
from support.reading import needs, on_x86_linux, run

pytestmark = on_x86_linux

SYMBOLS = {
    "_Z3addIiET_S0_S0_": ["add<int>", "int add<int>(int, int)", "add<int>(int,int)"],
    "_Z3addIjET_S0_S0_": ["add<unsigned>", "add<unsigned int>", "add(unsigned, unsigned)"],
    "_Z1gILj3ELb1EEjj": ["g", "g<3, true>", "unsigned int g<3u, true>(unsigned int)"],
    "_ZN1VplERKS_": ["operator+", "V::operator+", "V::operator +(const V &)"],
    "_ZN1VpLERKS_": ["operator+=", "V::operator+=(V const&)"],
    "_ZN1VlsEi": ["operator<<", "V::operator<<(int)"],
    "_Zlt1VS_": ["operator<", "bool operator<(V, V)"],
    "_ZgtIiEbT_1V": ["operator>", "operator> <int>"],
    "_ZN1VclEi": ["V::operator()(int)"],
    "_ZNK1VclEi": ["V::operator()(int) const"],
    "_ZN1VixEm": ["operator[]"],
    "_ZNK1VcviEv": ["V::operator int", "operator int() const"],
    "_ZN1VC1Ei": ["V::V", "V::V(int)"],
    "_ZN1VC2Ei": [],
    "_ZN1VD1Ev": ["~V", "V::~V()"],
    "_ZNK2ns3BoxIS0_IiEE3getEv": ["ns::Box<ns::Box<int> >::get", "Box<ns::Box<int>>::get()"],
    "_ZNK2ns3BoxIlE3getEv": ["Box<long>::get"],
    "_ZN2ns3BoxIlE3mapIfEET_v": ["map", "Box<long>::map", "Box::map", "Box<long>::map<float>"],
    "_ZN12_GLOBAL__N_14hideEi": ["hide", "(anonymous namespace)::hide(int)"],
    "_Z3tagB5cxx11i": ["tag", "tag[abi:cxx11](int)"],
    "_Z5twicei": ["twice", "twice(int)"],
    "_Z5twicei.isra.0": ["twice(int) [clone .isra.0]"],
    "_ZN7example5scale17hedc40cbdf4734a14E": ["scale", "example::scale"],
    "_ZN46_$LT$example..Bits$u20$as$u20$example..Low$GT$3low17he3419fc24ddc84aaE": [
        "low",
        "<example::Bits as example::Low>::low",
    ],
    "_RNvCs1234_7example4high": ["example::high"],
    "helper.isra.0": ["helper"],
}

PROGRAM = """
static int slow(int x) { return x * 3; }
static int quick(int x) { return x * 5; }
extern int is_quick;
static void *pick(void) { return is_quick ? quick : slow; }
int chosen(int) __attribute__((ifunc("pick")));
__attribute__((noinline)) static int inner(int x) { return x * 9 + (x >> 3); }
int outer(int x) { return inner(x) + 1; }
"""


@pytest.mark.parametrize("symbol", SYMBOLS)
def test_a_name_as_in_the_source(symbol):
    for wanted in (symbol, *SYMBOLS[symbol]):
        assert matching(wanted, list(SYMBOLS)) == [symbol], wanted


@pytest.mark.parametrize(
    ("wanted", "count"), [("add", 2), ("get", 2), ("add<long>", 0), ("operator-", 0), ("dd", 0)]
)
def test_a_name_that_fits_several_or_none(wanted, count):
    assert len(matching(wanted, list(SYMBOLS))) == count


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "p.c").write_text(PROGRAM)
    for name, flags in {"p.o": ["-c"], "p.so": ["-shared"], "bare.so": ["-shared", "-s"]}.items():
        run("gcc", "-O2", "-fPIC", *flags, "p.c", "-o", name, cwd=folder)
    return lambda name: read_source(folder / name, ReadOptions())


@needs("gcc")
@pytest.mark.parametrize(("file", "twin"), [("p.o", "p.o"), ("p.so", "p.so"), ("bare.so", "p.so")])
def test_any_address_in_a_function_finds_it(built, file, twin):
    inner = built(twin).function("inner")
    for address in (inner.address, inner.address + 1, inner.end - 1):
        found = built(file).function(hex(address))
        assert (found.address, found.code) == (inner.address, inner.code)
    with pytest.raises(InputError, match="give a range"):
        built(file).function(hex(inner.end))


@needs("gcc")
@pytest.mark.parametrize("file", ["p.o", "p.so", "bare.so"])
def test_an_indirect_function_lists_its_versions(built, file):
    with pytest.raises(InputError, match="IFUNC") as raised:
        built(file).function("chosen")
    choices = str(raised.value).rpartition(": ")[2].split(", ")
    expected = {built("p.so").function(name).code for name in ("slow", "quick")}
    assert {built(file).function(each).code for each in choices} == expected
