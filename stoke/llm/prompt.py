"""What the model is told. It holds the code and its contract, but no name or path of the user's."""

from collections.abc import Iterable, Iterator

from stoke.isa.code.admission import DIVISIONS, divides
from stoke.isa.code.contract import Contract, MemoryModel
from stoke.isa.code.goal import Goal
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import listing
from stoke.isa.forms.registers import Register
from stoke.isa.semantics import FORMS, VECTOR_FORMS
from stoke.search.attempts import Attempt, ProofStatus

ROLE = (
    "You are an x86-64 superoptimizer. You rewrite code so that it costs less and computes exactly "
    "the same. A prover checks each answer. Answer with one fenced block of straight-line "
    "assembly in Intel syntax: instructions only, with no jumps, calls, directives or data."
)

_GOALS = {
    Goal.SPEED: "the least product of latency and throughput, both in cycles",
    Goal.LATENCY: "the least latency: cycles from inputs to results",
    Goal.THROUGHPUT: "the fewest cycles per independent call",
    Goal.INSTRUCTIONS: "the fewest instructions",
    Goal.BYTES: "the fewest bytes of machine code",
}
_FEEDBACK = {
    ProofStatus.PROVED: "That is proved equivalent: {}. Find a better one.",
    ProofStatus.WRONG: "That is wrong: {}. Correct it.",
    ProofStatus.UNDECIDED: "The prover could not decide that: {}. Try something else.",
    ProofStatus.REJECTED: "That was rejected: {}. Answer with one fenced block of assembly.",
}
_SHOWN_CONSTANT_BYTES = 64


def task(job: Job) -> str:
    target = job.target
    contract = "\n".join(f"- {term}" for term in _terms(job.contract, target))
    return (
        f"Allowed instructions: {' '.join(_mnemonics(job))}\n\n"
        f"Contract:\n{contract}\n\n"
        f"Target ({job.costs(target)}):\n{fenced(target)}\n\n"
        f"Goal: {_GOALS[job.goal]}. Write an equivalent program that beats the target."
    )


def best_so_far(job: Job, best: Program) -> str:
    return f"The best so far, to be beaten ({job.costs(best)}):\n{fenced(best)}"


def feedback(attempt: Attempt) -> str:
    return _FEEDBACK[attempt.outcome].format(attempt.detail)


def fenced(program: Program) -> str:
    return "\n".join(["```asm", *listing(program), "```"])


def _mnemonics(job: Job) -> list[str]:
    known = FORMS | VECTOR_FORMS if job.target.has_vectors else FORMS
    forms = (each for each in known.values() if each.features <= job.features)
    names = {form.mnemonic for form in forms if not form.is_jump and " " not in form.mnemonic}
    return sorted(names if divides(job.target) else names - DIVISIONS)


def _terms(contract: Contract, target: Program) -> Iterator[str]:
    yield "It is a function, and ends in ret." if contract.is_function else "It is a snippet."
    if contract.signature:
        places = ", ".join(str(each.place) for each in contract.arguments) or "nothing"
        yield f"Signature {contract.signature} ({contract.abi.name}), with arguments in {places}."
        yield "The bits of a register above a narrow argument may hold anything."
    yield f"These must end as the target leaves them: {_names(contract.results)}."
    yield f"So must {_names(contract.preserved)}. Any other register or flag is free."
    if contract.reserved:
        yield f"Never write {', '.join(sorted(contract.reserved))}, even for a moment."
    if contract.is_function and not contract.abi.red_zone:
        yield "There is no red zone: keep nothing below rsp."
    yield from (f"On entry, {each.text}." for each in contract.assumptions)
    yield "Leave memory as the target does, and touch no byte that it does not, but for dead stack."
    if any(each.memory and each.memory.width for each in target):
        yield "Pointers may overlap."
        if contract.memory is MemoryModel.ORDERED:
            yield "Keep the target's memory accesses, at their widths and in their order."
    for symbol in target.symbols:
        if symbol.data and len(symbol.data) <= _SHOWN_CONSTANT_BYTES:
            yield f"{symbol.name} is constant, and holds the bytes {symbol.data.hex(' ')}."
    yield "No result may depend on a flag or value that the manuals leave undefined."


def _names(registers: Iterable[Register]) -> str:
    return ", ".join(each.name for each in registers) or "no register"
