"""What the graph knows of memory: the order of accesses, forwarded stores and dead ones."""

import random

import pytest

from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import MemoryModel, contract_for
from stoke.isa.code.signature import Signature
from stoke.isa.ir.lift import lift
from stoke.isa.ir.memory import memory_order
from stoke.search.codegen.allocate import allocate
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved
from support.instructions import assembled


def lifted(text, memory="ordinary", assume=()):
    """The pruned graph, which is proved to mean what the text does."""
    program = assembled(text + "; ret")
    signature, assumptions = Signature.parse("u64(ptr,ptr,u64,u64)"), parse_assumptions(assume)
    contract = contract_for(program, signature, memory=MemoryModel(memory), assumptions=assumptions)
    graph = lift(program, contract).pruned()[0]
    rewrite = program.with_body(allocate(graph, contract, None))
    assert isinstance(Validator(program, contract).check(rewrite, Budget(work=50_000_000)), Proved)
    return graph


def edges(graph):
    """For each access in turn, the numbers of those that it follows."""
    order = memory_order(graph)
    numbers = {node: number for number, node in enumerate(order)}
    return [sorted(numbers[each] for each in earlier) for earlier in order.values()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mov [rdi], rdx; mov rax, [rdi+8]", [[], []]),
        ("mov [rdi], rdx; mov rax, [rdi+4]", [[], [0]]),
        ("mov [rdi+8], rdx; add rdi, 8; mov rax, [rdi+8]", [[], []]),
        ("mov [rdi], rdx; mov [rdi+8], rdx; mov rax, [rsi]", [[], [], [0, 1]]),
        ("mov rax, [rsi]; add rax, [rdi]; mov [rdi+8], rdx", [[], [], [0]]),
        ("mov rax, [rsi]; mov [rdi], rax; mov rax, [rsi]; mov [rdi+8], rax", [[], [0], [1], [2]]),
        ("mov [rdi], rdx; mov rax, [rsi]; mov [rdi], rcx", [[], [0], [1]]),
        ("mov [rdi], rdx; mov [rsi], rcx; mov rax, [rdi]", [[], [0], [1]]),
        ("mov [rsp-8], rdx; mov [rdi], rcx; mov eax, [rsp-6]", [[], [], [0]]),
        ("mov [rsp-8], rdx; and ecx, 7; movzx eax, byte ptr [rsp+rcx-8]", [[], [0]]),
        ("mov [rsp-8], rdx; and ecx, 7; add rcx, rsp; movzx eax, byte ptr [rcx-8]", [[], [0]]),
        ("mov [rdi], rdx; mov rax, [rdi]", [[]]),
        ("mov [rdi], edx; mov [rdi], rcx; xor eax, eax", [[]]),
        ("mov [rdi], rdx; mov [rdi], ecx; xor eax, eax", [[], [0]]),
    ],
)
def test_order_of_accesses(text, expected):
    assert edges(lifted(text)) == expected


@pytest.mark.parametrize(
    ("assumption", "expected"),
    [("restrict(rdi)", []), ("disjoint(rdi, 8, rsi, 16)", []), ("disjoint(rdi, 8, rsi, 8)", [0])],
)
def test_pointers_that_the_contract_keeps_apart(assumption, expected):
    assert edges(lifted("mov [rdi], rdx; mov rax, [rsi+8]", assume=[assumption])) == [[], expected]


def test_ordered_memory_keeps_every_access_but_those_of_slots():
    text = "push rdx; mov rax, [rdi]; mov [rdi], rdx; mov [rdi], rcx; mov rcx, [rdi]; pop rax"
    assert edges(lifted(text, "ordered")) == [[], [0], [1], [2]]


@pytest.mark.parametrize(
    "text",
    [
        "push rbx; mov rbx, rdx; lea rax, [rbx+rcx]; pop rbx",
        "mov [rsp-8], rdx; mov rax, [rsp-8]; mov [rsp-8], ecx; add [rsp-8], eax; mov eax, [rsp-8]",
        "mov [rsp-8], edx; movd xmm0, dword ptr [rsp-8]; movq rax, xmm0",
        "push rbp; mov rbp, rsp; and rsp, -32; vmovdqa [rsp-32], ymm1; vmovq xmm1, rdx;"
        "vpaddq ymm0, ymm1, [rsp-32]; vmovq rax, xmm0; vzeroupper; leave",
        "lea rax, [rsp-16]; mov [rsp-8], rax; mov rsi, [rsp-8]; mov [rsi], rdx; mov rax, [rsp-16]",
        "mov [rsp-8], rdx; test ecx, ecx; je a; add qword ptr [rsp-8], 5; a: mov rax, [rsp-8]",
    ],
)
def test_spill_slots_become_values(text):
    assert not any(node.on_stack for node in lifted(text).nodes)


def test_a_slot_that_stays_needs_no_alignment():
    graph = lifted(
        "push rbp; mov rbp, rsp; and rsp, -16; movaps [rsp-16], xmm1; mov eax, [rsp-10]; leave"
    )
    assert [node.pattern.mnemonic for node in graph.nodes] == ["movups", "mov"]


@pytest.mark.parametrize("seed", range(8))
def test_random_accesses_keep_their_meaning(seed):
    rng, lines = random.Random(seed), ["mov [rsp-16], rdx; mov [rsp-8], rcx; xor eax, eax"]
    for _ in range(8):
        place = f"[{rng.choice(('rdi', 'rdi', 'rsi', 'rsp-16'))}+{rng.choice((0, 0, 4, 8))}]"
        register = rng.choice(("rax", "eax", "edx", "rcx", "cl"))
        line = rng.choice(("mov {0}, {1}", "mov {0}, {1}", "xor {1}, {0}", "xor {0}, {1}"))
        lines.append(line.format(place, register))
    assert lifted("; ".join(lines)).nodes
