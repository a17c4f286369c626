"""The canonical form is blind to registers and order, and to nothing else."""

import random

import pytest

from stoke.isa.code.contract import MemoryModel, contract_for, parse_live_out
from stoke.isa.code.program import Program
from stoke.isa.ir.canonical import canonical_form, transplanted
from stoke.isa.ir.lift import lift
from stoke.search.codegen.allocate import allocate
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved
from support.instructions import assembled

REGISTERS = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9"]


def graph_of(text, live):
    program = assembled(text)
    return lift(program, contract_for(program, None, parse_live_out(live), MemoryModel.ORDINARY))


def key_of(text, live):
    return canonical_form(graph_of(text, live)).key


@pytest.mark.parametrize("seed", range(20))
def test_registers_and_order_do_not_matter(seed):
    """Two strands share only registers that they read, so they may interleave in any way."""
    rng = random.Random(seed)
    operations = ("add {%d}, {%d}", "sub {%d}, {%d}", "xor {%d}, [{%d}+8]", "imul {%d}, {%d}")
    strands = [
        [rng.choice(operations) % (rng.choice(own), rng.choice((*own, 6, 7))) for _ in range(6)]
        for own in ((0, 1, 2), (3, 4, 5))
    ]

    def spelled():
        names, lines = rng.sample(REGISTERS, 8), list(map(iter, strands))
        text = "; ".join(next(lines[each]) for each in rng.sample([0, 1] * 6, 12))
        return key_of(text.format(*names), " ".join(names[:6]))

    assert spelled() == spelled()


def test_symmetric_inputs():
    one = key_of("not rax; not rbx; add rcx, rax; add rdx, rbx", "rcx rdx")
    assert one == key_of("not rdx; add rax, rdx; not rcx; add rbx, rcx", "rax rbx")


def test_all_else_matters():
    cases = [
        ("sub rax, rbx; not rax", "rax"),
        ("sub rax, rbx; not rax", "eax"),
        ("sub rax, rbx; not rax", "rax cf"),
        ("sub rax, rbx; not rax", "rax zf"),
        ("not rax; sub rax, rbx", "rax"),
        ("not rbx; sub rax, rbx", "rax"),
        ("mov rbx, rax; not rbx; sub rax, rbx", "rax"),
        ("mov rax, [rdi]; mov [rsi], rdx", "rax"),
        ("mov [rsi], rdx; mov rax, [rdi]", "rax"),
        ("mov [rsi], rdx; mov rax, [rdi+8]", "rax"),
    ]
    assert len({key_of(*each) for each in cases}) == len(cases)


def test_a_rewrite_carries_over_to_a_repeat():
    form = canonical_form(graph_of("not rbx; add rax, rbx; inc rax", "rax"))
    repeat = "not rax; add rcx, rax; inc rcx"
    graph = transplanted(graph_of("sub rax, rbx", "rax"), form, graph_of(repeat, "rcx rbx"))
    rewrite = Program(tuple(allocate(graph, graph.contract, None)))
    verdict = Validator(assembled(repeat), graph.contract).check(rewrite, Budget(work=10_000_000))
    assert len(rewrite.instructions) == 1
    assert isinstance(verdict, Proved)
