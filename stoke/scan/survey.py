"""All that a scan knows so far, and its report."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from stoke import __version__
from stoke.options import Options
from stoke.pipeline.store import Remembered, is_store_on, recall, record, store_key
from stoke.report.findings import (
    GeneralRule,
    MissedOptimization,
    Occurrence,
    ScannedFile,
    ScanReport,
)
from stoke.result import cause_of
from stoke.scan.harvest import Harvest
from stoke.scan.inputs import Portion, Unit
from stoke.scan.inventory import Inventory
from stoke.scan.lines import SourceLines, Spot
from stoke.scan.places import Family, SweptCode, families_in, scores_of
from stoke.scan.solving import ProvedRewrite

Examples = tuple[list[ProvedRewrite], Any]  # of a family, with the store's conditions for its rule

_SHOWN_OPTIONS = (
    "goal",
    "march",
    "cpu",
    "memory",
    "abi",
    "cc",
    "cflags",
    "time",
    "iterations",
    "seed",
)
_MOST_EXAMPLES = 12
_SHARE_FOR_LINES, _LEAST_SECONDS_FOR_LINES = 0.02, 2.0


class Survey:
    def __init__(self, files: Sequence[str], options: Options, *, is_sampled: bool) -> None:
        self.inventory, self.started, self.is_complete = Inventory(options), time.monotonic(), False
        self.instructions = 0
        self._options, self._is_sampled = options, is_sampled
        self._unopened = dict.fromkeys(files)
        self._files: list[ScannedFile] = []
        self._lines: list[SourceLines] = []
        self._code: list[SweptCode] = []
        self._rules: dict[ProvedRewrite, GeneralRule | None] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def open(self, file: str, unit: Unit) -> int:
        """The unit's number."""
        self._unopened.pop(file, None)
        self._files.append(ScannedFile(unit.name, unit.size if unit.source else None))
        self._lines.append(SourceLines(unit.source))
        if unit.error:
            self.fail(len(self._files) - 1, unit.error)
        return len(self._files) - 1

    def fail(self, unit: int, error: Exception) -> None:
        self._files[unit] = replace(self._files[unit], error=cause_of(error))

    def add(self, unit: int, portion: Portion, harvest: Harvest) -> None:
        swept = SweptCode(unit, portion, harvest, self.inventory)
        self._code.append(swept)
        self.instructions += swept.instructions
        row = self._files[unit]
        self._files[unit] = replace(
            row,
            bytes_read=row.bytes_read + portion.size,
            instructions=row.instructions + swept.instructions,
        )

    def to_generalize(self) -> list[Examples]:
        """The most important first, but for those in which an earlier scan found no rule."""
        families = {
            _rule_key(each.ranked[0]): each.ranked[:_MOST_EXAMPLES]
            for each in families_in(self._code, self.inventory)
        }
        known = recall(families) if is_store_on(self._options.iterations) else {}
        return [
            (examples, known[key].found if key in known else None)
            for key, examples in families.items()
            if key not in known or known[key].found is not None
        ]

    def add_rules(self, families: Sequence[Examples], rules: Sequence[GeneralRule | None]) -> None:
        news = {examples[0]: rule for (examples, _), rule in zip(families, rules, strict=True)}
        self._rules |= news
        if is_store_on(self._options.iterations):
            record(
                {
                    _rule_key(each): Remembered(1, rule and rule.conditions)
                    for each, rule in news.items()
                }
            )

    def report(self, *, with_lines: bool) -> ScanReport:
        state, families = self.inventory.state, families_in(self._code, self.inventory)
        is_searched, searched = state["searches"] > 0, [0] * len(self._files)
        for swept in self._code:
            searched[swept.unit] += swept.searched(is_searched)
        files = [replace(row, searched=n) for row, n in zip(self._files, searched, strict=True)]
        lines = self._lines_of(families) if with_lines else {}
        return ScanReport(
            version=__version__,
            options={name: getattr(self._options, name) for name in _SHOWN_OPTIONS},
            complete=self.is_complete,
            seconds=round(self.seconds, 1),
            instructions=self.instructions,
            searched=sum(searched),
            slices=len(state),
            slices_searched=int(is_searched.sum()),
            from_store=int(state["is_from_store"].sum()),
            files=(*files, *map(ScannedFile, self._unopened)),
            findings=tuple(self._finding(each, lines) for each in families),
        )

    def _lines_of(self, families: list[Family]) -> dict[int, dict[Spot, str]]:
        spots: dict[int, dict[Spot, None]] = defaultdict(dict)
        for site in (site for each in families for sites in each.sites.values() for site in sites):
            spots[site.unit][site.section, site.last_address] = None
        seconds = max(_SHARE_FOR_LINES * self.seconds, _LEAST_SECONDS_FOR_LINES)
        return {unit: self._lines[unit].of(own, seconds) for unit, own in spots.items()}

    def _finding(
        self, family: Family, lines: Mapping[int, Mapping[Spot, str]]
    ) -> MissedOptimization:
        first, *_ = variants = family.ranked
        sites = [
            site
            for each in variants
            for site in sorted(
                family.sites[each], key=lambda s: (-s.samples, s.unit, s.section, s.address)
            )
        ]
        words = ["--live-out", ",".join(first.target.live_out)]
        words += [word for each in first.target.assumptions for word in ("--assume", each)]
        words += ["--memory", "ordinary"] * first.target.is_ordinary
        return MissedOptimization(
            target=first.texts[0],
            rewrite=first.texts[1],
            options=tuple(words),
            count=len(sites),
            gain=first.gain,
            score=scores_of(family)[not self._is_sampled],
            samples=sum(each.samples for each in sites) if self._is_sampled else None,
            variants=len(variants),
            before=first.before,
            after=first.after,
            rule=self._rules.get(first),
            places=tuple(
                Occurrence(
                    self._files[each.unit].file,
                    each.function,
                    each.address,
                    each.last_address,
                    lines.get(each.unit, {}).get((each.section, each.last_address)),
                )
                for each in sites
            ),
        )


def _rule_key(proved: ProvedRewrite) -> bytes:
    return store_key(msgspec.json.encode([proved.target, proved.rewrite]), b"rule")
