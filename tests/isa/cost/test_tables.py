import pickle
import shutil
from importlib import resources

import pytest

from stoke.isa.cost.cpu import _nearest_core, load_cpu
from stoke.isa.cost.table import GROUPS, format_table
from stoke.isa.errors import InputError
from stoke.isa.forms.processors import PROCESSORS
from stoke.isa.semantics import FORMS, VECTOR_FORMS
from stoke.isa.timing.cores import CORES
from stoke.isa.timing.generate import LLVM_MCA, generate_table


@pytest.mark.parametrize("name", ["generic", *CORES])
def test_every_form_has_a_row(name):
    cpu = load_cpu(name)
    forms = FORMS | VECTOR_FORMS
    assert not forms.keys() - cpu.table.keys(), "run python -m stoke.isa.timing.generate"
    for form in forms.values():
        row = cpu.summary(form)
        assert row.latency >= 0 and row.uops >= 1 and len(row.pressure) == len(GROUPS), form


@pytest.mark.skipif(not shutil.which(LLVM_MCA), reason=f"needs {LLVM_MCA}")
@pytest.mark.parametrize("name", CORES)
def test_tables_are_what_the_generator_writes(name):
    shipped = resources.files("stoke.isa.cost") / "tables" / f"{name}.tsv"
    assert shipped.read_text() == format_table(generate_table(name))


def test_generic_lies_between_the_vendors():
    popcnt = FORMS["popcnt r32, r32"]
    latencies = [
        load_cpu(name).summary(popcnt).latency for name in ("znver4", "generic", "alderlake")
    ]
    assert latencies == [1, 2, 3]


@pytest.mark.parametrize("name", ["znver4", "znver5"])
def test_bit_scans_are_no_longer_microcode_after_zen_3(name):
    for mnemonic in ("bsf", "bsr", "tzcnt"):
        row = load_cpu(name).table[f"{mnemonic} r64, r64"]
        assert (row.latency, row.uops) == (1, 1)


def test_every_processor_has_a_model():
    assert {each.core for each in PROCESSORS.values()} == {"generic", *CORES}


@pytest.mark.parametrize(
    ("host", "core"),
    [("cascadelake", "skylake"), ("znver2", "znver3"), ("znver9", "znver5"), ("new", "alderlake")],
)
def test_a_host_starts_from_its_nearest_table(host, core):
    assert _nearest_core(host) == core


def test_a_cpu_can_be_sent_to_a_worker():
    assert pickle.loads(pickle.dumps(load_cpu())) == load_cpu()


def test_an_unknown_cpu_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"pentium.*generic"):
        load_cpu("pentium")
