from dataclasses import replace

import pytest

from stoke.isa.cost import native
from stoke.isa.cost.cpu import load_cpu
from stoke.isa.cost.table import FormSummary
from stoke.isa.errors import InputError
from stoke.isa.machine.native import can_run_natively
from stoke.isa.measure.stopwatch import Effort
from stoke.isa.semantics import FORMS


@pytest.mark.skipif(not can_run_natively(), reason="needs an x86-64 host under Linux")
def test_the_host_corrects_a_wrong_table_once(tmp_path, monkeypatch):
    nearest = load_cpu("znver3")
    wrong = {"imul r32, r32": FormSummary(9, 1, (2, 0, 0, 8, 0, 0, 0, 0))}
    nearest = replace(nearest, table=nearest.table | wrong)
    monkeypatch.setenv("STOKE_CACHE", str(tmp_path))
    monkeypatch.setattr(native, "load_cpu", lambda _: nearest)
    monkeypatch.setattr(native, "_EFFORT", Effort(samples=4, least_seconds=0, most_seconds=0.5))

    cpu = native.native_cpu()
    assert cpu.table.keys() >= FORMS.keys()
    assert cpu.table["add r32, r32"].latency == 1
    assert 2 <= cpu.table["imul r32, r32"].latency <= 4
    assert cpu.table["imul r32, m32"].latency == cpu.table["imul r32, r32"].latency
    assert max(cpu.table["imul r32, r32"].pressure) < 3
    assert 3 <= cpu.load_latency <= 7

    monkeypatch.setattr(native, "run", None)
    assert native.native_cpu() == cpu


def test_another_architecture_is_refused(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(InputError, match="--cpu native cannot measure this host"):
        native.native_cpu()
