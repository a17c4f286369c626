"""What is particular to vector code: refusals, features, contracts and the upper halves."""

import pytest

from stoke.isa.code.contract import contract_for
from stoke.isa.code.decode import decode
from stoke.isa.code.signature import Signature
from stoke.isa.code.syntax import Syntax, listing
from stoke.isa.code.upper_halves import transition_penalty
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import LEVELS, Feature
from support.instructions import assembled


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("0ffec1", "MMX"),
        ("660f2ac1", "MMX"),
        ("0f77", "MMX"),
        ("d9c0", "x87"),
        ("dd07", "x87"),
    ],
)
def test_other_extensions_are_refused_by_name(code, name):
    with pytest.raises(UnsupportedError, match=f"{name} is not modelled"):
        decode(bytes.fromhex(code))


@pytest.mark.parametrize(
    "code",
    [
        "a5",  # the movsd of strings
        "a7",  # and their cmpsd
        "0f2b07",  # movntps, whose store is weakly ordered
        "0f53c1",  # rcpps, whose bits differ by vendor
        "66f30f58c1",
        "f2480f2fc2",  # invalid, but Capstone reads comiss
    ],
)
def test_namesakes_and_relatives_are_refused(code):
    with pytest.raises(UnsupportedError):
        decode(bytes.fromhex(code))


def test_both_syntaxes():
    program = assembled("cmpltps xmm0, [rdi]; cvtsi2sd xmm1, dword ptr [rsi]; pblendvb xmm1, xmm2")
    assert listing(program) == [
        *("cmpltps xmm0, xmmword ptr [rdi]", "cvtsi2sd xmm1, dword ptr [rsi]"),
        "pblendvb xmm1, xmm2, xmm0",
    ]
    assert listing(program, Syntax.ATT) == [
        *("cmpltps (%rdi), %xmm0", "cvtsi2sdl (%rsi), %xmm1", "pblendvb %xmm0, %xmm2, %xmm1")
    ]


def test_a_target_vouches_for_the_extensions_below_its_own():
    features = assembled("vaddps ymm0, ymm0, ymm1").features
    assert {Feature.AVX, Feature.SSE41, Feature.SSSE3} < features
    assert features.isdisjoint({Feature.AVX2, Feature.FMA, Feature.BMI1})
    assert assembled("pshufb xmm0, xmm1; pcmpgtq xmm0, xmm1").features <= LEVELS["x86-64-v2"]
    assert assembled("pextrw eax, xmm0, 1; cvtps2pd xmm0, xmm1").features == LEVELS["x86-64"]


@pytest.mark.parametrize(
    ("text", "live"),
    [
        ("paddd xmm0, xmm1; ret", "xmm0"),
        ("vpaddd xmm0, xmm0, xmm1; ret", "zmm0"),  # whose upper half it clears
        ("vpaddd ymm0, ymm0, ymm1; ret", "zmm0"),
        ("vpaddd ymm0, ymm0, ymm1; vzeroupper; ret", "xmm0"),
        ("vpaddd ymm0, ymm0, ymm1; je end; vzeroupper; end: ret", "zmm0"),
    ],
)
def test_a_result_without_a_signature_is_as_wide_as_the_code(text, live):
    assert live in [each.name for each in contract_for(assembled(text)).results]


WIDE, SSE, VEX = "vpaddd ymm2, ymm2, ymm2", "paddd xmm0, xmm0", "vpaddd xmm0, xmm0, xmm0"
FRESH = "vmovdqu ymm2, [rdi]"


@pytest.mark.parametrize(
    ("target", "rewrite", "sig", "cause"),
    [
        ("nop; ret", f"{SSE}; {VEX}; ret", "void()", None),
        ("nop; ret", f"{SSE}; {FRESH}; vzeroupper; {SSE}; ret", "void()", None),
        ("nop; ret", f"{FRESH}; ret", "void()", "vzeroupper"),
        ("nop; ret", f"{FRESH}; je end; vzeroupper; end: ret", "void()", "vzeroupper"),
        ("nop; ret", f"{FRESH}; {SSE}; vzeroupper; ret", "void()", "legacy"),
        (f"{FRESH}; vzeroupper; ret", f"{FRESH}; ret", "void()", "vzeroupper"),
        (f"{FRESH}; ret", f"{FRESH}; ret", "v256(ptr)", None),
        (f"{FRESH}; {SSE}; ret", f"{FRESH}; {SSE}; ret", "void()", None),  # no worse
        (f"{VEX}; ret", f"{SSE}; ret", "v128(v256)", "legacy"),  # the caller left them dirty
        (f"{WIDE}; ret", f"{SSE}; {WIDE}; ret", None, "legacy"),
        (VEX, SSE, None, "legacy"),  # a snippet may stand amid AVX code
        ("nop", SSE, None, "legacy"),
        (SSE, f"{SSE}; {SSE}", None, None),
    ],
)
def test_the_rule_on_upper_halves(target, rewrite, sig, cause):
    target = assembled(target)
    contract = contract_for(target, Signature.parse(sig) if sig else None)
    penalty = transition_penalty(assembled(rewrite), target, contract)
    assert penalty is None if cause is None else cause in penalty
