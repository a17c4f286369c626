"""Whether there is anything to prove: a claim about no input at all would hold vacuously."""

import logging

from stoke.isa.errors import InputError, UnsupportedError
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.state import State
from stoke.validate.concrete.states import realistic, replayable, state_of
from stoke.validate.smt.backend import Satisfiability
from stoke.validate.smt.solver import Solver
from stoke.validate.symbolic.addresses import RSP
from stoke.validate.symbolic.obligation import Obligation
from stoke.validate.symbolic.specification import Specification

_EFFORT = 3_000_000

_log = logging.getLogger(__name__)


def require_balanced_stack(specification: Specification, solver: Solver) -> None:
    """With any other rsp, `ret` jumps to an address that no rule compares."""
    if not specification.contract.is_function:
        return
    for run in specification.runs:
        balance = Obligation(run.final("rsp", 0, 64), RSP)
        if balance.is_trivial:
            continue
        answer = solver.satisfy(balance.given(specification.premises).negation, _EFFORT, "rsp")
        if answer.status is not Satisfiability.UNSAT:
            solver.checkpoint()
            raise UnsupportedError(
                "the target may reach `ret` with another rsp than it started with"
            )


def find_examples(specification: Specification, seed: int, solver: Solver) -> list[State]:
    """Valid states, for a target that not every state suits. Raises `InputError` if it has none."""
    target, memory = specification.runs[0], specification.memory
    if not (specification.premises or target.constants):
        return []
    try:  # that is quicker, by far where the target divides
        return generate_cases(specification.target, specification.contract, 1, seed)
    except InputError as error:
        _log.info("asking the solver for a valid input: %s", error)
    valid = specification.premises + specification.layout(memory, {})
    possible = replayable(specification.runs, memory)
    for wishes in (possible + realistic(target, target.symbols.values()), possible, []):
        answer = solver.satisfy(valid + wishes, _EFFORT, "example")
        if answer.status is Satisfiability.SAT:
            return [state_of(answer.model, memory)]
    if answer.status is not Satisfiability.UNSAT:
        solver.checkpoint()
        return []
    contract = specification.contract
    assumed = " and ".join(f"`{each.text}`" for each in contract.assumptions)
    possible = [specification.assumed, *memory.agreement()]
    if solver.satisfy(possible, _EFFORT, "assumptions").status is Satisfiability.UNSAT:
        raise InputError(f"no input satisfies {assumed}")
    raise InputError(
        "the target faults on every input" + (assumed and f" that satisfies {assumed}")
    )
