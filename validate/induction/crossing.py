"""What both sides must agree on at an opaque step or at the end, and their states after a step."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, ite, substitution, var
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.abi import WIN64
from stoke.isa.code.contract import STACK_SIZE, Contract
from stoke.isa.forms.effect import is_undefined
from stoke.isa.forms.operands import value_of
from stoke.isa.forms.registers import FLAGS, WIDTHS, part_of
from stoke.validate.induction.execution import SegmentRun, Snapshot
from stoke.validate.induction.frames import Escape, FrameModel
from stoke.validate.induction.procedure import Mismatch, Opaque, StackUse
from stoke.validate.symbolic.addresses import RSP, Address
from stoke.validate.symbolic.memory import SymbolicMemory

States = tuple[Snapshot, Snapshot]
Equation = tuple[str, Expr, Expr]  # what it is about, then the target's value and the rewrite's

_SHADOW_SPACE = 32  # above rsp, which a callee may overwrite under Win64
_ALIGNMENT_BITS, _WIDEST_ALIGNMENT_BITS = 4, 6


def at_end(states: States, contract: Contract, frames: FrameModel) -> Iterator[Equation]:
    """An untracked register is the same on both sides."""
    one, other = (each.registers for each in states)
    for register in contract.results + contract.preserved:
        if (name := register.location) in one:
            part = register.offset, register.width
            yield register.name, one[name].bits(*part), other[name].bits(*part)
    if frames.is_private:
        yield "rsp", RSP, one["rsp"]


class Crossing:
    """Both sides take equal opaque steps. Raises `Mismatch` if `equations` could not show that."""

    def __init__(
        self,
        steps: tuple[Opaque, Opaque],
        states: States,
        frames: FrameModel,
        memory: SymbolicMemory,
    ) -> None:
        self._steps, self._step, self._states = steps, steps[0], states
        self._frames, self._memory = frames, memory
        self._slots = [dict(each.slots) for each in states]
        operands = list(map(_operands, steps, states))
        self.operands = operands[0]
        self.equations: list[Equation] = [
            ("the destination", ours, theirs) for ours, theirs in zip(*operands, strict=True)
        ]
        for name, width in self._step.reads.items():
            if name != "rsp" and name in states[0].registers:
                one, other = (each.read(name, width) for each in states)
                self.equations.append((part_of(name, width).name, one, other))
        if frames.is_private:
            self._pass_private_frames()
        elif self._step.stack is not StackUse.NONE:
            if steps[0].is_tail_call != steps[1].is_tail_call:
                raise Mismatch("only one side makes a tail call")
            self.equations.append(("rsp", states[0].registers["rsp"], states[1].registers["rsp"]))
            self._slots = [{}, {}]

    def after(self, tracked: set[str]) -> States:
        one, other = map(self._registers_after, self._states, (tracked, tracked))
        return Snapshot(one, self._slots[0]), Snapshot(other, self._slots[1])

    def _registers_after(self, state: Snapshot, tracked: set[str]) -> dict[str, Expr]:
        registers = dict(state.registers)
        for name in self._step.may_write.intersection(registers):
            old, new = registers[name], var(f"result.{name}", WIDTHS[name])
            widest = max(each.registers.get(name, old).width for each in self._states)
            is_known_equal = self._step.reads.get(name, 0) >= widest and name != "rsp"
            is_written = TRUE if is_known_equal else var(f"result.has_{name}", 1)
            registers[name] = ite(is_written, new.low(old.width), old)
        overwritten = self._step.overwrites & tracked
        return registers | {name: var(f"result.{name}", WIDTHS[name]) for name in overwritten}

    def _pass_private_frames(self) -> None:
        if self._step.stack is StackUse.ANY:
            raise Escape(f"`{self._step.text}` may use the frame")
        if self._step.is_call:
            self._call()
        origin = self._memory.addresses.stack_origin
        for name, *values in self.equations:
            if not name.startswith("rsp") and any(origin(x) is not FALSE for x in values):
                raise Escape(f"`{self._step.text}` is given an address in the frame")

    def _call(self) -> None:
        tails = [each.is_tail_call for each in self._steps]
        rsps = [self._memory.addresses.resolve(each.registers["rsp"]) for each in self._states]
        shadow = _SHADOW_SPACE * (self._frames.contract.abi.name == WIN64.name)
        has_arguments = self._step.stack is StackUse.ARGUMENTS
        arguments = self._arguments(rsps[0] + shadow) if has_arguments and not tails[0] else {}
        if tails[0] != tails[1] and (shadow or arguments or (has_arguments and tails[0])):
            raise Mismatch("only one side makes a tail call, which may have arguments on the stack")

        size = max((at + x.width // 8 for at, x in arguments.items()), default=0)
        for offset, value in arguments.items():
            found = self._states[1].read(rsps[1] + shadow + offset, value.width)
            self.equations.append((f"the stack at rsp + {shadow + offset}", value, found))
        bits = _WIDEST_ALIGNMENT_BITS if size and rsps[0].base is not RSP else _ALIGNMENT_BITS
        one, other = ((x + 8 * is_tail).term for x, is_tail in zip(rsps, tails, strict=True))
        self.equations.append(("rsp's alignment", one.low(bits), other.low(bits)))
        for side, rsp in enumerate(rsps):
            if tails[side]:
                self.equations.append(("rsp", RSP, rsp.term))
            elif self._memory.height(rsp + shadow + size).within(-STACK_SIZE, 1) is not TRUE:
                raise Mismatch("a callee's part of the stack reaches out of the frame")
            self._slots[side] = dict(self._above(rsp + shadow + size, self._states[side]))
            for offset, value in arguments.items():  # they are the callee's to change
                self._slots[side][rsp + shadow + offset] = var(
                    f"result.{offset}.{value.width}", value.width
                )

    def _arguments(self, start: Address) -> dict[int, Expr]:
        """All that the target has written from `start` up, but for the saved registers on top.

        One further down may be there for an argument that the callee ignores.
        """
        saved = set(map(value_of, self._frames.contract.abi.callee_saved))
        slots = sorted(self._above(start, self._states[0]), key=self._height)
        while slots and slots[-1][1] in saved:
            slots.pop()
        if any(address.base is not start.base for address, _ in slots):
            raise Escape("the frame is realigned")
        return {address.offset - start.offset: value for address, value in slots}

    def _height(self, slot: tuple[Address, Expr]) -> int:
        height = self._memory.height(slot[0])
        return height.high + height.offset

    def _above(self, start: Address, state: Snapshot) -> Iterator[tuple[Address, Expr]]:
        for address, value in state.slots.items():
            distance, size = self._memory.addresses.distance(address, start), value.width // 8
            if distance.within(0, STACK_SIZE) is TRUE:
                yield address, value
            elif distance.within(1 - size, STACK_SIZE) is not FALSE:
                raise Escape("a slot lies partly in a callee's stack")


def unsaved(state: Snapshot, written: Collection[str], frames: FrameModel) -> set[str]:
    """The caller's registers that an exception could not get back, as far as can be seen.

    A way to the end would show that too, but there may be none.
    """
    own = (each for each in frames.contract.abi.callee_saved if each.location in written)
    if not frames.is_private:
        return {each.name for each in own if each.location not in state.registers}
    held = {*state.slots.values(), *state.registers.values()}
    return {each.name for each in own if value_of(each) not in held}


def with_flags_chosen(states: States, run: SegmentRun) -> States:
    """A flag that the target's `run` leaves undefined may as well be the rewrite's.

    Not if the run has looked at it: another look must find the same.
    """
    target, rewrite = states
    seen = cache(lambda: run.seen_variables(target))

    def choose(flag: Expr, choice: Expr) -> Expr:
        if flag.op is Op.ITE:  # a shift keeps a flag or leaves it undefined, by its count
            return ite(flag.args[0], *(choose(each, choice) for each in flag.args[1:]))
        return choice if is_undefined(flag) and flag not in seen() else flag

    chosen = {}
    for name in FLAGS:
        own, other = target.registers.get(name), rewrite.registers.get(name)
        if own is not None and other is not None and own is not other:
            chosen[name] = choose(own, other)
    return replace(target, registers={**target.registers, **chosen}), rewrite


def _operands(step: Opaque, state: Snapshot) -> list[Expr]:
    values = {var(name, WIDTHS[name]): x.zext(WIDTHS[name]) for name, x in state.registers.items()}
    return list(map(substitution(values), step.operands)) if step.operands else []
