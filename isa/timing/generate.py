"""Writes the timing tables from llvm-mca's: `python -m stoke.isa.timing.generate`.

Run it after adding an instruction. It needs `llvm-mca-19`.
"""

import json
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from stoke.isa.code.instruction import Instruction
from stoke.isa.code.syntax import text_of
from stoke.isa.cost.samples import extended_samples, register_twin, samples, wide_twin
from stoke.isa.cost.table import GROUPS, FormSummary, Table, format_table
from stoke.isa.forms.form import Form
from stoke.isa.timing.cores import CORES, Core, Correction

LLVM_MCA = "llvm-mca-19"
_LLVM_LOAD_LATENCY, _LLVM_VECTOR_LOAD_LATENCY = 5, 7
_DIVIDER = frozenset({"divider"})

PortUse = dict[frozenset[str], float]  # busy cycles, which any port of the set can take


@dataclass(frozen=True)
class _Figures:
    latency: float
    uops: float
    ports: PortUse


def generate_extended_table(core_name: str) -> Table:
    """Made beside the other rows, since some of them borrow figures from those."""
    core, extended = CORES[core_name], extended_samples()
    table = _table(
        replace(core, llvm_name=core.llvm_server or core.llvm_name), samples() | extended
    )
    return {name: table[name] for name in extended}


def generate_table(core_name: str) -> Table:
    return _table(CORES[core_name], samples())


def _table(core: Core, instructions: dict[str, Instruction]) -> Table:
    reported = _ask_llvm(core, list(instructions.values()))
    figures = {
        name: _corrected(name, _fused(each, instruction.form, core), core)
        for (name, instruction), each in zip(instructions.items(), reported, strict=True)
    }
    # For Zen 4, llvm-mca gives many 128-bit forms the figures of their 512-bit relatives.
    for name, instruction in instructions.items():
        wide = wide_twin(instruction.form)
        if wide and wide.name in figures and _busy(figures[wide.name]) < _busy(figures[name]):
            figures[name] = figures[wide.name]
    for name in instructions if core.has_512_bit_units else ():
        half = re.sub("256|512", lambda width: str(int(width[0]) // 2), name)
        if "512" in name and half in figures and not _is_corrected(name, core):
            figures[name] = figures[half]
    return {
        name: FormSummary(
            _at_least(_latency_without_load(name, instruction.form, figures), instruction, core),
            figures[name].uops,
            _pressure(instruction, figures[name].ports, core),
        )
        for name, instruction in instructions.items()
    }


def _busy(figures: _Figures) -> float:
    return sum(figures.ports.values())


def _ask_llvm(core: Core, instructions: list[Instruction]) -> list[_Figures]:
    lines = [text_of(each).replace("rep bsf", "tzcnt") for each in instructions]
    answer = subprocess.run(
        [LLVM_MCA, "-mtriple=x86_64", f"-mcpu={core.llvm_name}", "-instruction-tables", "-json"],
        input="\n".join([".intel_syntax noprefix", ".L0:", *lines, ""]),
        capture_output=True,
        text=True,
        check=True,
    )
    report = json.loads(answer.stdout)
    (region,), resources = report["CodeRegions"], report["TargetInfo"]["Resources"]
    usage: list[dict[str, float]] = [{} for _ in range(len(lines) + 1)]  # the last is the total
    for entry in region["ResourcePressureView"]["ResourcePressureInfo"]:
        port = re.sub(r"^(Zn\d|(ADLP|SPR|SK[LX]|ICX)Port)", "", resources[entry["ResourceIndex"]])
        usage[entry["InstructionIndex"]][port] = entry["ResourceUsage"]
    rows = region["InstructionInfoView"]["InstructionList"]
    return [
        _Figures(row["Latency"], row["NumMicroOpcodes"], _port_sets(ports, core))
        for row, ports in zip(rows, usage[:-1], strict=True)
    ]


def _port_sets(usage: dict[str, float], core: Core) -> PortUse:
    """llvm-mca spreads each micro-op evenly over its ports. This undoes that, widest set first."""
    sets = [*core.groups.values(), *core.other_port_sets]
    sets += [(port,) for ports in sets for port in ports]
    left, found = dict(usage), {}
    for ports in sorted(sets, key=len, reverse=True):
        share = min(left.get(port, 0) for port in ports)
        if share > 0.01:
            found[frozenset(ports)] = share * len(ports)
            left |= {port: left[port] - share for port in ports}
    return found


def _fused(figures: _Figures, form: Form, core: Core) -> _Figures:
    pairs = bool(form.effect.load and figures.ports) + bool(form.effect.store)
    return replace(figures, uops=max(figures.uops - pairs * core.splits_memory_uops, 1))


def _corrected(name: str, figures: _Figures, core: Core) -> _Figures:
    for correction in core.corrections:
        if re.fullmatch(correction.rows, name):
            figures = _apply(correction, figures, core)
    return figures


def _is_corrected(name: str, core: Core) -> bool:
    return any(re.fullmatch(each.rows, name) for each in core.corrections)


def _apply(correction: Correction, figures: _Figures, core: Core) -> _Figures:
    if correction.latency is not None:
        figures = replace(figures, latency=correction.latency)
    if correction.uops is not None:
        figures = replace(figures, uops=correction.uops)
    if correction.ports is not None:
        ports = {frozenset(core.groups[group]): busy for group, busy in correction.ports.items()}
        figures = replace(figures, ports=ports)
    if correction.divider is not None:
        figures = replace(figures, ports=figures.ports | {_DIVIDER: correction.divider})
    return figures


def _latency_without_load(name: str, form: Form, figures: dict[str, _Figures]) -> float:
    if not (form.effect.load or form.effect.store):
        return figures[name].latency
    if not figures[name].ports:
        return 0
    twin = register_twin(form)
    if twin:
        return figures[twin.name].latency
    if form.is_vector and form.effect.store:
        return 1  # a shuffle: LLVM's figure is that of the store
    load = _LLVM_VECTOR_LOAD_LATENCY if form.is_vector else _LLVM_LOAD_LATENCY
    return max(figures[name].latency - load, 1)


def _at_least(latency: float, instruction: Instruction, core: Core) -> float:
    is_executed_vector = instruction.form.is_vector and latency
    return max(latency, core.least_vector_latency) if is_executed_vector else latency


def _pressure(instruction: Instruction, use: PortUse, core: Core) -> tuple[float, ...]:
    pressure = {
        group: sum(busy for used, busy in use.items() if used <= set(ports))
        / core.widths.get(group, len(ports))
        for group, ports in core.groups.items()
    }
    if instruction.form.is_vector:
        pressure |= _scarce_vector_units(use, core)
    else:
        pressure |= {"vector": 0, "shuffle": 0}  # Intel's vector units share the integer ports
    effect = instruction.form.effect
    addresses = bool(effect.load or (effect.store and core.stores_take_load_ports))
    pressure |= {"load": addresses / core.loads, "store": bool(effect.store) / core.stores}
    return tuple(pressure[group] for group in GROUPS)


def _scarce_vector_units(use: PortUse, core: Core) -> dict[str, float]:
    """Work that only some of the vector ports can do fills its group as fast as it fills them."""
    vector, shuffle = (set(core.groups[group]) for group in ("vector", "shuffle"))
    scarce = {used: busy / len(used) for used, busy in use.items() if used < vector | _DIVIDER}
    scarce.pop(frozenset(vector), None)
    return {
        "shuffle": sum(cycles for used, cycles in scarce.items() if used <= shuffle),
        "multiply": max([0, *(cycles for used, cycles in scarce.items() if not used <= shuffle)]),
    }


def main() -> None:
    for name in CORES:
        path = Path(__file__).parents[1] / "cost" / "tables" / f"{name}.tsv"
        path.write_text(format_table(generate_table(name)))
        if name != "znver3":
            path.with_stem(f"{name}-extended").write_text(
                format_table(generate_extended_table(name))
            )


if __name__ == "__main__":
    main()
