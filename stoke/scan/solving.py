"""A worker's share of a scan: slices to search, each find cut to its smallest form and proved."""

import contextlib
import gc
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from stoke.isa.code.goal import Costs
from stoke.isa.code.packing import Code, packed, unpacked
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, listing
from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.ir.canonical import operation_of, outline_of
from stoke.isa.ir.fission import with_plain_accesses
from stoke.isa.ir.lift import lift
from stoke.isa.ir.renaming import renamed, renaming_of
from stoke.options import Options
from stoke.pipeline.interpreter import tuned_interpreter
from stoke.scan.meaning import SliceMeaning, carried_over, meaning_of
from stoke.scan.searching import SliceSearch
from stoke.scan.slices import Slice, as_tuples

SHARE_OF_GAIN = 0.6  # that a smaller form has to keep
SHORTEST_IDIOM = 4  # instructions; shorter slices compute the same for all sorts of reasons

_CUTTING_STEPS = 15_000

_log = logging.getLogger(__name__)


class Solution(NamedTuple):
    """As the store has it. The rewrite is for what is left of a slice once these are taken out."""

    dropped: tuple[int, ...]  # one after another
    needs_widths: bool
    rewrite: Code


@dataclass(frozen=True)
class ProvedRewrite:
    """Two with the same `family` differ only in registers and constants."""

    target: Slice
    rewrite: Code
    texts: tuple[str, str] = field(compare=False)
    before: Costs = field(compare=False)
    after: Costs = field(compare=False)
    gain: float = field(compare=False)
    family: str = field(compare=False)


class Donor(NamedTuple):
    """A slice and a rewrite of all of it, for others that compute the same."""

    key: bytes
    rewrite: Code


class Request(NamedTuple):
    number: int
    key: bytes
    effort: int  # 0 if the stored solution only has to be proved
    stored: Any
    donor: Donor | None = None


class SliceOutcome(NamedTuple):
    """`effort` is None if the search cannot take the slice."""

    number: int
    effort: int | None
    solution: Solution | None = None
    proved: ProvedRewrite | None = None
    meaning: SliceMeaning | None = None
    donor: Donor | None = None


@tuned_interpreter()
def solve_all(
    requests: Sequence[Request], options: Options, seconds: float | None
) -> list[SliceOutcome]:
    """As many of them as there is time for."""
    deadline, replies = time.monotonic() + (seconds or 0), []
    for request in requests:
        try:
            replies.append(_solve(request, options))
        except Exception as error:
            report = _log.debug if isinstance(error, InputError) else _log.exception
            report("%s is not searched: %s", request.key.decode(), error)
            replies.append(SliceOutcome(request.number, None))
        gc.collect(1)  # or a search's few, large objects would wait long among the old ones
        if seconds is not None and time.monotonic() > deadline:
            break
    return replies


def text_of_code(program: Program, syntax: Syntax) -> str:
    return "".join(f"{line}\n" for line in listing(program, syntax) or ["nop"])


def _solve(request: Request, options: Options) -> SliceOutcome:
    piece = Slice.of(request.key)
    search = SliceSearch(piece, options, request.effort)
    meaning = meaning_of(search.job) if len(piece.code) >= SHORTEST_IDIOM else None
    recalled = _recalled(piece, request.stored, options)
    best = SliceOutcome(request.number, request.effort, *recalled, meaning)
    like, least = [], best.proved.gain if best.proved else 0
    if request.donor:
        with contextlib.suppress(UnsupportedError):
            donor = Slice.of(request.donor.key).job(options)
            like.append(carried_over(unpacked(request.donor.rewrite), donor, search.job))
    rewrite = (
        search.search(request.effort, max(least, piece.excused), like) if request.effort else None
    )
    if rewrite is None:
        return best
    if meaning and not any(each.loads for each in piece.usages):
        best = best._replace(donor=Donor(request.key, tuple(map(packed, rewrite))))
    solution = _smallest(piece, rewrite, search.gain(rewrite), options)
    proved = _proved(*_canonical(piece, solution), options)
    is_better = proved and proved.gain > least
    return best._replace(solution=solution, proved=proved) if is_better else best


def _recalled(
    piece: Slice, stored: Any, options: Options
) -> tuple[Solution | None, ProvedRewrite | None]:
    try:
        solution = Solution(*as_tuples(stored)) if stored else None
        proved = solution and _proved(*_canonical(piece, solution), options)
    except Exception as error:  # the store may hold anything
        _log.info("a stored rewrite is dropped: %s", error)
        return None, None
    return (solution, proved) if proved else (None, None)


def _smallest(piece: Slice, rewrite: Program, gain: float, options: Options) -> Solution:
    """Takes out one instruction after another, as long as most of the gain stays."""
    dropped: list[int] = []
    least, index = max(SHARE_OF_GAIN * gain, piece.excused), len(piece.code) - 1
    while index >= 0 and len(piece.code) > 1:
        found = None
        if smaller := piece.without(index):
            taken = piece.code[index][0]
            body = rewrite.instructions
            like = [
                Program(body[:n] + body[n + 1 :])
                for n, each in enumerate(body)
                if each.mnemonic == taken
            ]
            found = SliceSearch(smaller, options).search(_CUTTING_STEPS, least, [*like, rewrite])
        if smaller and found is not None:
            dropped.append(index)
            piece, rewrite, index = smaller, found, len(smaller.code)
        index -= 1
    needs_widths = bool(piece.widths) and not SliceSearch(
        piece._replace(widths=()), options
    ).proves(rewrite)
    return Solution(tuple(dropped), needs_widths, tuple(map(packed, rewrite)))


def _canonical(piece: Slice, solution: Solution) -> tuple[Slice, Code]:
    for index in solution.dropped:
        smaller = piece.without(index)
        assert smaller
        piece = smaller
    piece = piece if solution.needs_widths else piece._replace(widths=())
    names = renaming_of(unpacked(piece.code + solution.rewrite).instructions)
    return piece.renamed(names), renamed(solution.rewrite, names)


@lru_cache(maxsize=1 << 12)
def _proved(target: Slice, code: Code, options: Options) -> ProvedRewrite | None:
    """Of the very texts that the report shows."""
    search, rewrite = SliceSearch(target, options), unpacked(code)
    job = search.job
    before, after = job.costs(job.target), job.costs(rewrite)
    if not ((gain := search.gain(rewrite)) and search.proves(rewrite)):
        return None
    try:
        family = outline_of(with_plain_accesses(lift(job.target, job.contract)))
    except UnsupportedError:
        family = " ".join(each.form.name for each in job.target)
    if before.instructions < SHORTEST_IDIOM:  # its graph may not show what is wasted
        family += str(sorted(map(operation_of, job.target)))
    syntax = Syntax(options.syntax or Syntax.INTEL)
    texts = text_of_code(job.target, syntax), text_of_code(rewrite, syntax)
    return ProvedRewrite(target, code, texts, before, after, gain, family)
