"""Whole functions: each that was changed is proved, and no mutant of it that behaves differently.

python tests/benchmarks/loop_proofs.py ORIGINAL CHANGED [ORIGINAL CHANGED]... [--mutants 1000]

A pair is a source and what stoke wrote of it, or a library and its patched copy. A mutant counts
once Unicorn has run it beside the original and seen a difference. Only the induction is then
asked, with a few times as long as the function's own proof took. The functions get equal time.
"""

import argparse
import math
import random
import runpy
import sys
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))

from stoke import Options  # noqa: E402
from stoke.isa.code.encode import EncodingError  # noqa: E402
from stoke.isa.errors import InputError  # noqa: E402
from stoke.pipeline.plan import Uncut, pair_for  # noqa: E402
from stoke.pipeline.verification import judge  # noqa: E402
from stoke.pipeline.whole_proof import procedures_of  # noqa: E402
from stoke.read.source import read_source  # noqa: E402
from stoke.validate.induction.prover import prove  # noqa: E402
from stoke.validate.induction.trials import Tester  # noqa: E402
from stoke.validate.induction.visit import Subject  # noqa: E402
from stoke.validate.smt.solver import Solver, Stopped  # noqa: E402
from stoke.validate.verdict import Budget, Proved  # noqa: E402
from support.mutation import late_mutant, procedure_mutant  # noqa: E402

TRIALS = 8
TESTING_WORK = 20_000_000


@dataclass
class Function:
    name: str
    procedures: tuple
    contract: object
    seconds: float  # of its proof
    spent: float = 0  # on its mutants


def changed_pairs(original, changed, options):
    before, after = (read_source(each, options.reading) for each in (original, changed))
    for name in (each for each in before.names if each in after.names):
        if before.function(name).code != after.function(name).code:
            pair = pair_for(before, after, name, options)
            if isinstance(pair[0], Uncut) and outline(pair[0].cfg) != outline(pair[1].cfg):
                yield pair


def outline(cfg):
    """The same for code that has only moved."""
    steps = (each for each in cfg.steps if not each.is_padding)
    return [each.mnemonic if each.is_direct or each.uses_rip else each.text for each in steps]


def differs(subject, is_late):
    """The round in which it is seen to, or None."""
    try:
        tester = Tester(subject, 0, Solver(Budget(work=TESTING_WORK)).meter(math.inf))
        early = tester.briefly(TRIALS, shrinks=False)
        found = (not early and tester.at_length(shrinks=False)) if is_late else early
    except (Stopped, EncodingError, InputError):
        return None
    return found.round if found else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+")
    parser.add_argument("--mutants", type=int, default=1000)
    parser.add_argument("--late", type=int, default=40, help="one in so many differs late")
    parser.add_argument("--march", help="for which a source is compiled")
    parser.add_argument("--cflags")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time", type=float, default=60, help="for a function that was changed")
    parser.add_argument("--patience", type=float, default=3, help="times the proof, for a mutant")
    given = parser.parse_args()
    options = Options(time=given.time, march=given.march, cflags=given.cflags, measure=False)
    tally, proved = Counter(), []
    for original, changed in zip(given.files[::2], given.files[1::2], strict=True):
        for before, after in changed_pairs(original, changed, options):
            started, report = time.process_time(), judge((before, after))
            seconds = time.process_time() - started
            size, why = report.target.instructions, report.reason or report.counterexample or ""
            print(f"{report.name}: {report.status}, {size} instructions, {seconds:.1f} s", why)
            tally[f"functions {report.status}"] += 1
            if report.proved:
                procedures = procedures_of(before.cfg, after.cfg, before.contract)
                proved.append(Function(before.name, procedures, before.contract, seconds))

    rng = random.Random(given.seed)
    while tally["mutants"] < given.mutants:
        function, started = min(proved, key=lambda each: each.spent), time.process_time()
        is_late, (target, rewrite) = rng.randrange(given.late) == 0, function.procedures
        mutant = (late_mutant if is_late else procedure_mutant)(rewrite, rng)
        subject = Subject((target, mutant or rewrite), function.contract, Solver(Budget()))
        if mutant and (rounds := differs(subject, is_late)) is not None:
            budget = Budget(given.patience * function.seconds)
            verdict = prove(replace(subject, solver=Solver(budget)))
            tally["mutants"] += 1
            tally["only after a million rounds"] += is_late and rounds > 10**6
            tally["out of time"] += getattr(verdict, "is_out_of_budget", False)
            if isinstance(verdict, Proved):
                tally["WRONGLY PROVED"] += 1
                print(f"{function.name}: mutant {tally['mutants']} is proved")
            if not tally["mutants"] % 50:
                print(dict(tally), file=sys.stderr)
        function.spent += time.process_time() - started
    print(dict(tally))
    failures = ("WRONGLY PROVED", "functions differs", "functions undecided")
    return 1 if any(tally[each] for each in failures) else 0


if __name__ == "__main__":
    sys.exit(main())
