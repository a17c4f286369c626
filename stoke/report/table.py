"""A run as a table for a terminal, with as many columns as fit."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.table import Table
from rich.text import Text

from stoke.isa.measure.measurement import Comparison
from stoke.ratios import Ratio
from stoke.report.figures import COUNTED, FIGURES, MEASURED, MODELLED, figure_text
from stoke.report.gains import TARGET, Standings, code_of, ratio_text
from stoke.report.run import Run
from stoke.report.terminal import STYLES, plain
from stoke.report.wording import ratio_meaning

_GAIN_STYLES = {Comparison.BETTER: "green", Comparison.TIE: "dim", Comparison.WORSE: "red"}
_VERDICT_STYLES = STYLES | {"win": "bold green", "faster": "bold green", "loss": "bold red"}
_LONGEST_NAME = 24  # in a table that is short of room


def run_view(run: Run) -> RenderableType:
    first, *others = map(_GroupView, Standings.of(run.results).groups())
    return Group(first, *(part for each in others for part in (Text(), each)))


class _GroupView:
    def __init__(self, standings: Standings) -> None:
        self._standings = standings

    def __rich_console__(self, console: Console, _: ConsoleOptions) -> Iterator[RenderableType]:
        standings, roomy = self._standings, console.options.update_width(10_000)
        for figures, shown, longest_name in self._layouts():
            table = self._table(figures, shown, longest_name)
            if console.measure(table, options=roomy).maximum <= console.width:
                break
        yield table
        legend = f"figures: {' / '.join(shown)} / stoke"
        legend += "; latency and throughput in cycles" if len(figures) > 1 else ""
        yield plain(f"\n{legend}\n{ratio_meaning(standings.goal)}\n{standings.basis}", "dim")
        if failures := list(self._failures()):
            yield plain("\n" + "\n".join(failures))
        yield plain(f"\n{standings.counts}", "bold")
        yield from (plain(str(total)) for total in standings.totals())

    def _layouts(self) -> Iterator[tuple[Sequence[str], Sequence[str], int | None]]:
        standings = self._standings
        timings = MEASURED if standings.is_measured else MODELLED
        everything = FIGURES if standings.is_measured else (*COUNTED, *MODELLED)
        yield everything, standings.rivals, None
        for figures in (everything, ("instructions", *timings), ("instructions",)):
            yield figures, [standings.reference], _LONGEST_NAME

    def _table(self, figures: Sequence[str], shown: Sequence[str], longest: int | None) -> Table:
        standings = self._standings
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.add_column("function", max_width=longest, no_wrap=True)
        for title in figures:
            table.add_column(title.replace(" ", "\n"), justify="right", no_wrap=True)
        rivals = standings.rivals[standings.rivals.index(shown[0]) :]  # gcc -O0 is left out first
        for rival in rivals:
            title = "speed-up" if standings.goal.is_timed else "ratio"
            title += "" if rival == TARGET else f" vs\n{rival}"
            table.add_column(plain(title), justify="right", no_wrap=True)
        table.add_column("verdict", no_wrap=True)

        columns = [self._column(figure, shown) for figure in figures]
        for result, *cells in zip(standings.results, *columns, strict=True):
            gains = [_ratio(standings.ratio(result, rival)) for rival in rivals]
            verdict = standings.verdict(result)
            styled = Text(verdict, _VERDICT_STYLES.get(verdict, ""))
            table.add_row(plain(result.name.replace("\n", " ")), *cells, *gains, styled)
        return table

    def _column(self, figure: str, shown: Sequence[str]) -> list[str]:
        """Each cell has the figure of several programs, aligned with the cells above it."""
        results = self._standings.results
        codes = [[*(code_of(each, rival) for rival in shown), each.rewrite] for each in results]
        rows = [[figure_text(code, figure) for code in row] for row in codes]
        widths = [max(map(len, texts)) for texts in zip(*rows, strict=True)]
        return [
            " / ".join(map(str.rjust, row, widths)) if result.rewrite else ""
            for result, row in zip(results, rows, strict=True)
        ]

    def _failures(self) -> Iterator[str]:
        for result in self._standings.results:
            if result.error:
                yield f"{result.name}: {result.status}: {result.error}"
            yield from (
                f"{result.name}: {each}" for each in (result.search.errors if result.search else ())
            )
            for build in result.baselines:
                yield from [f"{result.name}: {build.label}: {build.error}"] if build.error else []


def _ratio(ratio: Ratio | None) -> Text:
    return Text(ratio_text(ratio), _GAIN_STYLES[ratio.outcome]) if ratio else Text()
