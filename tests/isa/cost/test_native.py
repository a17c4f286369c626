import pytest

from stoke.isa.cost import native
from stoke.isa.cost.cpu import load_cpu
from stoke.isa.cost.table import FormSummary
from stoke.isa.errors import InputError
from stoke.isa.machine.native import can_run_natively
from stoke.isa.measure.runner import Effort
from stoke.isa.semantics import FORMS


@pytest.mark.skipif(not can_run_natively(), reason="needs an x86-64 host under Linux")
def test_the_host_corrects_a_wrong_table_once(tmp_path, monkeypatch):
    wrong = {"imul r32, r32": FormSummary(9, 1, (2, 0, 0, 8, 0, 0, 0, 0))}
    nearest = load_cpu("znver3").table | wrong
    monkeypatch.setenv("STOKE_CACHE", str(tmp_path))
    monkeypatch.setattr(native, "_EFFORT", Effort(samples=4, least_seconds=0, most_seconds=0.5))

    figures, table = native.host_timings(nearest)
    assert table.keys() >= FORMS.keys()
    assert table["add r32, r32"].latency == 1
    assert 2 <= table["imul r32, r32"].latency <= 4
    assert table["imul r32, m32"].latency == table["imul r32, r32"].latency
    assert max(table["imul r32, r32"].pressure) < 3
    assert 3 <= figures["load_latency"] <= 7

    monkeypatch.setattr(native, "run", None)
    assert native.host_timings(nearest) == (figures, table)


def test_another_architecture_is_refused(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(InputError, match="--cpu native cannot measure this host"):
        load_cpu.__wrapped__("native")
