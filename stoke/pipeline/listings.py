"""Programs, timings and proofs as the plain data of a result."""

from collections.abc import Sequence
from dataclasses import replace

from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, listing
from stoke.isa.cost.model import bounds
from stoke.isa.errors import InputError
from stoke.isa.measure.measure import measure
from stoke.isa.measure.measurement import Figure, Measurement, NotMeasured
from stoke.isa.measure.rounds import LoopTimer
from stoke.pipeline.job import Part
from stoke.result import Bottleneck, Listing, Proof
from stoke.validate.verdict import Proved

DIGITS = 3


def listing_of(
    part: Part, program: Program, syntax: Syntax, measured: Measurement | None = None
) -> Listing:
    """Of the part's target, which is shown with its loops, or of a rewrite of it."""
    costs = part.target_costs if program is part.job.target else part.job.costs(program)
    shown = part.original if program is part.job.target else program
    return Listing(
        "".join(f"{line}\n" for line in listing(shown, syntax)),
        costs.instructions,
        costs.bytes,
        round(costs.latency, DIGITS),
        round(costs.throughput, DIGITS),
        measured,
    )


def bounds_of(job: Job, program: Program) -> tuple[Bottleneck, ...]:
    found = zip(("latency", "throughput"), bounds(program, job.contract, job.cpu), strict=True)
    return tuple(Bottleneck(f, b.kind.value, round(b.cycles, DIGITS), b.ports) for f, b in found)


def proof_of(proved: Proved) -> Proof:
    return Proof(proved.step, round(proved.seconds, DIGITS), proved.witness.value)


def timings_of(
    job: Job, programs: Sequence[Program], seed: int, seconds: float = 0.04
) -> list[Measurement] | NotMeasured:
    """Rounded as they are reported, so that a choice and its report agree."""
    figures: list[Measurement] | NotMeasured
    try:
        if job.loop:
            figures = LoopTimer(job, seed).time_closely(programs, 2 * seconds)
        else:
            figures = measure(programs, job.contract, seed, seconds)
    except InputError as obstacle:
        return NotMeasured(str(obstacle))
    if isinstance(figures, NotMeasured):
        return figures
    return [Measurement(_rounded(each.latency), _rounded(each.throughput)) for each in figures]


def _rounded(figure: Figure) -> Figure:
    return replace(figure, cycles=round(figure.cycles, DIGITS), spread=round(figure.spread, DIGITS))
