"""Where the slices stand, and from that the findings: merged, counted and ranked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from stoke.isa.compiled.struct import Array
from stoke.scan.harvest import WINDOW, Harvest
from stoke.scan.inputs import Portion
from stoke.scan.inventory import Inventory
from stoke.scan.solving import SHARE_OF_GAIN, SHORTEST_IDIOM, ProvedRewrite, Solution


@dataclass(frozen=True, slots=True)
class Site:
    unit: int
    section: str
    function: str
    address: int
    last_address: int
    samples: int


@dataclass
class Family:
    """The rewrites that differ only in registers and constants, or in how an idiom is spelled."""

    sites: dict[ProvedRewrite, list[Site]] = field(default_factory=lambda: defaultdict(list))

    @property
    def ranked(self) -> list[ProvedRewrite]:
        """The commonest first."""
        return sorted(self.sites, key=lambda each: (-len(self.sites[each]), each.target.key))


class SweptCode:
    """A portion once it is harvested, in as little memory as will do."""

    def __init__(
        self,
        unit: int,
        portion: Portion,
        harvest: Harvest,
        inventory: Inventory,
    ) -> None:
        self.unit, self.instructions = unit, len(harvest.offsets)
        self._functions = [
            (each.section.name if each.section else "", each.name, each.address)
            for each in portion.functions
        ]
        self._rows, self._offsets = harvest.occurrences.copy(), harvest.offsets
        self._samples = None if portion.samples is None else self._sampled(portion.samples)
        self._rows["slice"] = inventory.add(harvest, self._samples)

    def searched(self, is_searched: Array) -> int:
        """The instructions that lie in one of these slices."""
        rows, is_covered = (
            self._rows[is_searched[self._rows["slice"]]],
            np.zeros(self.instructions, bool),
        )
        for distance in range(int(rows["members"].max(initial=0)).bit_length()):
            is_covered[rows["last"][rows["members"] >> distance & 1 > 0] - distance] = True
        return int(np.count_nonzero(is_covered))

    def sites(
        self, solved: Mapping[int, tuple[Solution, ProvedRewrite]], is_solved: Array
    ) -> Iterator[tuple[ProvedRewrite, Site]]:
        """An instruction counts once: for the largest gain, unless a part has most of that."""
        found, by_last = [], defaultdict[int, list[tuple[set[int], float]]](list)
        for row in np.flatnonzero(is_solved[self._rows["slice"]]).tolist():
            number, routine, last, bits, _ = self._rows[row].item()
            solution, proved = solved[number]
            members = [last - n for n in reversed(range(WINDOW)) if bits >> n & 1]
            for index in solution.dropped:
                del members[index]
            found.append((-proved.gain, len(members), members, row, routine, proved))
            by_last[members[-1]].append((set(members), proved.gain))
        taken: set[int] = set()
        for *_, members, row, routine, proved in sorted(found, key=lambda each: each[:4]):
            parts = (gain for at in members for part, gain in by_last[at] if part < {*members})
            if taken.isdisjoint(members) and max(parts, default=0) < SHARE_OF_GAIN * proved.gain:
                taken.update(members)
                section, name, start = self._functions[routine]
                first, last = (start + int(self._offsets[members[n]]) for n in (0, -1))
                samples = 0 if self._samples is None else int(self._samples[row])
                yield proved, Site(self.unit, section, name, first, last, samples)

    def _sampled(self, samples: list[Mapping[int, int]]) -> Array:
        """For each occurrence. A sample often lands just after the instruction that it is for."""
        counts = {n << 32 | at: each[at] for n, each in enumerate(samples) for at in sorted(each)}
        places, totals = np.array(list(counts), np.int64), np.cumsum([0, *counts.values()])
        rows, offsets = self._rows, np.append(self._offsets, 0)
        starts, last = rows["routine"].astype(np.int64) << 32, rows["last"]
        first = offsets[last + 1 - np.frexp(rows["members"])[1]]
        after = np.maximum(offsets[last], offsets[last + 1])
        low, high = places.searchsorted([starts + first, starts + after + 1])
        return np.asarray(totals[high] - totals[low])


def families_in(code: list[SweptCode], inventory: Inventory) -> list[Family]:
    """The most important first."""
    is_solved, families = np.zeros(len(inventory), bool), defaultdict[str, Family](Family)
    is_solved[list(inventory.solved)] = True
    merged = _merged_by_meaning(inventory)
    for swept in code:
        for proved, site in swept.sites(inventory.solved, is_solved):
            families[merged.get(proved.family, proved.family)].sites[proved].append(site)
    return sorted(
        families.values(),
        key=lambda each: (*(-n for n in scores_of(each)), each.ranked[0].target.key),
    )


def _merged_by_meaning(inventory: Inventory) -> dict[str, str]:
    """Families are one if they are the greater part of slices that compute the same."""
    groups: dict[int, set[str]] = defaultdict(set)
    for number, (solution, proved) in inventory.solved.items():
        length = len(proved.target.code)
        if number in inventory.meanings and SHORTEST_IDIOM <= length > len(solution.dropped):
            groups[inventory.meanings[number]].add(proved.family)
    together: dict[str, set[str]] = {}
    for group in groups.values():
        union = group.union(*(together.get(each, ()) for each in group))
        together |= dict.fromkeys(union, union)
    return {family: min(union) for family, union in together.items()}


def scores_of(family: Family) -> tuple[float, float]:
    """The gain times the samples, and times the count."""
    pairs = [
        (proved.gain, site.samples) for proved, sites in family.sites.items() for site in sites
    ]
    return round(sum(gain * samples for gain, samples in pairs), 2), round(
        sum(gain for gain, _ in pairs), 2
    )
