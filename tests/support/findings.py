"""Checks of a scan's findings that start from their texts, as a reader of the report would."""

import stoke
from stoke.cli.arguments import options_of, parse
from stoke.isa.forms.features import features_of
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.native import can_run_natively, run_natively
from stoke.pipeline.plan import whole_for
from stoke.read.source import read_text


def options_for(finding):
    words = ["verify", "a", "b", *finding.options, "--no-measure", "--iterations", "50000"]
    return options_of(parse(words))


def verified(finding):
    codes = stoke.Code(finding.target, "a.s"), stoke.Code(finding.rewrite, "b.s")
    return stoke.verify(*codes, options_for(finding)).proved


def runs_alike(finding):
    """On the CPU, or None if it cannot run there."""
    options = options_for(finding)
    old, new = (
        whole_for(read_text(text, "a.s", options.reading), None, options).part.job
        for text in (finding.target, finding.rewrite)
    )
    if not (can_run_natively() and old.features | new.features <= features_of("native")):
        return None
    cases = generate_cases(old.target, old.contract, 64, seed=1)
    outcomes = run_natively([(each.target, case) for case in cases for each in (old, new)])
    seen = [
        each
        and (
            each.faulted,
            each.written,
            [each.registers[at] & bits for at, bits in old.contract.live_out.items()],
        )
        for each in outcomes
    ]
    pairs = [(a, b) for a, b in zip(seen[::2], seen[1::2], strict=True) if a and b and not a[0]]
    return all(a == b for a, b in pairs) if pairs else None
