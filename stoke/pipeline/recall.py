"""A search that starts from what the store has for its job, and leaves its finds there."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import msgspec

from stoke.isa.code.encode import encode
from stoke.isa.code.job import Job
from stoke.isa.code.packing import packed, unpacked
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import ALL_REGISTERS
from stoke.isa.ir.renaming import renamed, renaming_for, renaming_of
from stoke.pipeline.cegis import Findings
from stoke.pipeline.store import Remembered, is_store_on, recall, record, store_key

ORIGIN = "store"


def with_store(job: Job, search: Callable[..., Findings], *arguments: object) -> Findings:
    """What it recalls joins the search as candidates, so the prover sees it first."""
    if not is_store_on(job.budget.iterations):
        return search(job, *arguments)
    key, order = _canonical(job)
    known = recall([key]).get(key, Remembered(0, None))
    stored = [(each, ORIGIN) for each in _rewrites(known.found, order)]
    # Another seed, since the same walks would fail again.
    job = replace(job, inherited=(*job.inherited, *stored), seed=job.seed + known.effort)
    findings = search(job, *arguments)
    rewrites = [list(map(packed, each.program)) for each in findings.finalists]
    effort = known.effort + findings.statistics.proposals
    record({key: Remembered(effort, [order, rewrites] if rewrites else known.found)})
    return findings


def _canonical(job: Job) -> tuple[bytes, list[str]]:
    """The key, and the job's registers in an order that all jobs with that key share."""
    contract, live = job.contract, job.contract.live_out
    pinned = ALL_REGISTERS if contract.assumptions else ["rsp"]
    used = renaming_of(job.target.instructions, pinned)

    def role(location: str) -> tuple[int, bool]:
        is_spared = location in contract.reserved or location not in (job.writable or [location])
        return live.get(location, 0), is_spared

    idle = sorted((at for at in ALL_REGISTERS if at not in used), key=role)
    names = renaming_for([*used, *idle], [at for at in used if used[at] == at])
    order = sorted(names, key=names.__getitem__)
    terms = (
        [role(at) for at in order],
        sorted(live.keys() - names.keys()),
        [each.text for each in contract.assumptions],
        (contract.memory, contract.abi.red_zone, contract.has_default_floats),
        (job.goal, sorted(job.features), job.cpu.name, job.has_atomic_slots, job.most_bytes),
    )
    code = renamed(map(packed, job.target), names)
    return store_key(msgspec.json.encode(code), ascii(terms).encode()), order


def _rewrites(found: Any, order: list[str]) -> Iterator[Program]:
    """Those that are still instructions in this job's registers."""
    with contextlib.suppress(Exception):
        their_order, rewrites = found
        for code in rewrites:
            with contextlib.suppress(Exception):
                program = unpacked(renamed(code, dict(zip(their_order, order, strict=True))))
                encode(program)
                yield program
