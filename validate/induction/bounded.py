"""The first few rounds of both procedures, as programs without loops. This can only refute."""

import contextlib
from dataclasses import replace

from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.isa.forms.operands import Label
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.machine.interpreter import interpret
from stoke.validate.induction.cuts import Cutting, Segment
from stoke.validate.induction.procedure import Mismatch, Procedure
from stoke.validate.induction.visit import Subject
from stoke.validate.smt.solver import Solver
from stoke.validate.validator import Validator
from stoke.validate.verdict import Refuted

_MOST_INSTRUCTIONS = 1500
_ECX = REGISTERS["ecx"]
_TRAP = (build("xor", _ECX, _ECX), build("div", _ECX))


def refute_within(subject: Subject, rounds: int, solver: Solver, seed: int) -> Refuted | None:
    """A run that needs more rounds, or comes to an opaque step, faults and so does not count."""
    (target, rewrite), contract = subject.procedures, subject.contract
    with contextlib.suppress(Mismatch, InputError):
        one, other = _unrolled(target, rounds - 1), _unrolled(rewrite, 2 * rounds - 1)
        before, after = (
            _program(target, one, contract.is_function),
            _program(rewrite, other, contract.is_function),
        )
        if len(before.instructions) + len(after.instructions) > _MOST_INSTRUCTIONS:
            return None
        verdict = Validator(before, contract, seed).prove_with(after, solver)
        if isinstance(verdict, Refuted):
            states = (replace(verdict.state, interference=x) for x in ({}, verdict.interference))
            trap = len(other.program.instructions)
            if not any(trap in interpret(after, x.with_constants_of(after)).path for x in states):
                path = interpret(before, verdict.state).path
                headers = {each.header for each in target.outer_loops}
                return replace(verdict, round=sum(one.nodes.get(at) in headers for at in path))
    return None


def _unrolled(procedure: Procedure, rounds: int) -> Segment:
    return Cutting(procedure, frozenset(), frozenset(procedure.loops), rounds).segment(
        0, leaves_cut=False
    )


def _program(procedure: Procedure, segment: Segment, is_function: bool) -> Program:
    code = list(segment.program)
    trap, end = len(code), len(code) + len(_TRAP)
    for at, node in segment.exits.items():
        code[at] = build("jmp", Label(end if node == procedure.end else trap))
    return Program((*code, *_TRAP, *[build("ret")] * is_function))
