"""Everything that a user can choose, for the API, the command line and a batch alike."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from stoke.isa.code.abi import ABIS
from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import MemoryModel, parse_live_out
from stoke.isa.code.goal import Goal
from stoke.isa.code.signature import Signature
from stoke.isa.code.syntax import Syntax
from stoke.isa.cost.cpu import CPUS
from stoke.isa.errors import InputError
from stoke.isa.forms.features import parse_march
from stoke.llm.settings import (
    DEFAULT_REQUESTS,
    DEFAULT_TOKENS,
    UNTIMED_SECONDS,
    ModelSettings,
    checked_endpoint,
    home_of_key,
)
from stoke.read.options import ReadOptions

DEFAULT_SECONDS = 10.0
ENGINES = ("jit", "unicorn")

_SLOWEST_PROPOSAL_RATE = 1000
_MOST_SECONDS = 14 * 24 * 3600
_MOST_JOBS = 1024
_MOST_IN_A_WORD = (1 << 62) - 1


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the command-line option of its name. None leaves the choice to the input.

    A value that makes no sense raises `InputError` here, before any work is done.
    """

    # How the input is read.
    cc: str | None = None
    cflags: str | None = None
    syntax: str | None = None

    # What a rewrite must preserve, and what it may use.
    sig: str | None = None
    live_out: str | None = None
    assume: Sequence[str] = ()
    abi: str = "sysv"
    memory: str | None = None
    march: str | None = None

    # What "better" means.
    goal: str = "speed"
    cpu: str = ""  # by default that of `march`, or "generic"
    measure: bool = True

    # What is spent on each function, and where.
    time: float | None = None
    iterations: int | None = None
    jobs: int | None = None
    seed: int = 0
    engine: str = "jit"
    scheduler: str | None = None
    timeout: float | None = None

    # Who else proposes rewrites.
    start: str | os.PathLike[str] | None = None
    model: str | None = None
    endpoint: str | None = None
    model_requests: int = DEFAULT_REQUESTS
    model_tokens: int = DEFAULT_TOKENS

    def __post_init__(self) -> None:
        texts = [self.assume] if isinstance(self.assume, str) else self.assume
        object.__setattr__(self, "assume", tuple(texts))
        if self.start is not None:
            object.__setattr__(self, "start", os.fspath(self.start))
        core = "generic" if self.march is None else parse_march(self.march).core
        object.__setattr__(self, "cpu", self.cpu or (core if core in CPUS else "generic"))
        self._check_choices()
        self._check_model()
        self._check_budget()
        parse_assumptions(self.assume)
        parse_live_out(self.live_out or "")
        if self.sig is not None:
            Signature.parse(self.sig)

    @property
    def seconds(self) -> float | None:
        """The time for each function, unless iterations are counted instead."""
        return None if self.iterations is not None else self.time or DEFAULT_SECONDS

    @property
    def patience(self) -> float:
        """The seconds after which a search in a worker counts as hung."""
        expected = self.seconds or (self.iterations or 0) / _SLOWEST_PROPOSAL_RATE
        if self.model and not self.seconds:  # each request may be for another region
            expected += UNTIMED_SECONDS * self.model_requests
        return self.timeout or min(2 * expected + 30, _MOST_SECONDS)

    @property
    def cores(self) -> int:
        if self.jobs:
            return self.jobs
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    @property
    def fingerprint(self) -> str:
        """What a stored result depends on, but for the contents of `start`.

        Where it was searched is no part of that. Where it was timed is.
        """
        from stoke.isa.compiled.host import host_description  # which loads LLVM

        is_for_this_cpu = self.measure or "native" in f"{self.cpu} {self.march}"
        choices = replace(self, jobs=None, scheduler=None, timeout=None, start=None)
        return ascii((choices, host_description() if is_for_this_cpu else None))

    @property
    def reading(self) -> ReadOptions:
        syntax = Syntax(self.syntax) if self.syntax else None
        return ReadOptions(self.cc, self.cflags, self.march, syntax, self.abi, self.sig)

    @property
    def model_settings(self) -> ModelSettings | None:
        """The endpoint is settled here, so that no worker falls back on a default of its own."""
        if self.model is None:
            return None
        if self.endpoint is None:
            endpoint = checked_endpoint(home_of_key(), "OPENAI_BASE_URL")
        else:
            endpoint = checked_endpoint(self.endpoint, "--endpoint")
        return ModelSettings(self.model, endpoint, self.model_requests, self.model_tokens)

    def _check_model(self) -> None:
        if self.endpoint is not None and self.model is None:
            raise InputError("--endpoint needs --model, the name of a model that it serves")
        if self.model_settings and not self.model_settings.name.strip():
            raise InputError("--model needs a name")
        _check_range("model-requests", self.model_requests, 1, _MOST_IN_A_WORD)
        _check_range("model-tokens", self.model_tokens, 1, _MOST_IN_A_WORD)

    def _check_choices(self) -> None:
        _check_choice("syntax", self.syntax, list(Syntax))
        _check_choice("abi", self.abi, ABIS)
        _check_choice("memory", self.memory, list(MemoryModel))
        _check_choice("goal", self.goal, list(Goal))
        _check_choice("cpu", self.cpu, CPUS)
        _check_choice("engine", self.engine, ENGINES)

    def _check_budget(self) -> None:
        if self.time is not None and self.iterations is not None:
            raise InputError("give --time or --iterations, not both")
        _check_seconds("time", self.time)
        _check_seconds("timeout", self.timeout)
        if self.timeout and self.seconds and self.timeout <= self.seconds:
            raise InputError(f"--timeout must be more than --time, which is {self.seconds:g} s")
        _check_range("iterations", self.iterations, 1, _MOST_IN_A_WORD)
        _check_range("jobs", self.jobs, 1, _MOST_JOBS)
        _check_range("seed", self.seed, 0, _MOST_IN_A_WORD)


def _check_seconds(option: str, value: float | None) -> None:
    if value is not None and not (math.isfinite(value) and 0 < value <= _MOST_SECONDS):
        raise InputError(f"--{option} must be over 0 and at most {_MOST_SECONDS} s, not {value:g}")


def _check_choice(option: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"unknown --{option} {value!r}: choose from {', '.join(choices)}")


def _check_range(option: str, value: int | None, least: int, most: int) -> None:
    if value is not None and value < least:
        raise InputError(f"--{option} must be at least {least}, not {value}")
    if value is not None and value > most:
        raise InputError(f"--{option} must be at most {most}, not {value}")
