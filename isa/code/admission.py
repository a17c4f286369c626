"""What a rewrite may be, apart from equivalent. To add a rule, write a `@_rule` function."""

from collections.abc import Callable

from stoke.isa.code.encode import encode
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.job import Job
from stoke.isa.code.linker import linker_objection, reads_lost_flags
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import text_of
from stoke.isa.code.upper_halves import transition_penalty
from stoke.isa.errors import InputError
from stoke.isa.forms.registers import REGISTERS

DIVISIONS = frozenset({"div", "idiv"})
NO_BRANCH = "a rewrite has no branch; use cmov, set or arithmetic"

Rule = Callable[[Job, Program], str | None]

_RULES: list[Rule] = []


def objection(job: Job, rewrite: Program) -> str | None:
    """Why the rewrite may not replace the target even if it is equivalent, or None if it may."""
    return next(filter(None, (rule(job, rewrite) for rule in _RULES)), None)


def admitted(job: Job, attempt: Program) -> Program:
    """An attempt from outside the search, as a rewrite. Raises `InputError` with any objection."""
    rewrite = job.target.with_body(attempt.for_cpus_with(job.features | attempt.features).body)
    if cause := objection(job, rewrite):
        raise InputError(cause)
    return rewrite


def divides(program: Program) -> bool:
    return any(each.mnemonic in DIVISIONS for each in program)


def _rule(rule: Rule) -> Rule:
    """Rules run in the order of this file, so the later ones see only straight-line code."""
    _RULES.append(rule)
    return rule


@_rule
def _instructions(job: Job, rewrite: Program) -> str | None:
    for instruction in rewrite:
        if cause := _objection_to(instruction, job):
            return f"`{text_of(instruction)}`: {cause}"
    return None


def _objection_to(instruction: Instruction, job: Job) -> str | None:
    symbol = instruction.memory and instruction.memory.symbol
    if instruction.form.is_jump:
        return NO_BRANCH
    if missing := instruction.features - job.features:
        return f"it needs the extension {min(missing)}, which --march must allow"
    if instruction.mnemonic in DIVISIONS and not divides(job.target):
        return "a rewrite divides only if the target does"
    if symbol and symbol.data is None and symbol not in job.target.symbols:
        return f"the target does not use {symbol.name}"
    return linker_objection(instruction)


@_rule
def _thread_local_sums(job: Job, rewrite: Program) -> str | None:
    if rewrite.symbols and reads_lost_flags(rewrite, job.contract.live_out):
        return "it uses the flags of an `add` that the linker may turn into a `lea`"
    return None


@_rule
def _contract(job: Job, rewrite: Program) -> str | None:
    return job.contract.objection_to(rewrite)


@_rule
def _upper_halves(job: Job, rewrite: Program) -> str | None:
    has_vectors = rewrite.has_vectors or job.target.has_vectors
    return transition_penalty(rewrite, job.target, job.contract) if has_vectors else None


@_rule
def _registers(job: Job, rewrite: Program) -> str | None:
    if job.writable is None:
        return None
    if job.contract.is_function and not all(each.uses_stack_plainly for each in rewrite.body):
        return "it uses rsp other than to reach a slot"
    stray = {name for each in rewrite.body for name in each.writes} - job.writable
    return f"it changes {', '.join(sorted(stray))} on the way" if stray else None


@_rule
def _shared_frame(job: Job, rewrite: Program) -> str | None:
    target = job.target
    if not (job.has_atomic_slots and any(map(_is_on_stack, [*target, *rewrite]))):
        return None
    if target.has_branches or _accesses(target) != _accesses(rewrite):
        return "it changes accesses to a frame that another thread may see (--memory ordinary)"
    return None


@_rule
def _size(job: Job, rewrite: Program) -> str | None:
    if job.most_bytes and (size := len(rewrite.code or encode(rewrite))) > job.most_bytes:
        return f"it does not fit: it takes {size} bytes, and there are {job.most_bytes}"
    return None


def _is_on_stack(instruction: Instruction) -> bool:
    memory = instruction.memory
    return bool(memory and memory.width and memory.base == REGISTERS["rsp"] and not memory.index)


def _accesses(program: Program) -> list[object]:
    """The proof compares the addresses of those that are not to a fixed slot."""
    return [
        (kind, each.memory if _is_on_stack(each) else None)
        for each in program
        if not (each.memory and each.memory.symbol and each.memory.symbol.data)
        for kind, transfer in (("load", each.effect.load), ("store", each.effect.store))
        if transfer
    ]
