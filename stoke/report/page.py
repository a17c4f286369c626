"""A run as one HTML page that needs no network, and its chart as an image of its own."""

import shlex
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stoke.report import charts, figures, gains, wording
from stoke.report.findings import FINDINGS, MissedOptimization, ScanReport
from stoke.report.gains import Standings
from stoke.report.run import Run
from stoke.result import Listing, Result, Status

_PLACES_ON_A_PAGE = 20


def page_of(run: Run) -> str:
    page = _templates().get_template("report.html")
    numbers = {id(result): number for number, result in enumerate(run.results, 1)}
    everything = Standings.of(run.results)
    return page.render(
        run=run, everything=everything, number_of=lambda r: numbers[id(r)], listings_of=_listings_of
    )


def scan_page_of(report: ScanReport) -> str:
    cards = [_card(rank, each) for rank, each in enumerate(report.findings, 1)]
    is_sampled = any(each.samples is not None for each in report.findings)
    page = _templates().get_template("scan.html")
    return page.render(report=report, cards=cards, is_sampled=is_sampled)


def _card(rank: int, finding: MissedOptimization) -> dict[str, object]:
    """What the page's script sorts by, filters on and shows. It shows all of it as plain text."""
    shown, rest = finding.places[:_PLACES_ON_A_PAGE], finding.places[_PLACES_ON_A_PAGE:]
    facts = [f"{wording.counted(finding.count, 'place')}", f"gain {finding.gain:g}"]
    facts += [wording.counted(finding.variants, "variant")] * (finding.variants > 1)
    facts += [] if finding.samples is None else [wording.counted(finding.samples, "sample")]
    names = (name for each in rest for name in (each.file, each.function, each.source or ""))
    more = [f"and {len(rest):,} more in {FINDINGS}"] if rest else []
    return {
        **{name: getattr(finding, name) for name in ("score", "count", "gain", "samples")},
        **{name: getattr(finding, name) for name in ("target", "rewrite", "costs", "markdown")},
        "brevity": -finding.target.count("\n"),
        "title": f"{rank}. {', '.join(facts)}",
        "terms": shlex.join(finding.options),
        "rule": str(finding.rule or ""),
        "example": "".join(map(str, shown[:1])),
        "places": "\n".join([*map(str, shown), *more]),
        "elsewhere": " ".join(dict.fromkeys(names)),
    }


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
