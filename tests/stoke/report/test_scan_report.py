"""findings.json as it was released, and the page that shows it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from stoke.isa.errors import InputError
from stoke.report.findings import Occurrence, ScanReport
from stoke.report.page import scan_page_of
from stoke.result import json_of
from support.browser import needs_chromium, seen_in_browser
from support.findings import verified

RELEASED = Path(__file__).with_name("findings1.json")
HOSTILE = "</script><img src=x onerror=\"document.title='run'\">\n```\x1b[2J\udc80"
PROBE = """<script>
const titles = () =>
  [...document.querySelectorAll("#findings h3 span")].map((e) => parseInt(e.textContent));
const enter = (id, value) => {
  byId(id).value = value;
  byId(id).dispatchEvent(new Event("input"));
};
const seen = { atFirst: titles().length, elements: document.querySelectorAll("*").length };
seen.hasName = byId("findings").textContent.includes("<img src=x");
byId("more").click();
seen.afterMore = titles().length;
enter("order", "count");
seen.byCount = titles().slice(0, 2);
enter("filter", "F7777 .c:");
seen.filtered = [titles(), byId("tally").textContent, byId("more").hidden];
Object.assign(seen, { title: document.title, images: document.images.length });
document.body.textContent = "SE" + "EN" + JSON.stringify(seen) + "E" + "ND";
</script>"""


def test_a_released_file_loads_with_every_field_and_its_findings_hold():
    report = ScanReport.load(RELEASED)
    old, new = json.loads(RELEASED.read_text()), json.loads(json_of(report))
    assert old["findings"][0].items() <= new["findings"][0].items()
    assert all(new[name] == value for name, value in old.items() if name != "findings")
    assert all(map(verified, report.findings))


def test_only_the_documented_fields_are_needed_and_later_ones_are_passed_over(tmp_path):
    finding = {"target": "nop", "rewrite": "nop", "options": [], "count": 1, "later": 1}
    finding["places"] = [{"file": "libz.so.1", "function": "deflate", "address": 0}]
    least = {"format": 1, "instructions": 0, "searched": 0, "from_store": 0, "findings": [finding]}
    (file := tmp_path / "findings.json").write_text(json.dumps(least))
    assert "deflate" in scan_page_of(ScanReport.load(file))
    file.write_text(json.dumps(least | {"format": 2}))
    with pytest.raises(InputError, match="its format is 2"):
        ScanReport.load(file)


def test_names_cannot_leave_their_block_of_markdown():
    finding = replace(
        ScanReport.load(RELEASED).findings[0], places=(Occurrence(HOSTILE, HOSTILE, 1),)
    )
    (line,) = (each for each in finding.markdown.splitlines() if "img" in each)
    assert line.startswith("    ")
    assert line.isprintable()


@needs_chromium
def test_ten_thousand_findings_in_a_browser(tmp_path):
    report = ScanReport.load(RELEASED)
    findings = [
        replace(
            report.findings[0],
            count=n % 9000,
            score=-n,
            places=(Occurrence(HOSTILE, f"f{n}", n, n, "a.c:1"),),
        )
        for n in range(1, 10_001)
    ]
    files = (replace(report.files[0], file=HOSTILE, error=HOSTILE),)
    seen = seen_in_browser(
        scan_page_of(replace(report, findings=findings, files=files)) + PROBE, tmp_path
    )
    assert (seen["title"], seen["images"], seen["hasName"]) == (
        "stoke scan: 10,000 findings",
        0,
        True,
    )
    assert (seen["atFirst"], seen["afterMore"], seen["byCount"]) == (50, 100, [8999, 8998])
    assert seen["filtered"] == [[7777], "1 of 10,000", True]
    assert seen["elements"] < 2000
