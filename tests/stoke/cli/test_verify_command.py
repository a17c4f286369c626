import re

import pytest

from stoke.validate.verdict import Undecided
from support.commands import run_stoke

CLEAR_LOWEST = "f:\n  leal -1(%rdi), %eax\n  andl %edi, %eax\n  ret\n"


@pytest.fixture
def verify(tmp_path, capsys):
    def run(target, rewrite, *options):
        (tmp_path / "a.s").write_text(target)
        (tmp_path / "b.s").write_text(rewrite)
        files = tmp_path / "a.s", tmp_path / "b.s"
        return run_stoke(capsys, "verify", *files, "--no-measure", *options)

    return run


def test_a_proof_shows_both_programs_in_the_targets_syntax_with_the_contract(verify):
    ending = verify(CLEAR_LOWEST, "other: blsr eax, edi; ret")
    assert (ending.status, ending.err) == (0, "")
    assert "leal -1(%rdi), %eax blsrl %edi, %eax" in " ".join(ending.out.split())
    for text in ("f: proved", "rax, rdx", "--sig", "--memory ordinary"):
        assert text in ending.out


def test_a_default_that_was_overridden_is_not_called_cautious(verify):
    ending = verify(CLEAR_LOWEST, CLEAR_LOWEST, "--sig", "u32(u32)", "--memory", "ordered")
    assert "cautious" not in ending.out


def test_a_counterexample_has_the_inputs_and_both_results(verify):
    ending = verify(CLEAR_LOWEST, "f: blsi eax, edi; ret", "--sig", "u32(u32)", "--json")
    example = ending.json["counterexample"]
    edi = int(example["inputs"]["edi"], 16)
    assert (ending.status, ending.json["status"], example["rule"]) == (1, "differs", "value")
    assert int(example["target"], 16) == edi & (edi - 1)
    assert int(example["rewrite"], 16) == edi & -edi


def test_assumptions_are_used_and_repeated(verify):
    pair = "f: mov eax, edi; and eax, 31; ret", "f: mov eax, edi; ret"
    refuted, proved = verify(*pair), verify(*pair, "--assume", "edi < 32")
    assert (refuted.status, proved.status) == (1, 0)
    assert "edi = 0x" in refuted.out
    assert "edi < 32" in proved.out


def test_a_spent_budget_is_undecided(verify):
    ending = verify(CLEAR_LOWEST, "f: blsi eax, edi; xor eax, edi; ret", "--time", "1e-9")
    assert ending.status == 3
    assert "undecided" in ending.out
    assert "a larger --time" in " ".join(ending.out.split())


def test_a_larger_budget_is_suggested_only_where_it_may_help(verify, monkeypatch):
    monkeypatch.setattr(
        "stoke.pipeline.verification._check", lambda *_: (Undecided("the solver gave up"), None)
    )
    ending = verify(CLEAR_LOWEST, CLEAR_LOWEST)
    assert "the solver gave up" in ending.out
    assert "larger" not in ending.out


def test_march_is_enforced_when_given(verify):
    ending = verify(CLEAR_LOWEST, "f: blsr eax, edi; ret", "--march", "x86-64-v2")
    assert ending.status == 2
    assert "blsr" in ending.err


def test_the_original_spelling_of_live_out(verify):
    pair = "mov eax, edi; mov ecx, 1", "mov eax, edi"
    assert verify(*pair).status == 1
    assert verify(*pair, "--live_out", "{ %rax }").status == 0


def test_queries_are_saved(verify, tmp_path):
    verify(CLEAR_LOWEST, "f: blsi eax, edi; xor eax, edi; ret", "--smt", tmp_path / "new/smt")
    assert any("(check-sat" in path.read_text() for path in (tmp_path / "new/smt").iterdir())


def test_a_breach_of_the_timing_rule_stands_beside_the_verdict(verify):
    ending = verify("f: mov eax, edi; ret", "f: mov eax, edi; test edi, edi; jz 1f; nop; 1: ret")
    assert ending.status == 0
    assert "f: proved: " in ending.out
    assert ending.out.endswith("it breaks the timing rule\n")


def test_a_name_is_neither_markup_nor_an_escape_code(verify):
    code = '"_Z[bold]f": mov eax, edi; ret'  # as a mangled name, it is not cut down to `f`
    assert "[bold]f: proved" in verify(code, code).out
    complaint = verify(code, code, "-f", "\x1b[2J").err
    assert "\\x1b[2J" in complaint
    assert "\x1b" not in complaint


def test_a_counterexample_shows_a_float_alone_and_a_vector_in_lanes(verify):
    swapped = "f: minps xmm1, xmm0; movaps xmm0, xmm1; ret"
    one = verify("f: minps xmm0, xmm1; ret", swapped, "--sig", "f32(f32,f32)")
    assert re.search(r"xmm1 = 0x[0-9a-f]{8}\s", one.out)
    four = verify("f: paddd xmm0, xmm1; ret", "f: psubd xmm0, xmm1; ret", "--sig", "v128(v128)")
    assert re.search(r"xmm0: 0x[0-9a-f]{8}(_[0-9a-f]{8}){3}\s", four.out)


def test_a_constant_in_a_file_serves_legacy_sse_only_if_it_is_aligned(verify):
    target = "f: pslld xmm0, 1; psrld xmm0, 1; ret"
    rewrite = "f: pand mask(%rip), %xmm0\nret\n.section .rodata\n{}\nmask: .fill 4, 4, 0x7fffffff\n"
    aligned, loose = (
        verify(target, rewrite.format(before), "--sig", "v128(v128)", "--json")
        for before in (".balign 16", ".balign 16\n.long 0")
    )
    assert aligned.status == 0
    assert loose.json["counterexample"]["rule"] == "fault"


def test_notes_say_what_a_proof_of_vector_code_leaves_open(verify, monkeypatch):
    monkeypatch.setattr("stoke.validate.concrete.witness.host_features", frozenset)
    copy = "f: vmovdqu ymm0, [rsi]; vmovdqu [rdi], ymm0;"
    ending = verify(f"{copy} vzeroupper; ret", f"{copy} ret", "--sig", "void(ptr,ptr)")
    assert ending.status == 0
    for text in ("only the proof stands behind this", "`vzeroupper` is missing"):
        assert text in " ".join(ending.out.split())
