"""The geometry of the charts. templates/speedup.svg draws them."""

import math
from dataclasses import dataclass

from stoke.isa.code.goal import Goal
from stoke.isa.measure.measurement import Comparison
from stoke.ratios import Ratio
from stoke.report.gains import Standings
from stoke.result import Result

WIDTH, NAMES_WIDTH, TOP, ROW_HEIGHT = 960, 170, 72, 26
PLOT_WIDTH, PLOT_HEIGHT = 300, 100

_MOST_ROWS = 50
_LABEL_ROOM = 44  # beside the longest bar
_GUTTER = 12
_MOST_TICKS = 6


@dataclass(frozen=True)
class Bar:
    x: float
    y: float
    width: float
    height: float
    series: Goal
    ratio: Ratio


@dataclass(frozen=True)
class Panel:
    """The ratios against one rival, on a logarithmic axis that has 1 at `origin`."""

    rival: str
    origin: float
    ticks: list[tuple[float, str]]
    bars: list[Bar]


@dataclass(frozen=True)
class SpeedupChart:
    names: list[str]
    series: tuple[Goal, ...]
    panels: list[Panel]
    tied: int  # functions left out because they tie in everything
    cut: int  # and for want of room


@dataclass(frozen=True)
class HistoryChart:
    path: str
    points: list[tuple[float, float]]
    highest: float
    seconds: float


def speedup_chart(standings: Standings) -> SpeedupChart:
    rivals = standings.contenders
    series = (Goal.LATENCY, Goal.THROUGHPUT) if standings.goal.is_timed else (standings.goal,)
    searched = [each for each in standings.results if each.rewrite]

    def differs(result: Result) -> bool:
        ratios = (standings.ratio(result, rival, goal) for rival in rivals for goal in series)
        return any(ratio and ratio.outcome is not Comparison.TIE for ratio in ratios)

    def value(result: Result) -> float:
        ratio = standings.ratio(result, standings.reference)
        return ratio.value if ratio else 1.0

    different = sorted(filter(differs, searched), key=lambda each: -abs(math.log(value(each))))
    shown = sorted(different[:_MOST_ROWS], key=value, reverse=True)
    width = (WIDTH - NAMES_WIDTH) / len(rivals)
    panels = []
    for index, rival in enumerate(rivals):
        rows = [{goal: standings.ratio(each, rival, goal) for goal in series} for each in shown]
        panels.append(_panel(rival, rows, NAMES_WIDTH + index * width, width - _GUTTER))
    names = [each.name for each in shown]
    tied, cut = len(searched) - len(different), len(different) - len(shown)
    return SpeedupChart(names, series, panels, tied, cut)


def _panel(rival: str, rows: list[dict[Goal, Ratio | None]], left: float, width: float) -> Panel:
    octaves = [math.log2(ratio.value) for row in rows for ratio in row.values() if ratio]
    low, high = min([0.0, *octaves]), max([1.0, *octaves])
    scale = (width - _LABEL_ROOM) / (high - low)
    origin = left - low * scale
    bars = []
    for index, row in enumerate(rows):
        height = (ROW_HEIGHT - 6) / len(row)
        for place, (goal, ratio) in enumerate(row.items()):
            if ratio:
                length = math.log2(ratio.value) * scale
                y = TOP + index * ROW_HEIGHT + 3 + place * height
                bars.append(Bar(origin + min(length, 0), y, abs(length), height - 1, goal, ratio))
    step = math.ceil((high - low) / _MOST_TICKS)
    powers = [each for each in range(math.ceil(low), math.floor(high) + 1) if each % step == 0]
    return Panel(rival, origin, [(origin + each * scale, f"{2**each:g}") for each in powers], bars)


def history_chart(result: Result) -> HistoryChart | None:
    """Steps down from the target's score, as better programs were proved."""
    if not result.search or not result.target:
        return None
    steps = [(0.0, result.goal.score(result.target.modelled))]
    for seconds, score in result.search.history:
        if score < steps[-1][1]:
            steps.append((seconds, score))
    end, highest = max(result.search.elapsed, steps[-1][0], 0.001), steps[0][1] or 1.0
    points = [
        (round(PLOT_WIDTH * seconds / end, 1), round(PLOT_HEIGHT * (1 - score / highest), 1))
        for seconds, score in steps
    ]
    path = f"M0 {points[0][1]}" + "".join(f"H{x}V{y}" for x, y in points[1:]) + f"H{PLOT_WIDTH}"
    return HistoryChart(path, points[1:], highest, end)
