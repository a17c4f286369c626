"""The proof of a function as a whole, with its loops and calls."""

from dataclasses import replace

from stoke.cfg.conventions import Callees
from stoke.cfg.graph import Cfg, Rewrites
from stoke.cfg.procedures import procedure_of
from stoke.isa.code.contract import Contract
from stoke.isa.code.encode import EncodingError, encode_instruction
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Features
from stoke.read.comparison import with_own_tables, with_tables_of
from stoke.validate.induction.procedure import Procedure
from stoke.validate.induction.prover import prove
from stoke.validate.induction.visit import Subject
from stoke.validate.smt.solver import Solver
from stoke.validate.verdict import Budget, Undecided, Verdict


def prove_whole(cfg: Cfg, after: Cfg | Rewrites, contract: Contract, budget: Budget) -> Verdict:
    """`after` is the function as it was read back, or the rewrites that go into it.

    Those are assembled and decoded again here, and a file is later held to the same instructions.
    It looks for no counterexample.
    """
    solver = Solver(budget)
    try:
        for program in () if isinstance(after, Cfg) else after.values():
            for each in (each for each in program if not each.label):
                encode_instruction(each)
        return prove(Subject(procedures_of(cfg, after, contract), contract, solver))
    except (UnsupportedError, EncodingError) as obstacle:
        return Undecided(str(obstacle))


def procedures_of(
    cfg: Cfg, after: Cfg | Rewrites, contract: Contract, features: Features = frozenset()
) -> tuple[Procedure, Procedure]:
    """Both run on one CPU, so what either needs of it settles the meaning of `rep bsf` in both."""
    callees = Callees(cfg, contract)
    target = procedure_of(cfg, callees)
    rewrite = (
        procedure_of(after, callees)
        if isinstance(after, Cfg)
        else procedure_of(cfg, callees, after)
    )
    codes = [_code_of(each) for each in (target, rewrite)]
    own = cfg.source.target_for(cfg.function, codes[0])
    features |= own.features | own.program.features | codes[1].for_cpus_with(frozenset()).features
    before, changed = (each.for_cpus_with(features) for each in codes)
    if isinstance(after, Cfg):
        changed = with_own_tables(changed, after.function, cfg.function)
    return _with_code(target, before), _with_code(rewrite, with_tables_of(before, changed))


def _code_of(procedure: Procedure) -> Program:
    return Program(tuple(each for each in procedure.nodes if isinstance(each, Instruction)))


def _with_code(procedure: Procedure, code: Program) -> Procedure:
    own = iter(code)
    nodes = (next(own) if isinstance(each, Instruction) else each for each in procedure.nodes)
    return replace(procedure, nodes=tuple(nodes))
