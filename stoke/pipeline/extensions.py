"""Which instruction-set extensions a rewrite may use, and what to say of code beyond `--march`."""

from collections.abc import Iterable

from stoke.cfg.steps import Step
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax, text_of
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Feature, Features, with_implied
from stoke.read.function import Function

# For an instruction that is not modelled.
_BY_CAPSTONE_GROUP = {each.replace(".", ""): each for each in Feature} | {"avx512": Feature.AVX512F}


def on_every_path(program: Program) -> Features:
    """What a CPU that runs the program must have: a branch may be a test for all the rest."""
    if not program.has_branches:
        return program.features
    program = program.for_cpus_with(frozenset())  # the bytes of `tzcnt` run on any CPU
    end, sure, pending = len(program.instructions), {0: with_implied()}, [0]
    while pending:
        index = pending.pop()
        after = sure[index] | with_implied(*program.instructions[index].features)
        for following in program.successors(index):
            if following not in sure or not sure[following] <= after:
                sure[following] = sure.get(following, after) & after
                pending += [following] if following < end else []
    return sure.get(end, with_implied())


def first_beyond(
    code: Iterable[Instruction | Step], allowed: Features, syntax: Syntax
) -> str | None:
    """The first instruction that needs another extension, as "`andn ...` needs bmi"."""
    for each in code:
        if isinstance(each, Instruction):
            if lacking := each.features - allowed:
                return f"`{text_of(each, syntax)}` needs {min(lacking)}"
        elif missing := _needs(each) - allowed:
            return f"`{each.text}` needs {min(missing)}"
    return None


def lowering_error(function: Function, cause: str | None, march: str | None) -> UnsupportedError:
    return UnsupportedError(
        f"{function.file}: {function.name}: {cause}, which --march {march} lacks, "
        "and no rewrite without it was found"
    )


def _needs(step: Step) -> set[Feature]:
    if step.mnemonic == "tzcnt":  # its bytes run on any CPU, as `rep bsf`
        return set()
    if step.instruction:
        return set(step.instruction.features)
    groups = map(step.raw.group_name, step.raw.groups)
    return {_BY_CAPSTONE_GROUP[each] for each in groups if each in _BY_CAPSTONE_GROUP}
