"""Generated C through every kind of output, with the old code run beside the new.

    python tests/benchmarks/differential.py [--cases 2000] [--first-seed 0] [--keep FOLDER]

It prints each case that fails or is refused, and then the totals. A build is known by its seed:
`--first-seed N --cases 10 --keep FOLDER` repeats one and leaves its files. The exit status is 1
after a failure, or if more than 5% are refused. Of those, `then patched` counts the functions that
could not leave their binary, but went through the `--patch` that the refusal advises.
"""

import argparse
import runpy
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))

from support.differential import FAILURES, Build  # noqa: E402

FUNCTIONS_A_BUILD = 10
MOST_REFUSED = 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()

    groups = defaultdict(Counter)
    for seed in range(
        arguments.first_seed, arguments.first_seed + arguments.cases // FUNCTIONS_A_BUILD
    ):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(arguments.keep or scratch, str(seed)).resolve()
            folder.mkdir(parents=True, exist_ok=True)
            build = Build(seed, FUNCTIONS_A_BUILD, folder)
            cases = build.run(arguments.iterations)
        for asked, case in zip(build.cases, cases, strict=True):
            counted = {"cases", case.outcome, *["rewritten"] * case.is_rewritten}
            if case.refusal:
                counted |= {"refused", *["then patched"] * (case.outcome == "same")}
            for group in ("all", build.compiler, build.form, asked.output, *set(case.unit.traits)):
                groups[group].update(counted)
            if detail := (case.detail or case.refusal).replace(f"{folder}/", ""):
                outcome = case.outcome if case.detail else "refused"
                setting = f"{build.compiler} {build.flags[0]} {build.form} {asked.output}"
                print(f"{outcome}: seed {seed} {case.unit.name}, {setting}: {detail}", flush=True)

    columns = ("cases", "rewritten", "refused", "then patched", *FAILURES)
    print(f"{'':20}" + "".join(f"{each:>15}" for each in columns))
    for group, counts in groups.items():
        print(f"{group:20}" + "".join(f"{counts[each]:15}" for each in columns))
    total = groups["all"]
    return any(total[each] for each in FAILURES) or total["refused"] > MOST_REFUSED * total["cases"]


if __name__ == "__main__":
    sys.exit(main())
