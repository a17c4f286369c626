"""Whether a file holds what was proved. Each check raises `InputError` if it does not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from stoke.cfg.graph import Cfg, Jump, Rewrites
from stoke.cfg.naming import data_of, destination_of, other_relocations
from stoke.cfg.steps import Step
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.isa.errors import UnsupportedError
from stoke.read.comparison import is_same
from stoke.read.elf.references import narrow_constant
from stoke.read.target import Source
from stoke.write.atomic import ReadBackError


def check_program(source: Source, name: str | None, proved: Program) -> None:
    function = source.function(name)
    try:
        found = function.program()
    except UnsupportedError:
        if (looping := Cfg(source, function).looping_program()) is None:
            raise
        found = looping
    for one, other in zip(found, proved, strict=False):
        if not _is_same(one, other):
            raise ReadBackError(f"`{text_of(other)}` reads back as `{text_of(one)}`")
    _check_count(proved.instructions, found.instructions)


def check_cfg(source: Source, name: str | None, cfg: Cfg, rewrites: Rewrites) -> None:
    """The rewrites stand where their regions did, and all else is and leads where it did."""
    wanted = _outline(cfg, rewrites)
    found = _outline(Cfg(source, source.function(name), cfg.evidence), {})
    for one, other in zip(found, wanted, strict=False):
        # What is read past the end of a table differs from file to file, and a text's is by label.
        cases = () if cfg.text else zip(one.cases, other.cases, strict=False)
        if not (one.matches(other) and all(new == old for new, old in cases)):
            raise ReadBackError(f"`{other.text}` reads back as `{one.text}`")
    _check_count(wanted, found)


def _check_count(wanted: Sequence[object], found: Sequence[object]) -> None:
    if len(wanted) != len(found):
        raise ReadBackError(f"{len(wanted)} instructions read back as {len(found)}")


def _is_same(found: Instruction, proved: Instruction) -> bool:
    """`tzcnt` and `rep bsf` are the same bytes."""
    return is_same(*Program((found, narrow_constant(proved))).for_cpus_with(frozenset()))


@dataclass(frozen=True)
class _Line:
    """An instruction, wherever it stands. A place in its function is a position in the outline."""

    text: str
    meaning: Instruction | tuple[object, ...]
    cases: Sequence[int] = ()

    def matches(self, proved: "_Line") -> bool:
        if isinstance(self.meaning, Instruction) and isinstance(proved.meaning, Instruction):
            return _is_same(self.meaning, proved.meaning)
        return self.meaning == proved.meaning


def _outline(cfg: Cfg, rewrites: Rewrites) -> list[_Line]:
    """Without padding, which an assembler lays out anew."""
    kept: list[Step | Jump | _Line] = []
    positions: dict[int, int] = {}
    for index, item in cfg.rewritten(rewrites):
        positions.setdefault(index, len(kept))
        if isinstance(item, Program):
            kept += _new_lines(item, len(kept))
        elif item.mnemonic != "nop":
            kept.append(item)
    positions[len(cfg.steps)] = len(kept)
    return [each if isinstance(each, _Line) else _line(cfg, each, positions) for each in kept]


def _new_lines(rewrite: Program, start: int) -> list[_Line]:
    positions = list(accumulate((each.mnemonic != "nop" for each in rewrite), initial=start))
    return [
        _Line(text_of(each), (each.mnemonic, positions[each.label.index]) if each.label else each)
        for each in rewrite
        if each.mnemonic != "nop"
    ]


def _line(cfg: Cfg, step: Step | Jump, positions: dict[int, int]) -> _Line:
    if isinstance(step, Jump):
        return _Line(step.mnemonic, (step.mnemonic, positions[step.step]))
    if (index := cfg.destination(step)) is not None:
        return _Line(step.text, (step.mnemonic, positions[index]))
    if step.is_direct:
        return _Line(step.text, (step.mnemonic, destination_of(cfg.function, step)))
    shape = re.sub(r"\[rip[^\]]*", "[rip", step.text)
    if cases := cfg.cases(step):
        return _Line(step.text, (shape,), [positions.get(case, -1) for case in cases])
    if step.instruction:
        return _Line(step.text, step.instruction)
    data = data_of(cfg.function, step) if step.uses_rip else None
    relocations = [
        (each.kind, each.symbol.reference, each.addend) for each in other_relocations(step)
    ]
    return _Line(step.text, (shape, data, relocations))
