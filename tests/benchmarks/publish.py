"""Puts a run of `stoke compare` into the docs: its table, its chart and the README's headline.

python tests/benchmarks/publish.py DIR/results.json [CHECKOUT]
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

from stoke.report.figures import COUNTED, MEASURED, MODELLED, figure_text
from stoke.report.gains import Standings, code_of, ratio_text, verdict_on
from stoke.report.page import chart_of
from stoke.report.run import Run

CHECKOUT = Path(__file__).parents[2]
CHARTS = ("docs/speedup.svg", "docs/speedup-long.svg")


def markdown_table(titles, rows):
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def totals_table(standings):
    totals = [each for each in standings.totals() if not each.rival.endswith("-O0")]
    titles = ["against", "functions", *(f"{goal}, geometric mean" for goal in totals[0].means)]
    rows = [[each.rival, each.tally, *map(ratio_text, each.means.values())] for each in totals]
    return markdown_table(titles, rows)


def functions_table(standings):
    rivals = standings.contenders
    figures = [*COUNTED, *(MEASURED if standings.is_measured else MODELLED)]
    rows = []
    for result in standings.results:
        codes = [*(code_of(result, rival) for rival in rivals), result.rewrite]
        cells = [" / ".join(figure_text(code, figure) for code in codes) for figure in figures]
        gains = [standings.ratio(result, rival) for rival in rivals]
        cells += [
            f"{ratio_text(g)} {verdict_on(standings.goal, g)}" if g else "no code" for g in gains
        ]
        failure = [result.status, *[""] * (len(cells) - 1)]
        rows.append([result.name, *(cells if result.rewrite else failure)])
    titles = ["function", *figures, *(f"against {rival}" for rival in rivals)]
    legend = f"Each cell has {' / '.join(rivals)} / stoke. Timings are in cycles."
    return f"{legend}\n\n{markdown_table(titles, rows)}"


def replace_section(path, text):
    """Only what stands between the page's two marks."""
    marks = re.compile(r"(<!-- results -->\n).*(<!-- end of results -->)", re.DOTALL)
    page, count = marks.subn(lambda found: f"{found[1]}{text}\n{found[2]}", path.read_text())
    if count != 1:
        sys.exit(f"{path} has no marks to put the results between")
    path.write_text(page)


def main(results, checkout=CHECKOUT):
    run, root = Run.load(Path(results)), Path(checkout)
    if run.command != "compare" or not run.complete:
        sys.exit(f"{results} is not a finished run of `stoke compare`")
    setting = f"`--march {run.options['march']}`, {run.options['time']:g} s a function"
    tools = "; ".join([f"stoke {run.version}", *run.compilers])
    headlines, tables = [], [f"{tools}; on {run.machine}."]
    for standings, name in zip(Standings.of(run.results).groups(), CHARTS, strict=False):
        summary = f"{standings.counts} ({setting}).\n\n{totals_table(standings)}"
        (root / name).write_text(chart_of(replace(run, results=standings.results)), "utf-8")
        headlines += [summary, f"![Speed-ups in latency and throughput]({name})"]
        tables += [summary, functions_table(standings)]
    replace_section(root / "README.md", "\n\n".join(headlines))
    replace_section(root / "docs/benchmarks.md", "\n\n".join(tables))


if __name__ == "__main__":
    main(*sys.argv[1:])
