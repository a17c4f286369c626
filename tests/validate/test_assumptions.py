from itertools import product

import pytest

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.entry import entry_facts
from stoke.isa.errors import InputError
from stoke.isa.machine.cases import generate_cases
from stoke.validate.symbolic.obligation import evaluate
from stoke.validate.validator import Validator
from stoke.validate.verdict import Proved, Refuted
from support.proofs import AMPLE, pair

EDGES = (0, 1, 2, 15, 16, 31, 32, 48, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63, 2**64 - 8)


def holds(text, values):
    return evaluate([parse_assumptions([text])[0].condition], values) == [1]


def span(start, size):
    return {(start + offset) % 2**64 for offset in range(size)}


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("edi != 0 and esi < 32", lambda a, b: a % 2**32 != 0 and b % 2**32 < 32),
        ("%RDI == $16 || !(rsi >= 0x20)", lambda a, b: a == 16 or b < 32),
        ("1 <= rdi < rsi", lambda a, b: 1 <= a < b),
        ("rdi + rsi < 1 << 64", lambda a, b: a + b < 2**64),
        ("rdi * rsi - 1 > rsi << 3", lambda a, b: a * b - 1 > b << 3),
        ("signed(edi) >> 1 < -1", lambda a, _: signed(a, 32) >> 1 < -1),
        ("signed(rdi) < rsi", lambda a, b: signed(a, 64) < b),
        ("rdi % 3 == sil & 3", lambda a, b: a % 3 == b & 3),
        ("rdi & ~15 == rdi ^ rsi", lambda a, b: a & ~15 == a ^ b),
        ("aligned(rdi + 8, 16)", lambda a, _: (a + 8) % 16 == 0),
        ("disjoint(rdi, 16, rsi, 17)", lambda a, b: not span(a, 16) & span(b, 17)),
    ],
)
def test_an_assumption_means_what_it_says(text, meaning):
    for a, b in product(EDGES, repeat=2):
        assert holds(text, {"rdi": a, "rsi": b}) == meaning(a, b), (a, b)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("edi <", "write it like"),
        ("edi = 3", "write it like"),
        ("", "write it like"),
        ("edi", "not a condition"),
        ("count < 3", "`count` is not a register"),
        ("edi > -1", r"signed\(edi\)"),
        ("edi < 1.5", "not a register, an integer"),
        ("aligned(rdi, 12)", "power of two"),
        ("edi << 100000 > 0", "over 512 bits"),
        ("print(edi) == 0", "the functions are"),
        ("u7[rsi] == 0", r"like u64\[rsi"),
        ("xmm0.u32[4] == 0", "no lane 4"),
        ("xmm0.u32[edi] == 0", "must be a constant"),
        ("restrict(edi)", "64-bit register"),
        ("restrict(rdi) or esi < 3", "cannot stand under"),
        ("all(edi > i for i in range(1 << 60))", "over 256 times"),
        ("edi < 9 ** 500", "over 512 bits"),
        ("edi.real == 0", "not a register"),
        ("edi < 1 or " * 99, "split it"),
    ],
)
def test_a_bad_assumption_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_assumptions([text])


@pytest.mark.parametrize(
    ("text", "target", "rewrite"),
    [
        ("edi != 0", "bsr eax,edi; xor eax,31", "lzcnt eax,edi"),
        ("u64[rsi + 8] < 2**32", "mov rax,[rsi+8]; shr rax,32", "xor eax,eax"),
        ("u32[rsi + 12] == 0", "mov rax,[rsi+8]; shr rax,32", "xor eax,eax"),
        (
            "i8[u64[rdi] + 1] >= 0",
            "mov rax,[rdi]; movsx eax,byte ptr [rax+1]",
            "mov rax,[rdi]; movzx eax,byte ptr [rax+1]",
        ),
        ("xmm0.u32[1] == 0", "pextrd eax,xmm0,1", "xor eax,eax"),
        ("restrict(rdi)", "mov [rdi],edx; mov eax,[rsi]", "mov eax,[rsi]; mov [rdi],edx"),
        (
            "restrict(rsi)",
            "mov [rdi],edx; mov eax,[rsi+4*rcx]",
            "mov eax,[rsi+4*rcx]; mov [rdi],edx",
        ),
        ("esi < 32", "mov edi,edi; shrx rax,rdi,rsi", "shrx eax,edi,esi"),
        ("aligned(rdi, 16)", "lea eax,[rdi+7]", "mov eax,edi; or eax,7"),
        (
            "disjoint(rdi, 4, rsi, 4)",
            "mov [rdi],edx; mov eax,[rsi]",
            "mov eax,[rsi]; mov [rdi],edx",
        ),
        ("signed(edi) >= 0", "mov eax,edi; cdq; mov ecx,8; idiv ecx", "mov eax,edi; shr eax,3"),
        (
            "edi < 81920",
            "mov eax,edi; xor edx,edx; mov ecx,10; div ecx",
            "imul eax,edi,52429; shr eax,19",
        ),
    ],
)
def test_a_proof_uses_the_assumption_and_the_cases_meet_it(text, target, rewrite):
    programs = f"{target}; ret", f"{rewrite}; ret", "u32(u64,u64)"
    assert isinstance(pair(*programs).check(), Refuted)
    both = pair(*programs, assume=[text])
    assert isinstance(both.check(), Proved)
    examples = Validator(both.target, both.contract).examples(AMPLE)
    cases = generate_cases(both.target, both.contract, 8, 0, examples)
    facts = entry_facts(both.target, both.contract)
    assert cases and all(facts.hold(each.registers, each.memory) for each in cases)


def test_a_counterexample_meets_the_assumption():
    both = pair("mov eax,edi; ret", "movzx eax,dil; ret", "u32(u32)", assume=["edi <= 256"])
    assert both.check().inputs == both.prove().inputs == {"edi": 256}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["edi < 3", "edi > 5"], "no input satisfies `edi < 3` and `edi > 5`"),
        (["aligned(rdi, 8) and dil == 4"], "no input satisfies"),
        (["u64[rdi] < 256", "u8[rdi + 1] == 1"], "no input satisfies"),
        (["esi == 0"], "faults on every input that satisfies `esi == 0`"),
    ],
)
def test_nothing_is_proved_of_no_input(texts, message):
    with pytest.raises(InputError, match=message):
        pair("xor edx,edx; div esi; ret", "ret", "u32(u32)", assume=texts).check()
