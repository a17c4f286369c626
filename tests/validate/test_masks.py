"""AVX-512 and the cryptographic extensions, through the whole check of a rewrite."""

import pytest

from stoke.isa.forms.features import LEVELS
from stoke.isa.machine.expectation import Rule
from stoke.validate.concrete import witness
from stoke.validate.verdict import Proved, Refuted, Witness
from support.masked_pairs import EQUIVALENT, MAKERS, function_pair
from support.mutation import Subject

LOAD = "kmovw k1, esi; vmovdqu32 xmm0{k1}{z}, [rdi]"
STORE = "kmovw k1, esi; vmovdqu32 [rdi]{k1}, xmm0"
LOADER, STORER = "v128(ptr,u32)", "void(ptr,u32,v128)"


@pytest.mark.parametrize("name", MAKERS)
def test_equivalent_code_is_proved(name):
    assert isinstance(MAKERS[name]().check(), Proved)


@pytest.mark.parametrize(
    ("target", "rewrite", "sig", "rule"),
    [
        (
            LOAD,
            "kmovw k1, esi; vmovups xmm0, [rdi]; vmovups xmm0{k1}{z}, xmm0",
            LOADER,
            "footprint",
        ),
        (LOAD, "kmovw k1, esi; vpshufd xmm0{k1}{z}, [rdi], 0xe4", LOADER, "footprint"),
        (LOAD, "kmovw k1, esi; vmovdqa32 xmm0{k1}{z}, [rdi]", LOADER, "fault"),
        (LOAD, "kmovw k1, esi; vmovdqu32 xmm0{k1}, [rdi]", LOADER, "value"),
        (
            STORE,
            "kmovw k1, esi; vmovups xmm1, [rdi]; vmovups xmm1{k1}, xmm0; vmovups [rdi], xmm1",
            STORER,
            "footprint",
        ),
        (STORE, "kmovw k1, esi; vmovdqu16 [rdi]{k1}, xmm0", STORER, "footprint"),
        ("vmovaps ymm0, ymm0", "nop", None, "value"),  # it clears the top of zmm0
        ("vaddsd xmm0, xmm0, xmm1", "vaddsd xmm0, xmm0, xmm1, {ru-sae}", "f64(f64,f64)", "value"),
    ],
)
def test_a_difference_is_found_by_the_prover_alone(target, rewrite, sig, rule):
    verdict = function_pair(target, rewrite, sig).prove()
    assert isinstance(verdict, Refuted)
    assert verdict.violation.rule is Rule(rule)


def test_ordered_accesses_keep_their_masks():
    twice = f"{STORE}; kxnorw k2, k0, k0; vmovdqu32 [rdi]{{k2}}, xmm0"
    other = twice.replace("esi", "edi")
    assert isinstance(function_pair(twice, other, STORER).prove(), Proved)
    verdict = function_pair(twice, other, STORER, memory="ordered").prove()
    assert verdict.violation.rule is Rule.ORDER


def test_the_mask_of_an_access_may_leak():
    whole = "kmovw k1, esi; vmovups xmm0, [rdi]; vmovups xmm0{k1}{z}, xmm0"
    verdict = function_pair(whole, LOAD, LOADER).prove()
    assert isinstance(verdict, Proved)
    assert "the mask of" in verdict.leak


def test_on_a_host_without_avx512_the_proof_stands_alone(monkeypatch):
    monkeypatch.setattr(witness, "host_features", lambda: LEVELS["x86-64-v3"])
    verdict = function_pair(*EQUIVALENT["tail"]).check()
    assert (type(verdict), verdict.witness) == (Proved, Witness.NONE)


@pytest.mark.parametrize("name", ["conditional sum", "masked load", "masked store in order"])
def test_no_mutant_that_differs_is_proved(name):
    subject = Subject(MAKERS[name]())
    results = [subject.trial(seed) for seed in range(8)]
    assert [each.fault for each in results if each.fault] == []
    assert any(each.verdict == "Refuted" for each in results)
