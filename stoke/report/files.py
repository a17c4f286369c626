"""The reports that a batch leaves in its folder."""

from stoke.report.page import page_of
from stoke.report.run import Run
from stoke.report.spreadsheet import spreadsheet_of
from stoke.result import json_of

JSON, CSV, PAGE = REPORTS = ("results.json", "results.csv", "report.html")


def reports_of(run: Run) -> dict[str, bytes]:
    """The contents of each, by its name."""
    texts = {JSON: json_of(run) + "\n", CSV: spreadsheet_of(run), PAGE: page_of(run)}
    return {name: text.encode() for name, text in texts.items()}
