"""`--bench`: the user's own command, timed on a file with and without rewrites."""

import shlex
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stoke.isa.errors import InputError
from stoke.read.processes import run_in_group

PLACEHOLDER = "{}"

Members = frozenset[int]  # some of a file's rewritten functions, by number
Ratios = list[float] | None  # the old file's time over the new one's in each round; None: it failed
Racer = Callable[[Sequence[Members]], list[Ratios]]

_LEAST_ROUNDS, _MOST_ROUNDS, _SECONDS_A_FILE = 7, 41, 3.0
_MOST_GROUPS = 8
_NOISE = 1.005
_PATIENCE, _LEAST_PATIENCE = 10, 10.0  # times the old file's, and seconds


@dataclass(frozen=True)
class Verdicts:
    """`speedup` is that of the file without `dropped`, which has the reason for each."""

    dropped: dict[int, str]
    speedup: float


@dataclass(frozen=True)
class Bench:
    command: str

    def __post_init__(self) -> None:
        if PLACEHOLDER not in self.command:
            raise InputError(f"--bench needs {PLACEHOLDER} where its command names the file")

    def check(self, name: str, content: bytes) -> None:
        """Raises `InputError` if the command fails on the old file."""
        self._race(name, [content], rounds=range(0))

    def judge(self, name: str, count: int, content_with: Callable[[Members], bytes]) -> Verdicts:
        def race(entrants: Sequence[Members]) -> list[Ratios]:
            contents = [content_with(each) for each in (frozenset[int](), *entrants)]
            return self._race(name, contents, range(_MOST_ROUNDS))

        return what_holds_up(count, race)

    def _race(self, name: str, contents: list[bytes], rounds: range) -> list[Ratios]:
        """The first is the old file. All have its name, and take turns in an order that rotates."""
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, str(number), name) for number in range(len(contents))]
            for path, content in zip(paths, contents, strict=True):
                path.parent.mkdir()
                path.write_bytes(content)
                path.chmod(0o700)
            patience = _LEAST_PATIENCE + _PATIENCE * self._seconds(paths[0], None)
            times: dict[Path, list[float]] = {path: [] for path in paths}
            for turn in rounds:
                if turn >= _LEAST_ROUNDS and sum(times[paths[0]]) > _SECONDS_A_FILE:
                    break
                order, first = list(times), turn % len(times)
                for path in order[first:] + order[:first]:
                    try:
                        times[path].append(self._seconds(path, patience))
                    except InputError:
                        if path is paths[0]:
                            raise
                        del times[path]
        old = times[paths[0]]
        return [
            [a / b for a, b in zip(old, times[path], strict=True)] if path in times else None
            for path in paths[1:]
        ]

    def _seconds(self, path: Path, patience: float | None) -> float:
        command = self.command.replace(PLACEHOLDER, shlex.quote(str(path)))
        with tempfile.TemporaryFile() as log:
            start = time.perf_counter()
            status = run_in_group(["/bin/sh", "-c", command], patience, stderr=log)
            seconds = time.perf_counter() - start
            if status != 0:
                log.seek(0)
                said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                ending = "did not end" if status is None else f"ended with status {status}"
                raise InputError(f"--bench {ending} on {path.name}" + f": {said}" * bool(said))
        return seconds


def what_holds_up(count: int, race: Racer) -> Verdicts:
    """Each function is raced alone, or with a few others. Then the rest must not lose together."""
    groups = [frozenset(range(at, count, _MOST_GROUPS)) for at in range(min(count, _MOST_GROUPS))]
    dropped, winners = dict[int, str](), set[int]()
    for group, ratios in zip(groups, race(groups), strict=True):
        if ratios is None or _is_clearly_above([1 / each for each in ratios]):
            dropped |= dict.fromkeys(group, _reason(ratios))
        elif _is_clearly_above(ratios):
            winners |= group
    kept = frozenset(range(count)).difference(dropped)
    for members in filter(None, dict.fromkeys([kept, frozenset(winners)])):
        (ratios,) = race([members])
        if ratios and statistics.median(ratios) >= 1:
            return Verdicts(dropped, round(statistics.median(ratios), 3))
        dropped |= dict.fromkeys(members - winners or members, _reason(ratios))
    return Verdicts(dropped, 1.0)


def _is_clearly_above(ratios: list[float]) -> bool:
    """By a sign test, at about two standard deviations."""
    wins = sum(each > 1 for each in ratios)
    return wins >= len(ratios) / 2 + len(ratios) ** 0.5 - 0.5 and statistics.median(ratios) > _NOISE


def _reason(ratios: Ratios) -> str:
    if ratios is None:
        return "--bench failed with it"
    return f"--bench ran at {statistics.median(ratios):.3f}x with it"
