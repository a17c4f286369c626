"""The CPUs that `--cpu` names."""

from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from statistics import fmean

from stoke.isa.code.instruction import Instruction
from stoke.isa.cost.table import FormSummary, Table, parse_table, row_name
from stoke.isa.errors import InputError
from stoke.isa.forms.form import Form


@dataclass(frozen=True)
class Cpu:
    """All figures are cycles, but `issue_width`, which is micro-ops a cycle."""

    name: str
    issue_width: float
    load_latency: float
    store_forwarding: float  # from a store's data to the result of a load of the same bytes
    stack_forwarding: float  # the same, through rsp, which some cores rename like a register
    failed_forwarding: float  # the same, for a load that no one store covers
    misprediction: float
    table: Table = field(repr=False, hash=False)

    def summary(self, form: Form) -> FormSummary:
        """What the form costs with ordinary operands."""
        return self.table[form.name]

    def summary_of(self, instruction: Instruction) -> FormSummary:
        """As `summary`, but it knows a zeroing idiom and a slow `lea`."""
        return self.table[row_name(instruction)]


# The fields of `Cpu` from `issue_width` to `misprediction`.
_CORES = {
    "alderlake": (6.0, 5.0, 5.0, 5.0, 19.0, 17.0),
    "znver3": (6.0, 4.0, 6.0, 0.0, 25.0, 18.0),
    "znver4": (6.0, 4.0, 6.0, 0.0, 25.0, 18.0),
}
_GENERIC_BLEND = ("alderlake", "znver4")
CPUS = ("generic", *_CORES, "native")


@cache
def load_cpu(name: str = "generic") -> Cpu:
    if name == "generic":
        return _blend(name, [load_cpu(core) for core in _GENERIC_BLEND])
    if name == "native":
        from stoke.isa.cost.native import native_cpu  # which starts from a named core

        return native_cpu()
    if name not in _CORES:
        raise InputError(f"unknown --cpu {name!r}: choose from {', '.join(CPUS)}")
    text = (resources.files("stoke.isa.cost") / "tables" / f"{name}.tsv").read_text()
    return Cpu(name, *_CORES[name], parse_table(text))


def _blend(name: str, cpus: list[Cpu]) -> Cpu:
    """The mean of each figure, so that what is slow on either vendor's cores is avoided."""
    return Cpu(
        name,
        fmean(cpu.issue_width for cpu in cpus),
        fmean(cpu.load_latency for cpu in cpus),
        fmean(cpu.store_forwarding for cpu in cpus),
        fmean(cpu.stack_forwarding for cpu in cpus),
        fmean(cpu.failed_forwarding for cpu in cpus),
        fmean(cpu.misprediction for cpu in cpus),
        {form: _mean_row([cpu.table[form] for cpu in cpus]) for form in cpus[0].table},
    )


def _mean_row(rows: list[FormSummary]) -> FormSummary:
    pressure = tuple(map(fmean, zip(*(row.pressure for row in rows), strict=True)))
    return FormSummary(
        fmean([row.latency for row in rows]), fmean([row.uops for row in rows]), pressure
    )
