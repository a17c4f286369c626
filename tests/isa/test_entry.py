from itertools import product

import pytest

from stoke.isa.code.entry import Span, entry_facts
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.machine.cases import generate_cases
from stoke.isa.measure.calls import BUFFERS, calls_for
from stoke.validate.verdict import Proved, Refuted
from support.proofs import pair

COPY = "mov rax,[rsi]; mov [rdi],rax; mov rax,[rsi+8]; add rax,[rdx]; mov [rdi+8],rax; ret"
LIMBS = "all(1 << 20 <= u64[rsi + 8 * i] < 1 << 52 for i in range(48))"


def job(text, *assume):
    both = pair(text, text, assume=assume)
    return both.target, both.contract


def word(case, address):
    return int.from_bytes(bytes(case.memory[address + n] for n in range(8)), "little")


@pytest.mark.parametrize(
    ("assumption", "one", "other", "may_overlap"),
    [
        ("rax == rax", ("rdi", 0, 8), ("rsi", 0, 8), True),
        ("rax == rax", ("rdi", 0, 8), ("rdi", 8, 8), False),
        ("rax == rax", ("rdi", 0, 9), ("rdi", 8, 8), True),
        ("rax == rax", ("rdi", 0, 8), ("rsp", -8, 8), False),
        ("rax == rax", ("rdi", 0, 8), ("rsp", 8, 8), True),
        ("restrict(rdi)", ("rdi", 0, 16), ("rsi", 0, 16), False),
        ("restrict(rdi)", ("rdx", 0, 8), ("rdi", 4, 8), False),
        ("restrict(rdi)", ("rdi", 16, 8), ("rsi", 0, 8), True),  # the target never goes there
        ("restrict(rsi)", ("rdi", 0, 8), ("rsi", 8, 8), False),
        ("restrict(rsi)", ("rdi", 0, 8), ("rdx", 0, 8), True),
        ("restrict(rdi, rsi, rdx)", ("rsi", 0, 8), ("rdx", 0, 8), True),  # both are only read
    ],
)
def test_which_accesses_may_overlap(assumption, one, other, may_overlap):
    facts = entry_facts(*job(COPY, assumption))
    assert facts.may_overlap(Span(*one), Span(*other)) is may_overlap
    assert facts.may_overlap(Span(*other), Span(*one)) is may_overlap


@pytest.mark.parametrize("assumption", ["disjoint(rdi + 3, 4, rsi - 2, 6)", "restrict(rdi)"])
def test_overlap_is_denied_exactly_where_no_valid_input_has_it(assumption):
    facts = entry_facts(*job("mov [rdi+2],ax; mov [rdi+12],al; mov eax,[rsi]; ret", assumption))
    valid = [d for d in range(-40, 40) if facts.hold({"rdi": 4096, "rsi": 4096 + d}, {})]
    for first, second, size in product(range(-4, 14), range(-4, 8), (1, 2, 4)):
        overlaps = any(-2 < d + second - first < size for d in valid)
        assert facts.may_overlap(Span("rdi", first, size), Span("rsi", second, 2)) is overlaps


@pytest.mark.parametrize(
    ("before", "verdict"),
    [
        ("mov [rsp-8],rdi; xor edi,edi; mov rdi,[rsp-8]", Proved),
        ("mov r9,rsp; and rsp,-32; mov [rsp-8],rdi; mov rdi,[rsp-8]; mov rsp,r9", Proved),
        ("mov r9,rsp; and r9,-32; mov [r9-8],rdi; mov [rsp-16],r8; mov rdi,[r9-8]", Refuted),
        ("test ecx,ecx; jz done", Proved),
        ("test ecx,ecx; jz on; inc edx; on: nop", Proved),
        ("mov [rsp-8],rdi; mov [rsp-8],r8d; mov rdi,[rsp-8]", Refuted),
        ("test ecx,ecx; cmovz rdi,r8", Refuted),
        ("test ecx,ecx; jz on; mov rdi,r8; on: nop", Refuted),
        ("mov rsi,rdi", Refuted),
        ("cmp rsi,rdi; jne done", Refuted),
    ],
)
def test_restrict_follows_the_pointer(before, verdict):
    store, load = "mov [rdi],edx", "mov eax,[rsi]"
    sides = (
        f"xor eax,eax; {before}; {a}; {b}; done: ret" for a, b in [(store, load), (load, store)]
    )
    assert isinstance(pair(*sides, "u32()", assume=["restrict(rdi)"]).check(), verdict)


def test_restrict_says_nothing_where_the_store_does_not_happen():
    target = "mov eax,[rsi]; test ecx,ecx; jz done; mov [rdi],eax; done: ret"
    facts = entry_facts(*job(target, "restrict(rdi)"))
    assert facts.hold({"rdi": 64, "rsi": 64, "rcx": 0}, {})
    assert not facts.hold({"rdi": 64, "rsi": 64, "rcx": 1}, {})


@pytest.mark.parametrize(
    ("place", "bound"),
    [
        (Span("rsi", 376, 8), 2**52 - 1),
        (Span("rsi", 12, 4), 2**20 - 1),
        (Span("rsi", 8, 4), 2**32 - 1),
        (Span("rsi", 384, 8), 2**64 - 1),
        (Span("rdi", 0, 8), 7 << 32 | 0xFFFF_FFFF),
        (REGISTERS["ecx"], 31),
        (REGISTERS["rcx"], 2**64 - 2**32 + 31),
        (REGISTERS["rdx"], 2**64 - 1),
    ],
)
def test_upper_bounds(place, bound):
    others = "u32[rdi + 4] <= 7 and 32 > ecx and (rdx < 3 or rdx > 9) and signed(rdx) < 5"
    assert entry_facts(*job(COPY, LIMBS, others)).upper_bound(place) == bound


def test_cases_meet_dozens_of_bounds_and_come_near_them():
    cases = generate_cases(*job(COPY, LIMBS, "xmm1.i16[2] < -5"), 24, seed=1)
    limbs = [[word(case, case.registers["rsi"] + 8 * i) for i in range(48)] for case in cases]
    assert all(1 << 20 <= limb < 1 << 52 for each in limbs for limb in each)
    assert len({each[0] for each in limbs}) > 12
    assert any(each[0] > 2**52 - 20 for each in limbs)
    assert all(0x8000 <= case.registers["zmm1"] >> 32 & 0xFFFF < 0x10000 - 5 for case in cases)


def test_cases_alias_unless_a_pointer_is_restrict():
    def distances(*assume):
        cases = generate_cases(*job(COPY, *assume), 128, seed=0)
        return {abs(case.registers["rdi"] - case.registers["rsi"]) for case in cases}

    assert 0 in distances()
    assert distances() & {*range(1, 16)}
    assert min(distances("restrict(rdi)")) >= 16


def test_timed_calls_meet_the_assumptions():
    target, contract = job("mov rax,rdi; xor edx,edx; div qword ptr [rsi]; ret", LIMBS)
    calls, _ = calls_for([target], contract, seed=0)
    assert len(calls) > 8
    assert all(1 << 20 <= word(c.state, c.state.registers["rsi"]) < 1 << 52 for c in calls)

    target, contract = job(COPY, LIMBS, "restrict(rdi)")
    assert len(calls_for([target], contract, seed=0)[0]) == BUFFERS
