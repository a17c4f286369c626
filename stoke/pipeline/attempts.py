"""The one way in for an attempt: it is judged like any find, and then chains start from it."""

from dataclasses import replace

from stoke.isa.code.admission import admitted
from stoke.isa.code.goal import Costs
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import listing
from stoke.isa.errors import InputError
from stoke.pipeline.proof_queue import ProofQueue
from stoke.result import Attempt, Outcome
from stoke.search.candidates import Standing
from stoke.search.problem import Problem
from stoke.validate.verdict import Budget, Proved, Refuted, Undecided

_SHARE_OF_TIME = 0.4  # of what is left; the proof_queue returns to a proof that needs more
_LEAST_SECONDS = 0.5


class Door:
    """For the prover's thread alone."""

    def __init__(self, problem: Problem, proof_queue: ProofQueue) -> None:
        self._problem, self._referee = problem, proof_queue
        self._log: list[tuple[Attempt, Program | None]] = []

    def submit(self, program: Program, origin: str, budget: Budget) -> Attempt:
        problem = self._problem
        try:
            program = admitted(problem.job, program)
        except InputError as error:
            return self.note(origin, Outcome.REJECTED, str(error))

        to_beat = self._referee.costs_to_beat
        match verdict := self._referee.judge_attempt(program, origin, _share_of(budget)):
            case Proved():
                outcome, standing = Outcome.PROVED, Standing.PROVED
                detail = self._compared(problem.costs(program), to_beat)
            case Refuted():
                outcome, standing, detail = Outcome.WRONG, Standing.REFUTED, _difference(verdict)
            case Undecided(reason):
                outcome, standing, detail = Outcome.UNDECIDED, Standing.UNDECIDED, reason
        if problem.allows(program):
            problem.leads.add(program, origin, standing)
        asm = "".join(f"{line}\n" for line in listing(program))
        self._log.append((attempt := Attempt(origin, outcome, detail, asm), program))
        return attempt

    def note(self, origin: str, outcome: Outcome, detail: str) -> Attempt:
        """Records an attempt that never came to a program."""
        self._log.append((attempt := Attempt(origin, outcome, detail), None))
        return attempt

    @property
    def best(self) -> Program | None:
        """What an attempt has to beat, unless that is the target."""
        return self._referee.leader.program if self._referee.leader else None

    def attempts(self) -> tuple[Attempt, ...]:
        """How each ended: one that was undecided at first may have been proved since."""
        return tuple(
            replace(attempt, outcome=Outcome.PROVED, detail=str(self._problem.costs(program)))
            if program and attempt.outcome is Outcome.UNDECIDED and self._referee.proved(program)
            else attempt
            for attempt, program in self._log
        )

    def _compared(self, costs: Costs, to_beat: Costs) -> str:
        goal = self._problem.goal
        standing = "better" if goal.rank(costs) < goal.rank(to_beat) else "no better"
        return f"{costs}; {standing} than the best before it"


def _share_of(budget: Budget) -> Budget:
    if budget.seconds is None:
        return budget
    return Budget(seconds=min(budget.seconds, max(_LEAST_SECONDS, _SHARE_OF_TIME * budget.seconds)))


def _difference(refuted: Refuted) -> str:
    broken = refuted.violation
    inputs = ", ".join(f"{name} = {value:#x}" for name, value in refuted.inputs.items())
    return (
        f"on {inputs or 'any input'} it breaks the {broken.rule} rule at {broken.place}: "
        f"target {broken.target}, attempt {broken.rewrite}"
    )
