"""Every way to run an instruction, and the comparison of each with the interpreter."""

from dataclasses import replace
from functools import cache, lru_cache

import z3

from stoke.isa.bitvector.expr import FALSE, concat, variables
from stoke.isa.bitvector.operators import mask
from stoke.isa.code.contract import contract_for
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import listing
from stoke.isa.forms.effect import LOADED
from stoke.isa.forms.features import host_features
from stoke.isa.forms.registers import HAS_BMI, MASKS, WIDTHS, part_of
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.expectation import expect
from stoke.isa.machine.native import run_natively
from stoke.isa.machine.state import Access, Outcome, State
from stoke.isa.machine.unicorn import Emulator
from stoke.isa.machine.values import Values
from stoke.validate.smt.backend import lower

EVERYTHING = contract_for(Program(()))
_NOTHING = contract_for(Program(()), live_out=())


class Trial:
    """A program, a state, and what the interpreter makes of them: None if it faults."""

    def __init__(self, program, state):
        self.program, self.state = program, state
        self.expected = expect(program, EVERYTHING, state)

    def differences(self, outcome, *, sees_accesses=True):
        """Where the outcome differs from the interpreter's in a defined bit."""
        if self.expected is None or outcome.faulted:
            return [] if (self.expected is None) == outcome.faulted else ["fault"]
        places = [
            location
            for location, (value, defined) in self.expected.registers.items()
            if (outcome.registers[location] ^ value) & defined
        ]
        final = self.state.memory | outcome.written
        if not outcome.written.keys() <= self.expected.outcome.written.keys() or any(
            (final[address] ^ value) & defined
            for address, (value, defined) in self.expected.memory.items()
        ):
            places.append("memory")
        if sees_accesses and outcome.accesses != self.expected.outcome.accesses:
            places.append("accesses")
        return places

    def __str__(self):
        read = sorted(set().union(*(each.reads for each in self.program)))
        inputs = " ".join(f"{name}={self.state.registers[name]:#x}" for name in read)
        return f"`{'; '.join(listing(self.program))}` {(self.program.code or b'').hex()} {inputs}"


def edge_trials(program, rng, count):
    """For one vector instruction: lanes at edges. Its memory is aligned but in the last trial."""
    [instruction] = program.instructions
    values = Values(rng, lanes=[instruction.form.lane])
    valid = _where_it_runs(instruction, rng)
    addressing = variables([instruction.memory.address]) if instruction.memory else []
    inputs = sorted(instruction.reads - {"rsp", *(each.name for each in addressing)})
    trials, width = [], 512 if instruction.form.is_evex else 256
    for _ in range(count):
        first = values.telling(width)
        data, *contents = (
            values.like(first, width) if rng.random() < 0.3 else values.telling(width)
            for _ in range(len(inputs) + 1)
        )
        registers = {n: value & mask(WIDTHS[n]) for n, value in zip(inputs, contents, strict=True)}
        registers |= {name: _mask_value(rng) for name in inputs if name in MASKS}
        memory = dict(zip(sorted(valid.memory), data.to_bytes(64, "little"), strict=False))
        trials.append(Trial(program, State(valid.registers | registers, memory)))
    if instruction.memory:
        trials.append(_misaligned(instruction, trials[0].state, rng))
    return trials


def _mask_value(rng):
    return rng.choice((rng.getrandbits(64), rng.getrandbits(64), Values(rng).telling(64)))


def _where_it_runs(instruction, rng):
    """Only its access decides that, and a plain load of the same bytes is quicker to study."""
    memory, loads = instruction.memory and replace(instruction.memory, copies=1), ()
    if memory and memory.width >= 128:
        mnemonic = "vmovups" if instruction.effect.faults is FALSE else "vmovaps"
        loads = (build(mnemonic, part_of("zmm0", memory.width), memory),)
    elif memory:
        loads = (build("mov", part_of("rax", memory.width), memory),)
    return generate_cases(Program(loads), _NOTHING, 1, rng.getrandbits(32))[0]


def _misaligned(instruction, state, rng):
    memory = instruction.memory
    distance = rng.choice((1, memory.width // 16 or 1))
    towards_zero = -distance if memory.displacement > 0 else distance
    moved = replace(memory, displacement=memory.displacement + towards_zero)
    operands = tuple(moved if each is memory else each for each in instruction.operands)
    contents = {address + towards_zero: byte for address, byte in state.memory.items()}
    program = Program((replace(instruction, operands=operands),))
    return Trial(program, State(state.registers, contents))


def disagreements(trials, outcomes, **options):
    """One line for each trial that ran and went differently."""
    return [
        f"{trial}: {', '.join(places)}"
        for trial, outcome in zip(trials, outcomes, strict=True)
        if outcome and (places := trial.differences(outcome, **options))
    ]


def in_unicorn(trials):
    return [_emulator().run(trial.program, trial.state) for trial in trials]


@cache
def _emulator():
    return Emulator()


def on_the_cpu(trials):
    """None for a trial that this host cannot run."""
    outcomes = run_natively([(trial.program, trial.state) for trial in trials])
    return [
        outcome if _suits_the_host(trial) else None
        for trial, outcome in zip(trials, outcomes, strict=True)
    ]


def _suits_the_host(trial):
    features = frozenset({"bmi"} if trial.state.registers[HAS_BMI] else ())
    depends_on_bmi = any(HAS_BMI in each.reads for each in trial.program)
    return trial.program.features | (features if depends_on_bmi else set()) <= host_features()


def in_z3(trials):
    return [_run_in_z3(trial.program, trial.state) for trial in trials]


def _run_in_z3(program, state):
    outcome, index = Outcome(dict(state.registers)), 0
    while index < len(program.instructions):
        instruction = program.instructions[index]
        effect, inputs = instruction.effect, dict(outcome.registers)
        masked = (each for each in (effect.load, effect.store) if each and each.mask is not None)
        skipped = next((z3_values((~each.byte_mask,), inputs)[0] for each in masked), 0)
        if effect.load:
            [address] = z3_values((effect.load.address,), inputs)
            outcome.accesses.append(access := Access(address, effect.load.size, False, skipped))
            inputs[LOADED] = int.from_bytes([state.memory[at] for at in access.span], "little")
        *results, outcome.faulted, jumps = z3_values(tuple(effect.expressions), inputs)
        if effect.store:
            outcome.accesses.append(access := Access(results[-2], effect.store.size, True, skipped))
            data = results[-1].to_bytes(access.size, "little")
            written = dict(zip(access.span, data, strict=True))
            outcome.written.update((at, written[at]) for at in access.addresses)
        outcome.registers.update(zip((w.target for w in effect.writes), results, strict=False))
        index = instruction.label.index if jumps else index + 1
    return outcome


def z3_values(roots, inputs):
    """What Z3 makes of the term of each root. A variable without a value is 0."""
    term, unknowns = _lowered(roots)
    model = z3.Model()
    for name, unknown in unknowns.items():
        model.update_value(unknown, z3.BitVecVal(inputs.get(name, 0), unknown.size()))
    packed, values = model.eval(term).as_long(), []
    for root in roots:
        packed, value = divmod(packed, 1 << root.width)
        values.append(value)
    return values


@lru_cache(maxsize=16)
def _lowered(roots):
    [term] = lower([concat(*reversed(roots))])
    return term, {each.name: z3.BitVec(each.name, each.width) for each in variables(roots)}
