"""Changes a proved rewrite in one place, and holds the prover to what execution shows."""

import random
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

import z3

from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import listing
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Decorator, Immediate, Label, Memory
from stoke.isa.forms.registers import GENERAL, MASKS, REGISTERS, VECTOR, Register
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.expectation import CHOOSERS, find_violation
from stoke.isa.semantics import FORMS, VECTOR_FORMS, extended_forms
from stoke.validate.concrete.states import values_of
from stoke.validate.induction.procedure import Opaque, Procedure
from stoke.validate.portfolio import TACTICS
from stoke.validate.smt.solver import Exhausted, Solver
from stoke.validate.symbolic.rules import Claim
from stoke.validate.symbolic.specification import Specification
from stoke.validate.tactics.cuts import generalizations
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted
from support.instructions import random_instruction
from support.proofs import answer_to

_EFFORT = 200_000
_BUDGET = Budget(work=1_000_000)
_COMMON = (*GENERAL[:10], *VECTOR[:4], VECTOR[16], *MASKS[:4])
_WITHOUT_CARRY = {"adc": "add", "adcx": "add", "adox": "adcx", "sbb": "sub"}


@dataclass
class Result:
    """`fault` says what the prover did wrong, if anything."""

    verdict: str
    tactics_tried: list[str]
    fault: str | None


class Subject:
    """A pair whose rewrite gets mutated."""

    def __init__(self, pair):
        self.pair = pair
        self._validator = Validator(pair.target, pair.contract)
        self._specification = Specification(pair.target, pair.contract)
        self._cases = generate_cases(
            pair.target, pair.contract, 48, 1, self._validator.examples(Budget())
        )

    def trial(self, seed):
        mutant = mutated(self.pair.rewrite, random.Random(f"{self.pair.name} {seed}"))
        verdict = self._validator.prove(mutant, _BUDGET)
        if isinstance(verdict, Refuted):
            witness = verdict.state
            fault = None if self._replays(mutant, verdict) else "its counterexample does not replay"
        else:
            witness = next((each for each in self._cases if self._violation(mutant, each)), None)
            fault = "it is proved" if witness and isinstance(verdict, Proved) else None
            if "does not show" in getattr(verdict, "reason", ""):
                fault = "its counterexample does not replay"
        answers = list(self._answers_of_tactics(mutant, witness)) if witness else []
        wrong = (f"{name} proves it" for name, answer in answers if answer == z3.unsat)
        if fault := fault or next(wrong, None):
            fault = f"{self.pair.name}, seed {seed}: {fault}: {'; '.join(listing(mutant))}"
        return Result(type(verdict).__name__, [name for name, _ in answers], fault)

    def _violation(self, mutant, state, choosers=CHOOSERS):
        return find_violation(self.pair.target, mutant, self.pair.contract, state, choosers)

    def _replays(self, mutant, verdict):
        """The solver may have picked undefined values that none of the usual choices are."""
        more = [
            lambda *place, salt=salt: random.Random(str((salt, place))).getrandbits(64)
            for salt in range(64)
        ]
        state = replace(verdict.state, interference=verdict.interference)
        return any(self._violation(mutant, state, [*CHOOSERS, *x]) for x in ([], more))

    def _answers_of_tactics(self, mutant, witness):
        """Each tactic alone, on the first obligation that the witness breaks. It must admit it."""
        claim = Claim(self._specification, mutant)
        values = values_of(witness, claim.memory)
        given = (each.given(claim.premises) for each in claim.obligations)
        broken = next((each for each in given if each.is_broken_by(values)), None)
        solver = Solver(Budget())
        for obligation in [broken, *generalizations(broken)] if broken else []:
            for name, encode in TACTICS.items():
                try:
                    query = encode(obligation, solver.meter(_EFFORT))
                except Exhausted:
                    continue
                if query:
                    yield name, answer_to(query, values)


def mutated(program, rng):
    """Jumps keep their labels and `ret` stays, so that it is still a program of the same kind."""
    places = [at for at, each in enumerate(program) if each.mnemonic not in ("ret", "jmp")]
    while True:
        instructions, at = list(program), rng.choice(places)
        changes = [_other_opcode] * 3 + [_other_operand] * 5 + [_anything, _nothing, None]
        change = rng.choice(changes + [_other_masking] * 3 * instructions[at].form.is_vector)
        try:
            if change:
                instructions[at] = change(instructions[at], rng)
            elif at + 1 in places and not (instructions[at].label or instructions[at + 1].label):
                instructions[at : at + 2] = instructions[at + 1], instructions[at]
        except UnsupportedError:
            continue
        if tuple(instructions) != program.instructions:
            return Program(tuple(instructions))


def procedure_mutant(procedure, rng):
    """Of a function with loops or calls: changes an instruction, or where a jump or call goes."""
    nodes, at = (
        list(procedure.nodes),
        rng.choice([each for each in procedure.rank if each < procedure.end]),
    )
    node = nodes[at]
    if isinstance(node, Opaque):
        onward = tuple(rng.sample(node.successors, len(node.successors)))
        skips = node.successors == (at + 1,) and rng.random() < 0.5
        nodes[at] = (
            build("nop")
            if skips
            else replace(node, successors=onward, key=node.key if node.tables else "other")
        )
    elif node.label and rng.random() < 0.5:
        goal = min(max(node.label.index + rng.choice((-2, -1, 1, 2)), 0), procedure.end - 1)
        nodes[at] = replace(node, operands=(Label(goal),))
    elif node.mnemonic not in ("ret", "jmp"):
        is_pair = isinstance(nodes[at + 1], Instruction)
        nodes[at : at + 1 + is_pair] = mutated(Program(tuple(nodes[at : at + 1 + is_pair])), rng)
    return replace(procedure, nodes=tuple(nodes))


def late_mutant(procedure, rng):
    """A register in a loop goes wrong from round 2**20 on. None if it has no loop to count."""
    count, spare, held = (REGISTERS[f"xmm{number}"] for number in (15, 14, 13))
    if not procedure.outer_loops or procedure.used & {
        count.location,
        spare.location,
        held.location,
    }:
        return None
    loop = rng.choice(procedure.outer_loops)
    written = {name for each in procedure.instructions(loop.body) for name in each.writes}
    victim = REGISTERS[rng.choice([each for each in GENERAL if each in written - {"rsp"}])]
    upset = [
        build("pcmpeqd", spare, spare),
        build("psubq", count, spare),
        build("movdqa", spare, count),
        build("psrlq", spare, Immediate(20)),
        build("movq", held, victim),
        build("pxor", held, spare),
        build("movq", victim, held),
    ]
    return _inserted(
        _inserted(procedure, rng.choice(sorted(loop.latches)), upset),
        0,
        [build("pxor", count, count)],
        is_entry=True,
    )


def _inserted(procedure, at, code, is_entry=False):
    """Before that node, and on every way to it but, for the entry, those from within."""

    def moved(label):
        return label + len(code) * (label > at or is_entry)

    def relinked(node):
        if isinstance(node, Opaque):
            return replace(node, successors=tuple(map(moved, node.successors)))
        return replace(node, operands=(Label(moved(node.label.index)),)) if node.label else node

    nodes, offsets = list(map(relinked, procedure.nodes)), list(procedure.offsets)
    nodes[at:at], offsets[at:at] = code, [offsets[at]] * len(code)
    return Procedure(tuple(nodes), tuple(offsets), tuple(map(moved, procedure.entries)))


def with_a_lost_carry(program, rng):
    """None if it has no carry to lose."""
    places = [at for at, each in enumerate(program) if each.mnemonic in _WITHOUT_CARRY]
    if not places:
        return None
    instructions, at = list(program), rng.choice(places)
    instructions[at] = build(_WITHOUT_CARRY[instructions[at].mnemonic], *instructions[at].operands)
    return Program(tuple(instructions))


@cache
def _forms(kinds=None):
    usable = (each for each in FORMS.values() if each.mnemonic != "ret")
    return [
        each for each in usable if (each.kinds == kinds if kinds is not None else not each.is_jump)
    ]


@cache
def _vector_forms():
    by_kinds = defaultdict(list)
    for form in (*VECTOR_FORMS.values(), *extended_forms()):
        by_kinds[form.kinds].append(form)
    return by_kinds


def _other_masking(instruction, rng):
    mask = REGISTERS[rng.choice(MASKS[1:4])]
    own = [
        each for each in instruction.operands[instruction.form.operand_count :][:1] if each != mask
    ]
    masking = rng.choice([[], [mask], own, [*(own or [mask]), Decorator.ZEROING]])
    return build(
        instruction.mnemonic, *instruction.operands[: instruction.form.operand_count], *masking
    )


def _other_opcode(instruction, rng):
    """Half of the vector ones have nearly the same name, and so nearly the same meaning."""
    forms = _forms(instruction.form.kinds)
    if instruction.form.is_vector:
        forms = _vector_forms()[instruction.form.kinds]
        stem = instruction.mnemonic[: rng.choice((1, -2))]
        forms = [each for each in forms if each.mnemonic.startswith(stem)]
    form = rng.choice(forms or [instruction.form])
    return build(form.mnemonic, *instruction.operands)


def _other_operand(instruction, rng):
    operands = list(instruction.operands)
    if operands:
        at = rng.randrange(len(operands))
        operands[at] = _near(operands[at], instruction.form.kinds[at], rng)
    return build(instruction.mnemonic, *operands)


def _near(operand, kind, rng):
    match operand:
        case Register():
            common = [each for each in kind.registers if each.location in _COMMON]
            return rng.choice(common or kind.registers)
        case Immediate(value):
            flipped = value ^ 1 << rng.randrange(kind.encoded_width)
            return Immediate(rng.choice((value + 1, value - 1, flipped)))
        case Memory(displacement=offset):
            return replace(
                operand, displacement=offset + rng.choice((-128, -8, -4, -1, 1, 2, 4, 8))
            )
    return operand


def _anything(_, rng):
    return random_instruction(rng.choice(_forms()), rng)


def _nothing(_, __):
    return build("nop")
