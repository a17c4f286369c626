"""Every form past AVX2, with random masks, in the interpreter and in one other place.

python tests/benchmarks/extended_forms.py {cpu,bochs,kernels,z3} [--every 1] [--states 4]

The CPU and Bochs also show which bytes a masked access may fault on.
"""

import argparse
import runpy
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[1] / "conftest.py"))

import bochs  # noqa: E402

from support import extended  # noqa: E402
from support.kernels import in_kernels  # noqa: E402
from support.witnesses import disagreements, in_z3, on_the_cpu  # noqa: E402

WITNESSES = {"cpu": on_the_cpu, "bochs": on_the_cpu, "kernels": in_kernels, "z3": in_z3}
FORMS_AT_ONCE = 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("witness", choices=WITNESSES)
    parser.add_argument("--every", type=int, default=1, help="take one form in so many")
    parser.add_argument("--only", default="", help="the mnemonics that start so")
    parser.add_argument("--states", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    forms = [x for x in extended.every_form() if x.mnemonic.startswith(given.only)][:: given.every]
    witness, ran, wrong, excused = WITNESSES[given.witness], set(), 0, Counter()
    with bochs.as_host() if given.witness == "bochs" else nullcontext():
        for start in range(0, len(forms), FORMS_AT_ONCE):
            some = forms[start : start + FORMS_AT_ONCE]
            trials = [
                x for form in some for x in extended.trials_of(form, given.seed, given.states)
            ]
            outcomes = witness(trials)
            lines = disagreements(trials, outcomes, sees_accesses=witness is in_z3)
            if witness is on_the_cpu:
                masked = [x for x in some if x.is_masked and x.memory_position is not None]
                lines += extended.wrong_footprints(masked, given.seed)
            ran.update(
                x.program.instructions[0].form for x, y in zip(trials, outcomes, strict=True) if y
            )
            if given.witness == "bochs":
                excused.update(filter(None, map(bochs.known_difference, lines)))
                lines = [each for each in lines if not bochs.known_difference(each)]
            wrong += len(lines)
            print(*lines, sep="\n", end="\n" * bool(lines), flush=True)
    print(f"{len(ran):,} of {len(forms):,} forms ran, with {wrong} disagreements")
    for why, count in excused.items():
        print(f"and {count} with Bochs, since {why}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
