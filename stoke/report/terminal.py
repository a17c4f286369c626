"""One result, laid out for a terminal. A user's text only ever enters as `Text`, never markup."""

from collections.abc import Iterable
from itertools import zip_longest

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from stoke.report import wording
from stoke.result import LONG, Answer, Counterexample, Listing, Result, Status, Terms, Verification

STYLES: dict[str, str] = {
    Status.IMPROVED: "bold green",
    Status.UNCHANGED: "bold",
    Status.UNSUPPORTED: "bold yellow",
    Status.ERROR: "bold red",
    Answer.PROVED: "bold green",
    Answer.DIFFERS: "bold red",
    Answer.UNDECIDED: "bold yellow",
}
_RULES = {
    "value": "a live output differs",
    "fault": "the rewrite faults where the target does not",
    "footprint": "the rewrite touches memory that the target does not",
    "order": "the memory accesses differ in order or width",
    "undefined": "a live output depends on an undefined result",
    "call": "the calls differ",
}
_GAP = Text()
_PAGE_WIDTH = 100


def plain(text: str, style: str = "") -> Text:
    return Text(wording.printable(text), style)


def result_view(result: Result, *, in_full: bool = False) -> RenderableType:
    """Long code is listed only `in_full`."""
    assert result.target and result.rewrite and result.contract
    is_improved = result.status is Status.IMPROVED
    codes = {"target": result.target} | ({"rewrite": result.rewrite} if is_improved else {})
    rows = wording.outcome_rows(result)
    verdict = _verdict(result.name, result.status, wording.headline(result))
    return Group(_body(codes, result.cpu, result.contract, in_full), _facts(rows), _GAP, verdict)


def result_text(result: Result) -> str:
    console = Console(width=_PAGE_WIDTH, color_system=None, force_jupyter=False, highlight=False)
    with console.capture() as capture:
        console.print(result_view(result, in_full=True))
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


def verification_view(report: Verification, *, in_full: bool = False) -> RenderableType:
    codes = {"target": report.target, "rewrite": report.rewrite}
    rows, text = [], report.reason or ""
    if report.proof:
        text = f"the rewrite is equivalent ({report.proof.step}, {report.proof.seconds:.2f} s)"
        rows = wording.proof_notes(report.proof)
    elif example := report.counterexample:
        rows, text = _example_rows(example), f"not equivalent, as {_RULES[example.rule]}"
    rows += [("note", report.penalty)] if report.penalty else []
    rows += [("hint", report.remedy)] if report.remedy else []
    if report.leak:
        rows.append(("timing", report.leak))
        text += "; it breaks the timing rule"
    body = _body(codes, report.cpu, report.contract, in_full)
    facts: list[RenderableType] = [_facts(rows), _GAP] if rows else []
    return Group(body, *facts, _verdict(report.name, report.status, text))


def _body(codes: dict[str, Listing], cpu: str | None, terms: Terms, in_full: bool) -> Group:
    is_listed = in_full or all(each.instructions <= LONG for each in codes.values())
    listings = _listings(codes) if is_listed else plain("--listing shows the code", "dim")
    return Group(
        listings, _GAP, _costs(codes, cpu), _GAP, _facts(wording.contract_rows(terms)), _GAP
    )


def _verdict(name: str, status: str, text: str) -> Text:
    return Text.assemble(plain(name, "bold"), ": ", (status, STYLES[status]), ": ", plain(text))


def _listings(codes: dict[str, Listing]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 2))
    for title in codes:
        table.add_column(title, overflow="fold", min_width=24)
    for lines in zip_longest(*(code.asm.splitlines() for code in codes.values()), fillvalue=""):
        table.add_row(*map(_instruction, lines))
    return table


def _instruction(line: str) -> Text:
    text = plain(line)
    text.highlight_regex(r"^[a-z]\w*", "cyan")
    return text


def _costs(codes: dict[str, Listing], cpu: str | None) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 2))
    table.add_column(style="dim", overflow="fold")
    for title in codes:
        table.add_column(title, justify="right", overflow="fold")
    listings, model = codes.values(), f"cycles, {cpu} model"
    table.add_row("instructions", *(str(each.instructions) for each in listings))
    table.add_row("bytes", *(str(each.bytes) for each in listings))
    table.add_row(f"latency ({model})", *(wording.cycles(each.latency) for each in listings))
    table.add_row(f"throughput ({model})", *(wording.cycles(each.throughput) for each in listings))
    measured = [each.measured for each in listings if each.measured]
    if len(measured) == len(codes):
        latencies = (wording.with_spread(each.latency) for each in measured)
        throughputs = (wording.with_spread(each.throughput) for each in measured)
        table.add_row("latency (cycles, measured)", *latencies)
        table.add_row("throughput (cycles, measured)", *throughputs)
    return table


def _example_rows(example: Counterexample) -> list[tuple[str, str]]:
    inputs = [f"{name} = {_lanes(name, x)}" for name, x in example.inputs.items()] or ["any"]
    return [
        ("rule", example.rule),
        *(("" if index else "input", text) for index, text in enumerate(inputs)),
        *([("round", f"{example.round:,}")] if example.round else []),
        ("target", f"{example.place}: {_lanes(example.place, example.target)}"),
        ("rewrite", f"{example.place}: {_lanes(example.place, example.rewrite)}"),
    ]


def _lanes(place: str, value: str) -> str:
    """A vector in groups of 32 bits, so that lanes line up. Any other value stays as it is."""
    if not (place.startswith(("xmm", "ymm", "zmm")) and value.startswith("0x")):
        return value
    number = int(value, 16)
    least = max({"y": 256, "z": 512}.get(place[0], 32), number.bit_length())
    digits = f"{number:0{(1 << (least - 1).bit_length()) // 4}x}"
    return "0x" + "_".join(digits[start : start + 8] for start in range(0, len(digits), 8))


def _facts(rows: Iterable[tuple[str, str]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", min_width=10, no_wrap=True)
    table.add_column(overflow="fold")
    for title, text in rows:
        table.add_row(title, plain(text))
    return table
