"""All the slices of a scan: how much each weighs, how far it is searched, and which is next."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stoke.isa.compiled.struct import Array
from stoke.options import Options
from stoke.pipeline.store import Remembered, is_store_on, recall, record, store_key
from stoke.scan.harvest import Harvest
from stoke.scan.meaning import SliceMeaning
from stoke.scan.solving import Donor, ProvedRewrite, Request, SliceOutcome, Solution

# The steps of a slice's first search, its second, and so on. It gets one for each instruction.
EFFORTS = np.array([24_000, 150_000, 1_000_000, 5_000_000, 25_000_000])

_ONE_INSTRUCTION_SHARE = 4  # so few steps try all that there is
_SECONDS = np.array([0.03, 0.25, 1, 4, 16])  # about, for each of those
_LONGEST_THAT_COUNTS = 8  # instructions; a longer slice is no likelier to give way
_INNER_WEIGHT = 0.4
_REPEAT_WEIGHT = 0.03  # for each instruction, against a first search
_IDIOM_WEIGHT = 4  # a long way from few inputs to one result is the likeliest to have a shorter one
_COLD_WEIGHT = 0.01  # of a place, against a sample
_MOST_IN_A_BATCH = 100

_STATE = np.dtype(
    [
        ("weight", "f8"),
        ("shared", "f8"),  # of all slices with its meaning, if it is searched on for them
        ("size", "u1"),
        ("searches", "u1"),
        ("is_busy", "?"),  # for good, if the search cannot take it
        ("is_from_store", "?"),
    ]
)


class Inventory:
    def __init__(self, options: Options) -> None:
        self.state = np.zeros(0, _STATE)
        self.solved: dict[int, tuple[Solution, ProvedRewrite]] = {}
        self.unproved: dict[int, tuple[int, Any]] = {}  # the store's finds, after so many searches
        self.meanings: dict[int, int] = {}
        self._alike: dict[int, list[int]] = defaultdict(list)  # by meaning
        self._donors: dict[int, Donor] = {}  # the same: the shortest rewrite
        self._offers: dict[int, Donor] = {}  # by the slice that has yet to try it
        self._numbers: dict[bytes, int] = {}
        self._keys: list[bytes] = []
        self._terms = f"slice {options.goal} {options.march} {options.cpu}".encode()
        self._has_store = is_store_on(options.iterations)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def searched(self) -> int:
        return int(np.count_nonzero(self.state["searches"]))

    @property
    def backlog(self) -> float:
        """About the seconds that one core needs to search each slice once."""
        return float((len(self) - self.searched) * _SECONDS[0])

    def add(self, harvest: Harvest, samples: Array | None) -> Array:
        """The number of each occurrence's slice. `samples` are those of each occurrence."""
        first = len(self)
        for key in harvest.slices:
            if key not in self._numbers:
                self._numbers[key] = len(self._keys)
                self._keys.append(key)
        self.state = np.concatenate([self.state, np.zeros(len(self) - first, _STATE)])
        rows = harvest.occurrences
        of_slices = np.array([self._numbers[key] for key in harvest.slices], np.uint32)
        numbers: Array = of_slices[rows["slice"]]
        sizes = np.minimum(np.bitwise_count(rows["members"]), _LONGEST_THAT_COUNTS)
        self.state["size"][numbers] = sizes
        weights = sizes if samples is None else samples + _COLD_WEIGHT * sizes
        np.add.at(
            self.state["weight"], numbers, weights * np.where(rows["is_inner"], _INNER_WEIGHT, 1)
        )
        self._recall(range(first, len(self)))
        return numbers

    def next_batch(self, seconds: float, longest: float, most_steps: float) -> list[Request]:
        """About so many seconds of work, of which no search takes longer than `longest`."""
        state = self.state
        waiting = [n for n in self.unproved if not state["is_busy"][n]]
        if waiting:
            waiting.sort(key=lambda number: -state["weight"][number])
            return [self._request(n, 0) for n in waiting[: int(seconds / _SECONDS[0]) + 1]]
        offered = [n for n in self._offers if not state["is_busy"][n]]
        count = int(min(seconds / _SECONDS[1] + 1, most_steps / EFFORTS[0]))
        if offered[:count]:
            return [self._request(n, int(EFFORTS[0]), self._offers[n]) for n in offered[:count]]
        level = np.minimum(state["searches"], len(EFFORTS) - 1)
        is_open = ~state["is_busy"] & (state["searches"] < np.minimum(state["size"], len(EFFORTS)))
        is_open &= (_SECONDS[level] <= longest) & (EFFORTS[level] <= most_steps)
        again = _REPEAT_WEIGHT * state["size"] * np.maximum(state["weight"], state["shared"])
        worth = np.where(level, again, state["weight"]) / _SECONDS[level]
        numbers = np.flatnonzero(is_open)
        if len(numbers) > _MOST_IN_A_BATCH:
            numbers = np.sort(
                numbers[np.argpartition(-worth[numbers], _MOST_IN_A_BATCH)[:_MOST_IN_A_BATCH]]
            )
        batch = []
        for number in numbers[np.argsort(-worth[numbers], kind="stable")].tolist():
            effort = int(EFFORTS[level[number]])
            effort //= _ONE_INSTRUCTION_SHARE if state["size"][number] == 1 else 1
            if seconds <= 0 or effort > most_steps:
                break
            batch.append(self._request(number, effort))
            seconds, most_steps = seconds - _SECONDS[level[number]], most_steps - effort
        return batch

    def settle(self, requests: Sequence[Request], replies: Iterable[SliceOutcome]) -> None:
        """A request with no reply is open again."""
        self.state["is_busy"][[each.number for each in requests]] = False
        news = {}
        for request, reply in zip(requests, replies, strict=False):
            number, effort, solution, proved, meaning, donor = reply
            own = self.state[number]
            if request.donor and request.donor == self._offers.get(number):
                del self._offers[number]
            searches, _ = self.unproved.pop(number, (0, None))
            if solution and proved:
                self.solved[number] = solution, proved
            if effort is None:
                own["is_busy"] = True
            elif effort:
                own["searches"] += not request.donor
                found = self.solved.get(number, [None])[0]
                news[self._store_key(number)] = Remembered(int(EFFORTS[own["searches"] - 1]), found)
            elif proved:
                own["searches"], own["is_from_store"] = searches, True
            if meaning is not None:
                self._share(number, meaning, donor)
        if self._has_store:
            record(news)

    def _share(self, number: int, meaning: SliceMeaning, donor: Donor | None) -> None:
        """The first slice with a meaning is searched for all, and each tries the best find."""
        alike, known = self._alike[key := meaning.fingerprint], self._donors.get(key)
        if number not in self.meanings:
            self.meanings[number], own = key, self.state[number]
            alike.append(number)
            promise = _IDIOM_WEIGHT * float(own["size"]) / 2 ** len(meaning.inputs)
            self.state["shared"][alike[0]] += promise * own["weight"]
            self._offers |= {number: known} if known else {}
        if donor and (not known or len(donor.rewrite) < len(known.rewrite)):
            self._donors[key] = donor
            self._offers |= {each: donor for each in alike if each != number}

    def _request(self, number: int, effort: int, donor: Donor | None = None) -> Request:
        self.state["is_busy"][number] = True
        stored = self.solved.get(number, [None])[0] if effort else self.unproved[number][1]
        return Request(number, self._keys[number], effort, stored, donor)

    def _recall(self, numbers: range) -> None:
        keys = {self._store_key(number): number for number in numbers} if self._has_store else {}
        for key, (effort, found) in recall(keys).items() if keys else ():
            number, searches = keys[key], int(np.count_nonzero(effort >= EFFORTS))
            if found:
                self.unproved[number] = searches, found
            else:
                self.state[number]["searches"], self.state[number]["is_from_store"] = (
                    searches,
                    searches > 0,
                )

    def _store_key(self, number: int) -> bytes:
        return store_key(self._keys[number], self._terms)
