"""A run as CSV, one row a function."""

import csv
import io
import re

from stoke.ratios import gain_of
from stoke.report.figures import FIGURES, figure_of
from stoke.report.gains import TARGET, Standings, code_of, verdict_on
from stoke.report.run import Run
from stoke.report.wording import printable
from stoke.result import Result

_FORMULA = re.compile(r"\s*[=+\-@]")


def spreadsheet_of(run: Run) -> str:
    standings, sheet = Standings.of(run.results), io.StringIO()
    writer = csv.writer(sheet)
    for index, result in enumerate(run.results):
        row = _row(result, standings)
        if index == 0:
            writer.writerow(re.sub(r"\W+", "_", title).strip("_") for title in row)
        writer.writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in row.values())
    return sheet.getvalue()


def _row(result: Result, standings: Standings) -> dict[str, str | float | None]:
    row: dict[str, str | float | None] = {"name": result.name, "file": result.file}
    row["status"] = result.status.value
    ratios = {rival: standings.ratio(result, rival) for rival in standings.rivals}
    for rival, ratio in ratios.items():
        row[f"speedup vs {rival}"] = round(ratio.value, 3) if ratio else None
        row[f"verdict vs {rival}"] = verdict_on(standings.goal, ratio) if ratio else None
    codes = {TARGET: result.target, "rewrite": result.rewrite}
    for label, code in (codes | {each: code_of(result, each) for each in standings.rivals}).items():
        row |= {f"{label} {figure}": figure_of(code, figure) for figure in FIGURES}
    row |= {"origin": result.origin, "proof": result.proof.step if result.proof else None}
    row |= {"output": result.output, "error": result.error, "gain": gain_of(result)}
    exact = "measured" if standings.goal.is_timed else "counted"
    for rival, ratio in ratios.items():
        row[f"basis vs {rival}"] = ("modelled" if ratio.is_modelled else exact) if ratio else None
    return row | {"aliases": " ".join(result.aliases)}


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; a leading quote stops that."""
    text = printable(cell).replace("\n", " ")
    return f"'{text}" if _FORMULA.match(text) else text
