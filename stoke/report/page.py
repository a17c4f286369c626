"""A run as one HTML page that needs no network, and its chart as an image of its own."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stoke.report import charts, figures, gains, wording
from stoke.report.gains import Standings
from stoke.report.run import Run
from stoke.result import Listing, Result, Status


def page_of(run: Run) -> str:
    page = _templates().get_template("report.html")
    numbers = {id(result): number for number, result in enumerate(run.results, 1)}
    everything = Standings.of(run.results)
    return page.render(
        run=run, everything=everything, number_of=lambda r: numbers[id(r)], listings_of=_listings_of
    )


def chart_of(run: Run) -> str:
    standings = Standings.of(run.results)
    chart = charts.speedup_chart(standings)
    return _templates().get_template("speedup.svg").render(chart=chart)


def _listings_of(result: Result) -> list[tuple[str, Listing | None, str | None]]:
    """Title, code and the cause of there being none. A build that is the target is shown once."""
    target = next((each for each in result.baselines if each.code == result.target), None)
    listings = [
        (f"{each.label} (the target)" if each is target else each.label, each.code, each.error)
        for each in result.baselines
    ]
    if target is None:
        listings.append(("target", result.target, None))
    if result.status is Status.IMPROVED:
        listings.append(("rewrite", result.rewrite, None))
    return listings


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("stoke.report"),
        autoescape=True,
        finalize=_tidied,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(charts=charts, figures=figures, gains=gains, wording=wording)
    return environment


def _tidied(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return wording.printable(value)
    return round(value, 3) if isinstance(value, float) else value
