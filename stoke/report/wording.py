"""The phrases and figures that every kind of report shares."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from stoke.isa.code.goal import Goal
from stoke.isa.forms.registers import FLAGS, GENERAL, MASKS, VECTOR
from stoke.isa.measure.measurement import Comparison, Figure
from stoke.ratios import gain_of, ratio_of, ratio_to_target
from stoke.result import LONG, Gain, Listing, ModelUse, Proof, Result, Round, Status, Terms
from stoke.search.attempts import Attempt, ProofStatus
from stoke.search.statistics import SearchStatistics

_GROUPS = {
    "every general register": [name for name in GENERAL if name != "rsp"],
    "every vector register": VECTOR,
    "every mask register": MASKS,
    "every flag": FLAGS,
}
_MOST_REGION_ROWS = 12
_GAINS: dict[Gain | None, str] = {
    Gain.FASTER: "faster as measured",
    Gain.MODELLED: "a modelled gain",
}
_LIMITS = {"chain": "the longest chain of dependencies", "front end": "the front end"}
_MEMORY = {
    "ordinary": "ordinary (accesses may be merged, reordered or dropped)",
    "ordered": "ordered (accesses keep their order and width)",
}


def printable(text: str) -> str:
    """A user's text with control characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(
        ascii(each)[1:-1] if each != "\n" and unicodedata.category(each)[0] == "C" else each
        for each in text.expandtabs(4)
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cycles(value: float) -> str:
    return f"{value:.2f}"


def with_spread(figure: Figure) -> str:
    return f"{cycles(figure.cycles)} ±{cycles(figure.spread)}"


def ratio_meaning(goal: Goal) -> str:
    if goal is Goal.SPEED:
        return "a speed-up is the geometric mean of those in latency and in throughput"
    return f"a ratio is how many times better the rewrite is in {goal}"


def headline(result: Result) -> str:
    """What was gained, in one line."""
    before, after, goal = result.target, result.rewrite, result.goal
    if not before or not after:
        return result.error or ""
    if result.status is not Status.IMPROVED:
        return "nothing better was found" + _in_regions(result)
    size, gain = _sizes(goal, before, after), gain_of(result)
    if gain is Gain.LOWERED:
        return f"{size}; it now keeps to --march"
    if result.regions:
        improved = sum(each.rewrite is not None for each in result.regions)
        return f"{improved} of {_all_regions(result)}; {size}; {_GAINS.get(gain, gain)}"
    timed = goal if goal.is_timed else Goal.SPEED
    ratio = ratio_to_target(result, timed)
    assert ratio
    how = "by the model" if ratio.is_modelled else "as measured"
    if gain is Gain.SHORTER:
        return f"{size}; shorter" + (f", and a tie in {goal} {how}" if goal.is_timed else "")
    if ratio.outcome is not Comparison.BETTER:
        return f"{size}; a gain over its loop as timed unrolled"
    claim = "as fast" if ratio.is_modelled else "faster"
    claim += "" if timed is Goal.SPEED else f" in {timed}"
    times = _times(before, after, is_modelled=ratio.is_modelled)
    return f"{size}; {ratio.value:.2f}x {claim} {how}; {times}"


def _sizes(goal: Goal, before: Listing, after: Listing) -> str:
    unit = "bytes" if goal is Goal.BYTES else "instructions"
    return f"{getattr(before, unit)} -> {getattr(after, unit)} {unit}"


def _times(before: Listing, after: Listing, *, is_modelled: bool) -> str:
    old, new = (
        each.measured.applied_to(each.modelled)
        if each.measured and not is_modelled
        else each.modelled
        for each in (before, after)
    )
    latency = f"latency {cycles(old.latency)} -> {cycles(new.latency)}"
    return f"{latency}, throughput {cycles(old.throughput)} -> {cycles(new.throughput)} cycles"


def _rounds(before: Round, after: Round | None) -> str:
    rounds = [before, after] if after else [before]
    measured = [each.measured.cycles for each in rounds if each.measured]
    is_measured = len(measured) == len(rounds)
    figures = map(cycles, measured if is_measured else (each.modelled for each in rounds))
    return (
        f"{' -> '.join(figures)} cycles a round {'as measured' if is_measured else 'by the model'}"
    )


def _in_regions(result: Result) -> str:
    searched = sum(each.status != "skipped" for each in result.regions)
    return f" in {searched} of {_all_regions(result)}" if result.regions else ""


def _all_regions(result: Result) -> str:
    return counted(len(result.regions) + result.unlisted_regions, "region")


def region_rows(result: Result) -> list[tuple[str, str]]:
    """A verdict for each region, but one for all that were skipped, or of many, unchanged."""
    searched = [each for each in result.regions if each.status != "skipped"]
    notable = [each for each in searched if each.rewrite or each.reason]
    rows = []
    for each in searched if len(searched) <= _MOST_REGION_ROWS else notable:
        loops = f", {counted(each.depth, 'loop')} deep" if each.depth else ""
        loops += ", unrolled" if each.is_unrolled else ""
        rounds = f"; {_rounds(each.round_before, each.round_after)}" if each.round_before else ""
        detail = counted(each.target.instructions, "instruction") + rounds + loops
        if each.rewrite and each.proof:
            detail = _sizes(result.goal, each.target, each.rewrite) + rounds
            if result.goal.is_timed and not rounds:
                is_modelled = ratio_of(result.goal, each.target, each.rewrite).is_modelled
                how = "by the model" if is_modelled else "timed on its own"
                detail += f"; {_times(each.target, each.rewrite, is_modelled=is_modelled)} {how}"
            detail += f"{loops}; proved ({each.proof.step})"
        elif each.reason:
            preface = "a rewrite is proved, but " if each.status == Status.UNCHANGED else ""
            detail += f"; {preface}{each.reason}"
        rows.append((f"at +{each.offset:#x}", f"{each.status}: {detail}"))
    if unchanged := len(searched) - len(rows):
        rows.append(("unchanged", counted(unchanged, "region")))
    if skipped := len(result.regions) + result.unlisted_regions - len(searched):
        rows.append(("skipped", f"{counted(skipped, 'region')}, which a larger budget would reach"))
    return rows


def bound_rows(result: Result) -> list[tuple[str, str]]:
    """What limits long code, and how far it is from that limit."""
    code, rows = result.rewrite, []
    if not (code and result.target) or max(code.instructions, result.target.instructions) <= LONG:
        return []
    costs = code.measured.applied_to(code.modelled) if code.measured else code.modelled
    for bound in result.bounds:
        cause = _LIMITS.get(bound.kind, f"the {bound.ports} ports")
        excess = getattr(costs, bound.figure) / max(bound.cycles, 0.01) - 1
        distance = f"{abs(excess):.0%} {'over' if excess >= 0 else 'under'} that"
        how = "measures" if code.measured else "is modelled at"
        limit = f"{cause}, {cycles(bound.cycles)} cycles by the model"
        rows.append(("bound", f"{bound.figure}: {limit}; the code {how} {distance}"))
    return rows


def outcome_rows(result: Result) -> list[tuple[str, str]]:
    rows = region_rows(result) + bound_rows(result)
    if proof := result.proof:
        rows.append(("proof", f"proved equivalent ({proof.step}, {proof.seconds:.2f} s)"))
        rows += proof_notes(proof)
    if result.search:
        origin = f"; found by {result.origin}" if result.status is Status.IMPROVED else ""
        rows.append(("search", _search_text(result.search) + origin))
    starts = [each for each in result.attempts if each.origin == "start"]
    rows += [("start", f"{each.outcome}: {each.detail}") for each in starts]
    if result.model:
        rows += [("model", line) for line in model_lines(result.model, result.attempts)]
    rows += [("note", note) for note in _notes(result)]
    return rows + [("wrote", path) for path in (result.output, result.patch) if path]


def proof_notes(proof: Proof) -> list[tuple[str, str]]:
    if proof.witness != "none":
        return []
    cause = "neither Unicorn nor this CPU can run its vector instructions"
    cause = "no test ran it to its end" if proof.step.startswith("induction") else cause
    return [("note", f"only the proof stands behind this: {cause}")]


def model_lines(use: ModelUse, attempts: Sequence[Attempt]) -> list[str]:
    """What a language model cost and how its answers fared; then each cause of a failed request."""
    own = [each for each in attempts if each.origin == "model"]
    counts = Counter(each.outcome for each in own)
    spent = f"{use.name}: {counted(use.requests, 'request')}, {counted(use.tokens, 'token')}"
    fared = ", ".join(f"{counts[each]:,} {each}" for each in ProofStatus if counts[each])
    failures = (
        f"{each.outcome}: {each.detail}" for each in own if each.outcome is ProofStatus.UNANSWERED
    )
    return [f"{spent}; {fared}" if fared else spent, *dict.fromkeys(failures)]


def _search_text(search: SearchStatistics) -> str:
    text = f"{counted(search.proposals, 'proposal')} in {search.elapsed:.1f} s"
    outcomes = {"refuted": search.refuted, "undecided": search.undecided}
    parts = [f"{counted(count, 'candidate')} {word}" for word, count in outcomes.items() if count]
    return ", ".join([text, *parts])


def _notes(result: Result) -> list[str]:
    """What a reader should know of how the result came about."""
    found = []
    if result.interrupted:
        found.append("interrupted: this is the best that was proved by then")
    found += result.search.errors if result.search else ()
    if result.aliases:
        found.append(f"the same code is also called {', '.join(result.aliases)}")
    if result.regions:
        found.append("latency and throughput are the model's sums over the regions, each run once")
    if result.is_unrolled:
        found.append("the target's loops are proved to end soon, and are timed as unrolled")
    if result.left_out:
        found.append(f"it is left out of the whole file: {result.left_out}")
    if result.refused:
        found.append(f"a rewrite is proved, but {result.refused}")
    if result.not_written:
        found.append(result.not_written)
    if result.not_measured and result.goal.is_timed:
        found.append(f"the model alone decided: {result.not_measured}")
    elif result.not_measured:
        found.append(f"not timed: {result.not_measured}")
    if result.target and result.target.measured and result.target.measured.latency.shared_core:
        found.append("another thread shared the core, so the measured cycles read high")
    if result.slower_finalists:
        count = counted(result.slower_finalists, "proved rewrite")
        found.append(f"{count} that the model prefers to the target measured slower")
    if (speed := ratio_to_target(result, Goal.SPEED)) and speed.outcome is Comparison.WORSE:
        how = "by the model" if speed.is_modelled else "as measured"
        found.append(f"the rewrite is slower overall {how}")
    return found


def contract_rows(terms: Terms) -> list[tuple[str, str]]:
    rows = [("signature", f"{terms.signature}, {terms.abi}")] if terms.signature else []
    rows += [("live out", _registers(terms.live_out) or "no register")]
    rows += [("preserved", _registers(terms.preserved))]
    rows += [("memory", _MEMORY.get(terms.memory, terms.memory))]
    rows += [("dead stack", terms.dead_stack)]
    rows += [("because", text) for text in terms.evidence]
    rows += [("assuming", text) for text in terms.assumptions]
    if terms.features:
        extensions = [each for each in terms.features if each != "sse2"]
        rows.append(("may use", ", ".join(["baseline x86-64", *extensions])))
    rows += [("cautious", f"{each.default}; relax with {each.option}") for each in terms.cautions]
    return rows


def _registers(names: Sequence[str]) -> str:
    groups = {title: group for title, group in _GROUPS.items() if set(group) <= set(names)}
    grouped = {name for group in groups.values() for name in group}
    return ", ".join([*groups, *(name for name in names if name not in grouped)])
