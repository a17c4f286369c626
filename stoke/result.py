"""What a run reports, as plain data. Its JSON is a stored format: see docs/results.md.

A new field needs a default, so that older files still open.
"""

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import msgspec

from stoke.isa.code.goal import Costs, Goal
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.measure.measurement import Figure, Measurement
from stoke.search.attempts import Attempt
from stoke.search.statistics import SearchStatistics

FORMAT = 1
LONG = 50  # instructions, over which code is reported as a long kernel


class Status(StrEnum):
    IMPROVED = "improved"
    UNCHANGED = "unchanged"
    UNSUPPORTED = "unsupported"
    ERROR = "error"


class Gain(StrEnum):
    FASTER = "faster"  # measured as it will run, beyond the noise
    MODELLED = "modelled"
    SHORTER = "shorter"
    LOWERED = "lowered"  # none of those, but unlike the target it keeps to --march


class Answer(StrEnum):
    PROVED = "proved"
    DIFFERS = "differs"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Listing:
    """A program and its costs. `latency` and `throughput` are the model's, in cycles."""

    asm: str
    instructions: int
    bytes: int
    latency: float
    throughput: float
    measured: Measurement | None = None

    @property
    def modelled(self) -> Costs:
        return Costs(self.instructions, self.bytes, self.latency, self.throughput)


@dataclass(frozen=True)
class Bottleneck:
    """By the model, no order of the same instructions takes fewer `cycles` in this figure."""

    figure: str  # latency or throughput
    kind: str  # chain, port or front end
    cycles: float
    ports: str | None = None


@dataclass(frozen=True)
class Caution:
    """A default that was assumed for want of knowledge, and the option that relaxes it."""

    default: str
    option: str


@dataclass(frozen=True)
class Terms:
    """The contract that a proof holds under."""

    signature: str | None
    live_out: tuple[str, ...]
    preserved: tuple[str, ...]
    memory: str
    dead_stack: str
    abi: str
    assumptions: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    cautions: tuple[Caution, ...] = ()
    evidence: tuple[str, ...] = ()  # what in the input made the contract stricter


@dataclass(frozen=True)
class Proof:
    """`witness` also ran the code on test cases: "unicorn", "cpu", or "none"."""

    step: str
    seconds: float
    witness: str = "unicorn"


@dataclass(frozen=True)
class ModelUse:
    name: str
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: "ModelUse") -> "ModelUse":
        return ModelUse(
            self.name,
            self.requests + other.requests,
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
        )


@dataclass(frozen=True)
class Baseline:
    """A compiler's build of the same function, or the cause of there being none."""

    label: str
    code: Listing | None = None
    error: str | None = None


@dataclass(frozen=True)
class Round:
    """The cycles of one round of a loop."""

    modelled: float
    measured: Figure | None = None


@dataclass(frozen=True, kw_only=True)
class RegionResult:
    """A part of a function, `offset` bytes from its start and `depth` loops deep."""

    offset: int
    depth: int
    status: str  # improved, unchanged, unsupported or skipped
    target: Listing
    rewrite: Listing | None = None
    live_out: tuple[str, ...] = ()
    origin: str | None = None
    proof: Proof | None = None
    reason: str | None = None
    is_unrolled: bool = False  # it holds a whole loop
    round_before: Round | None = None  # of the loop around it
    round_after: Round | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """`rewrite` is the target again if nothing better was found; a failure has only `error`."""

    format: int = FORMAT
    name: str
    status: Status
    gain: Gain | None = None
    origin: str | None = None
    target: Listing | None = None
    rewrite: Listing | None = None
    search: SearchStatistics | None = None
    proof: Proof | None = None
    contract: Terms | None = None
    goal: Goal = Goal.SPEED
    cpu: str | None = None
    syntax: str | None = None
    not_measured: str | None = None  # why the model alone decided
    slower_finalists: int = 0  # better by the model, but not when timed
    interrupted: bool = False
    error: str | None = None
    file: str | None = None
    output: str | None = None
    baselines: tuple[Baseline, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    model: ModelUse | None = None
    regions: tuple[RegionResult, ...] = ()
    unlisted_regions: int = 0  # skipped, and not in `regions` or their sums
    is_unrolled: bool = False
    refused: str | None = None  # why a proved gain could not take the target's place
    not_written: str | None = None  # why a batch has no `output` for it
    patch: str | None = None
    bounds: tuple[Bottleneck, ...] = ()  # of `rewrite`, unless the function is cut
    left_out: str | None = None  # why its input, as a batch writes it whole, lacks the rewrite
    aliases: tuple[str, ...] = ()  # other names of the same code, which a batch searches once

    @staticmethod
    def failure(name: str, file: str, error: BaseException) -> "Result":
        status = Status.UNSUPPORTED if isinstance(error, UnsupportedError) else Status.ERROR
        return Result(name=name, file=file, status=status, error=cause_of(error))

    def to_json(self) -> str:
        return json_of(self)


@dataclass(frozen=True)
class Counterexample:
    """On `inputs`, in hexadecimal, the programs break `rule` at `place` by doing these things."""

    rule: str
    inputs: dict[str, str]
    place: str
    target: str
    rewrite: str
    round: int | None = None  # how many the target's outermost loops had begun when it showed


@dataclass(frozen=True, kw_only=True)
class Verification:
    format: int = FORMAT
    name: str
    status: Answer
    target: Listing
    rewrite: Listing
    contract: Terms
    cpu: str
    syntax: str
    proof: Proof | None = None
    counterexample: Counterexample | None = None
    reason: str | None = None  # why it is undecided
    penalty: str | None = None  # how the rewrite slows other code, by mixing SSE and AVX
    remedy: str | None = None  # the assumptions under which a rewrite that failed is proved
    leak: str | None = None  # how its time depends on an input that the target's does not
    not_measured: str | None = None

    @property
    def proved(self) -> bool:
        return self.status is Answer.PROVED

    def __bool__(self) -> bool:
        """So that `if verify(...)` does not pass whatever the answer."""
        return self.proved

    def to_json(self) -> str:
        return json_of(self)


def json_of(value: Any, indent: int | None = 2) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=indent, allow_nan=False)


def cause_of(error: BaseException) -> str:
    """One message for any failure. Only an `InputError` is the user's to mend."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"internal error: {type(error).__name__}: {error}"
