"""An input as a whole, with the rewrites of all of its functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stoke.batch.bench import Bench, Members
from stoke.isa.errors import InputError
from stoke.pipeline.outputs import Winners, patch_for
from stoke.pipeline.plan import Plan
from stoke.read.target import Source
from stoke.write.files import Draft, mode_for, whole_file
from stoke.write.patch.image import Patch


@dataclass(eq=False)
class WholeFile:
    """`patches` and `left_out`, which has the reasons, are by the number of a function's result."""

    source: Source
    output: str
    patches: dict[int, Patch] = field(default_factory=dict)
    left_out: dict[int, str] = field(default_factory=dict)
    _is_tried: bool = False

    def add(self, number: int, plan: Plan, winners: Winners) -> None:
        try:
            if winners:
                self.patches[number] = patch_for(plan, winners, self.source)
        except InputError as error:
            self.left_out[number] = str(error)

    def save(self, path_for: Callable[[bytes], Path]) -> None:
        """A function that spoils the file is left out of it."""
        try:
            draft = self._draft(list(self.patches))
            draft.save(path_for(draft.content), mode_for(self.source))
        except InputError:
            if not self._leave_out_faulty():
                raise
            self.save(path_for)

    def try_bench(self, bench: Bench) -> None:
        if not self._is_tried:
            bench.check(Path(self.output).name, self._draft([]).content)
        self._is_tried = True

    def judge(self, bench: Bench) -> float:
        """Takes out what does not hold up, and returns the speed-up of the rest."""
        self._leave_out_faulty()
        numbers = sorted(self.patches)

        def content_with(members: Members) -> bytes:
            return self._draft([numbers[each] for each in members]).content

        verdicts = bench.judge(Path(self.output).name, len(numbers), content_with)
        for member, reason in verdicts.dropped.items():
            self._leave_out(numbers[member], reason)
        return verdicts.speedup

    def _draft(self, numbers: Sequence[int]) -> Draft:
        return whole_file(self.source, [self.patches[each] for each in sorted(numbers)])

    def _leave_out_faulty(self) -> bool:
        """Whether there was any. It halves the functions until it has found each."""
        before, sound, pending = len(self.patches), list[int](), [sorted(self.patches)]
        while pending and (numbers := pending.pop()):
            try:
                draft = self._draft(sound + numbers)
                draft.check(draft.content)
                sound += numbers
            except InputError as error:
                if half := len(numbers) // 2:
                    pending += [numbers[half:], numbers[:half]]
                else:
                    self._leave_out(numbers[0], str(error))
        return len(self.patches) < before

    def _leave_out(self, number: int, reason: str) -> None:
        del self.patches[number]
        self.left_out[number] = reason
