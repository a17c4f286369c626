"""`stoke compare` wrote released.json in 0.1.0, and format1.json before. Both must always open."""

import csv
import io
import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from rich.console import Console

from stoke.isa.code.goal import Goal
from stoke.isa.errors import InputError
from stoke.report.files import reports_of
from stoke.report.gains import Standings
from stoke.report.page import chart_of, page_of
from stoke.report.run import Run
from stoke.report.spreadsheet import spreadsheet_of
from stoke.report.table import run_view
from stoke.report.terminal import result_view
from stoke.result import Bottleneck, Result, Status, json_of
from support.browser import needs_chromium, seen_in_browser

STORED = Run.load(Path(__file__).with_name("format1.json"))
HOSTILE = "=1+1</script><img src=x onerror=\"document.title='run'\">[red]\x1b[2J\udc80"


def with_hostile_text(run):
    renamed = replace(run.results[2], name=HOSTILE, file=HOSTILE)
    failed = Result(name="@bad", status=Status.ERROR, error=HOSTILE)
    return replace(run, results=(*run.results, renamed, failed))


def text_of(view, width):
    console = Console(file=io.StringIO(), width=width)
    console.print(view)
    return console.file.getvalue()


def table_text(run, width):
    return text_of(run_view(run), width)


def test_the_stored_format_opens_and_is_written_back_whole(tmp_path):
    p23 = STORED.results[2]
    assert (p23.name, p23.rewrite.asm) == ("p23", "popcnt eax, edi\nret\n")
    assert p23.rewrite.measured.latency.cycles == pytest.approx(1, abs=0.1)
    run = with_hostile_text(STORED)
    for name, content in reports_of(run).items():
        (tmp_path / name).write_bytes(content)
    assert Run.load(tmp_path / "results.json") == run


def test_a_file_of_the_first_release_opens_with_every_field():
    path = Path(__file__).with_name("released.json")

    def is_within(old, new):
        if isinstance(old, dict):
            return all(is_within(value, new[name]) for name, value in old.items())
        if isinstance(old, list):
            return all(is_within(*pair) for pair in zip(old, new, strict=True))
        return old == new

    run = Run.load(path)
    assert is_within(json.loads(path.read_text()), json.loads(json_of(run)))
    assert run.results[3].regions
    assert "popcnt" in page_of(run)


@pytest.mark.parametrize("text", ['{"format": 2, "results": []}', '{"format": 1}', "[", "[]"])
def test_another_format_is_refused(tmp_path, text):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(InputError, match="cannot read it"):
        Run.load(tmp_path / "results.json")


def test_ties_losses_and_failures_count_as_such():
    standings = Standings.of(STORED.results)
    assert list(map(standings.verdict, STORED.results)) == ["tie", "tie", "win", "unsupported"]
    _, gcc, clang, best = standings.totals()
    assert (gcc.tally, clang.tally) == ("1 win, 2 ties, 0 losses", "1 win, 1 tie, 1 loss")
    assert (best.rival, best.tally) == ("the better compiler", clang.tally)
    # Latencies: p02 2 -> 2, p09 2 -> 3 and p23 14 -> 1.
    assert clang.means[Goal.LATENCY].value == pytest.approx((1 * 2 / 3 * 14) ** (1 / 3), rel=0.01)
    both = clang.means[Goal.LATENCY].value * clang.means[Goal.THROUGHPUT].value
    assert clang.means[Goal.SPEED].value == pytest.approx(both**0.5, rel=0.01)


def with_long_kernel(run):
    p23 = run.results[2]
    longer = [replace(b, code=replace(b.code, instructions=300)) for b in p23.baselines]
    rewrite = replace(p23.rewrite, instructions=200, asm="adc rax, rdx\n" * 200)
    bounds = Bottleneck("latency", "chain", 0.5), Bottleneck("throughput", "port", 0.2, "multiply")
    kernel = replace(p23, name="kernel", baselines=tuple(longer), rewrite=rewrite, bounds=bounds)
    return replace(run, results=(kernel, *run.results))


def test_long_kernels_are_reported_apart():
    run = with_long_kernel(STORED)
    short, long = Standings.of(run.results).groups()
    assert short.totals() == Standings.of(STORED.results).totals()
    assert [each.tally for each in long.totals()] == ["1 win, 0 ties, 0 losses"] * 4
    for text in table_text(run, 300), page_of(run):
        assert text.index("4 short functions: ") < text.index("1 long kernel: 1 improved")


def test_long_code_shows_its_bounds_and_is_listed_on_request():
    brief, full = (
        text_of(result_view(with_long_kernel(STORED).results[0], in_full=each), 200)
        for each in (False, True)
    )
    assert (brief.count("adc"), full.count("adc")) == (0, 200)
    assert re.search(r"latency: the longest chain .* 0.50 cycles .* measures 10\d% over", brief)
    assert "throughput: the multiply ports" in brief


def test_the_table_drops_columns_rather_than_digits():
    wide, narrow = table_text(STORED, 300), table_text(STORED, 80)
    assert "31 / 20 / 20 / 1" in " ".join(wide.split())
    assert re.search(r"p23 +20 / 1 .*x +win", narrow)
    assert "…" not in narrow


def test_text_stays_text_in_a_terminal_a_spreadsheet_and_the_chart():
    run = with_hostile_text(STORED)
    assert "[red]\\x1b[2J" in table_text(run, 300)
    rows = list(csv.DictReader(io.StringIO(spreadsheet_of(run))))
    assert [row["name"][:5] for row in rows[-2:]] == ["'=1+1", "'@bad"]
    assert rows[-1]["error"].startswith("'=")
    assert rows[2]["gcc_O3_instructions"] == "20"
    texts = list(ElementTree.fromstring(chart_of(run)).itertext())
    assert "p23" in texts
    assert any(text.startswith("=1+1</script>") for text in texts)


def test_a_page_of_nothing_but_failures():
    assert "vmovd" in page_of(replace(STORED, results=STORED.results[3:]))


PROBE = """<script>
const names = () => [...document.querySelectorAll("tbody a")].map((a) => a.textContent.slice(0, 5));
const press = (column) => document.querySelectorAll("th button")[column].click();
const seen = { title: document.title, images: document.images.length };
seen.remote = document.querySelectorAll("[src], link, a:not([href^='#'])").length;
seen.bars = [...document.querySelectorAll(".bar.better")].map((bar) => bar.getBBox().width);
seen.histories = document.querySelectorAll(".history .cost").length;
seen.hasName = document.body.innerText.includes("<img src=x");
press(4); seen.descending = names();
press(4); seen.ascending = names();
document.body.textContent = "SEEN" + JSON.stringify(seen) + "END";
</script>"""


@needs_chromium
def test_the_page_in_a_browser(tmp_path):
    seen = seen_in_browser(page_of(with_hostile_text(STORED)) + PROBE, tmp_path)
    assert seen["title"].startswith("stoke compare")
    assert (seen["images"], seen["remote"], seen["hasName"], seen["histories"]) == (0, 0, True, 4)
    assert min(seen["bars"]) > 100
    assert seen["descending"] == ["p23", "=1+1<", "p02", "p09", "saxpy", "@bad"]
    assert seen["ascending"] == ["p09", "p02", "p23", "=1+1<", "saxpy", "@bad"]
