"""The CPUs that `--cpu` names."""

from dataclasses import dataclass, field, fields, replace
from functools import cache
from importlib import resources
from statistics import fmean
from typing import Any

from stoke.isa.code.instruction import Instruction
from stoke.isa.cost.table import FormSummary, Table, parse_table, row_name, row_of
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.forms.form import Form
from stoke.isa.forms.processors import PROCESSORS


@dataclass(frozen=True)
class Cpu:
    name: str
    table: Table = field(repr=False, hash=False)

    issue_width: float  # micro-ops a cycle
    issue_efficiency: float  # the share of that which long, mixed code reaches
    port_conflicts: float  # 1 if an instruction's port is chosen blindly, 0 if as it starts
    scheduler: float  # instructions that can wait for their operands before the first queue fills
    window: float  # instructions in flight, as the reorder buffer and the register file allow
    op_cache: float  # micro-ops; longer code goes through the decoders
    decode_width: float  # instructions a cycle
    decode_bytes: float  # a cycle

    # In cycles.
    load_latency: float
    store_forwarding: float  # from a store's data to the result of a load of the same bytes
    renamed_forwarding: float  # the same, between two plain moves, which some cores rename
    failed_forwarding: float  # the same, for a load that no one store covers
    misprediction: float
    call_overhead: float  # for `call`, `ret` and the caller's loop

    cores: tuple[str, ...] = ()  # whose tables give the rows of the extended forms

    def row(self, name: str) -> FormSummary:
        return self.table.get(name) or extended_table(*self.cores)[name]

    def summary(self, form: Form) -> FormSummary:
        """What the form costs with ordinary operands."""
        return self.row(row_of(form))

    def summary_of(self, instruction: Instruction) -> FormSummary:
        """As `summary`, but it knows a zeroing idiom and a slow `lea`."""
        return self.row(row_name(instruction))


# The fields of `Cpu` from `issue_width` on. The second to the fifth were fitted to kernels timed
# on Zen 3, and are scaled for the others by the sizes of their queues.
_CORES = {
    "skylake": (4, 0.95, 1, 56, 160, 1536, 4, 16, 5, 5, 5, 15, 17, 3),
    "icelake": (5, 0.9, 1, 80, 240, 2304, 4, 16, 5, 5, 5, 19, 17, 3),
    "alderlake": (6, 0.9, 1, 96, 256, 4096, 6, 32, 5, 5, 5, 19, 17, 3),
    "znver3": (6, 0.8, 1, 56, 160, 4096, 4, 16, 4, 6.5, 0, 22, 18, 5),
    "znver4": (6, 0.8, 1, 56, 192, 6750, 4, 16, 4, 6.5, 0, 22, 18, 5),
    "znver5": (8, 0.8, 0.5, 80, 224, 6144, 4, 32, 4, 6.5, 0, 22, 15, 5),
}
_GENERIC_BLEND = ("alderlake", "znver4")
_RELATIVES = {"znver3": "znver4"}
CPUS = ("generic", *_CORES, "native")


@cache
def load_cpu(name: str = "generic") -> Cpu:
    if name == "generic":
        return _blend(name, [load_cpu(core) for core in _GENERIC_BLEND])
    if name == "native":
        return _native()
    if name not in _CORES:
        raise InputError(f"unknown --cpu {name!r}: choose from {', '.join(CPUS)}")
    return replace(Cpu(name, _read_table(name), *_CORES[name]), cores=(name,))


@cache
def extended_table(*cores: str) -> Table:
    """Every core's has the same rows. One without AVX-512 has those of its nearest relative."""
    return _mean_table([_read_table(f"{_RELATIVES.get(core, core)}-extended") for core in cores])


def _read_table(name: str) -> Table:
    return parse_table((resources.files("stoke.isa.cost") / "tables" / f"{name}.tsv").read_text())


def _native() -> Cpu:
    from stoke.isa.compiled.host import host_description  # these two are slow to load
    from stoke.isa.cost.native import host_timings

    nearest = load_cpu(_nearest_core(host_description()[1]))
    try:
        figures, table = host_timings(nearest.table)
    except UnsupportedError as obstacle:
        raise InputError(f"--cpu native cannot measure this host: {obstacle}") from None
    changes: dict[str, Any] = {"name": "native", "table": table, **figures}
    return replace(nearest, **changes)


def _nearest_core(host: str) -> str:
    """`host` is LLVM's name for the CPU. Any other gets the newest table of its vendor."""
    core = PROCESSORS[host].core if host in PROCESSORS else "generic"
    if core != "generic":
        return core
    return "znver5" if host.startswith("znver") else "alderlake"


def _blend(name: str, cpus: list[Cpu]) -> Cpu:
    """The mean of each figure, so that what is slow on either vendor's cores is avoided."""
    names = (each.name for each in fields(Cpu)[2:-1])
    figures = {each: fmean(getattr(cpu, each) for cpu in cpus) for each in names}
    table, cores = _mean_table([cpu.table for cpu in cpus]), tuple(cpu.name for cpu in cpus)
    return Cpu(name, table, cores=cores, **figures)


def _mean_table(tables: list[Table]) -> Table:
    return {name: _mean_row([table[name] for table in tables]) for name in tables[0]}


def _mean_row(rows: list[FormSummary]) -> FormSummary:
    if len(set(rows)) == 1:
        return rows[0]
    pressure = tuple(map(fmean, zip(*(row.pressure for row in rows), strict=True)))
    return FormSummary(
        fmean([row.latency for row in rows]), fmean([row.uops for row in rows]), pressure
    )
