"""What is claimed of a rewrite, and which extensions it may use."""

from dataclasses import replace

import pytest

import stoke
from stoke import Code, Options, UnsupportedError
from stoke.isa.code.goal import Goal
from stoke.isa.measure.measurement import Figure, Measurement
from stoke.ratios import gain_of
from stoke.report.gains import Standings
from stoke.report.page import page_of
from stoke.report.run import Run
from stoke.report.spreadsheet import spreadsheet_of
from stoke.report.wording import headline
from stoke.result import Listing, RegionResult, Result, Status
from support.regions import plan_of


def code(instructions, modelled, measured=None):
    timing = measured and Measurement(Figure(measured, 0.1), Figure(measured, 0.1))
    return Listing("nop\n" * instructions, instructions, 9, modelled, modelled, timing)


def improved(before, after, **fields):
    return Result(name="f", status=Status.IMPROVED, target=before, rewrite=after, **fields)


def optimize(text, **options):
    settings = {"sig": "u32(u32,u32)", "iterations": 100_000, "jobs": 1, "measure": False}
    return stoke.optimize(Code(text.replace("; ", "\n")), Options(**settings | options))


REGION = RegionResult(
    offset=0, depth=1, status="improved", target=code(3, 4, 4), rewrite=code(3, 2, 2)
)


@pytest.mark.parametrize(
    ("result", "gain", "verdict"),
    [
        (improved(code(3, 4, 4), code(3, 4, 2)), "faster", "win"),
        (improved(code(3, 4, 4), code(2, 2, 3.9)), "shorter", "tie"),
        (improved(code(3, 4, 4), code(3, 4, 4)), "shorter", "tie"),  # as 0.1.0 stored some
        (improved(code(3, 4), code(3, 2)), "modelled", "modelled"),
        (improved(code(3, 4), code(2, 3.999)), "shorter", "tie"),
        (improved(code(3, 4, 4), code(3, 2, 2), is_unrolled=True), "modelled", "modelled"),
        (improved(code(9, 4), code(9, 2), regions=(REGION,)), "modelled", "modelled"),
        (improved(code(3, 4), code(2, 2), goal=Goal.INSTRUCTIONS), "shorter", "shorter"),
        (improved(code(1, 1, 1), code(0, 1, 1), goal=Goal.INSTRUCTIONS), "shorter", "shorter"),
    ],
)
def test_only_a_measured_gain_is_faster_or_a_win(result, gain, verdict):
    run = Run(results=(result,))
    (total,) = Standings.of(run.results).totals()
    assert (gain_of(result), list(total.verdicts)) == (gain, [verdict])
    page = page_of(run).partition("</style>")[2]
    for text in headline(result) + str(total), spreadsheet_of(run), page:
        text = text.replace("0 wins", "")
        assert ("faster" in text, "win" in text) == (gain == "faster",) * 2
    assert ("~" in str(total).partition(",")[2].partition("means")[2][:3]) == (
        result.goal.is_timed and (result.is_unrolled or not result.rewrite.measured)
    )


def test_the_speed_up_is_the_geometric_mean_of_the_two_measured():
    after = replace(code(3, 4), measured=Measurement(Figure(4, 0.1), Figure(1, 0.1)))
    assert "2.00x faster as measured" in headline(improved(code(3, 4, 4), after))


@pytest.mark.parametrize(
    ("target", "start"),
    [
        ("mov eax, esi; test edi, edi; cmove eax, edi", "popcnt eax, edi; cmovne eax, esi; cmc"),
        ("lea rax, [rdi+rsi+1000]; xor rax, rdi", "lea eax, [rdi+rsi+1000]; xor eax, edi"),
    ],
)
def test_a_tie_that_saves_no_instruction_leaves_the_code_alone(tmp_path, target, start):
    (tmp_path / "s.s").write_text(f"f: {start}; ret".replace("; ", "\n"))
    result = optimize(f"f: {target}; ret", start=tmp_path / "s.s", march="x86-64-v2", iterations=1)
    assert [each.outcome for each in result.attempts] == ["proved"]
    assert (result.status, result.gain) == ("unchanged", None)


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("test esi, esi; jz 1f; popcnt eax, edi; 1: ret", False),
        ("test esi, esi; jz 1f; popcnt eax, edi; ret; 1: popcnt eax, esi; ret", True),
        ("popcnt eax, edi; test esi, esi; jz 1f; inc eax; 1: ret", True),
        ("mov ecx, 2; 1: test esi, esi; jz 2f; popcnt edi, edi; 2: dec ecx; jnz 1b; ret", False),
        (
            "call g; mov ecx, 2; 1: test al, al; jz 2f; popcnt edi, edi; 2: dec ecx; jnz 1b; ret",
            False,
        ),
    ],
)
def test_without_march_a_rewrite_uses_only_what_every_path_does(text, allowed):
    parts = plan_of(f"f: {text}".replace("; ", "\n")).parts
    branching = [each for each in parts if each.original.has_branches]
    assert {"popcnt" in each.job.features for each in branching} == {allowed}


def test_regions_that_the_budget_never_reaches_are_counted_but_not_all_costed(monkeypatch):
    monkeypatch.setattr("stoke.pipeline.summarize._MOST_SKIPPED_LISTED", 3)
    result = optimize(f"f: {'inc edi; call g; ' * 20}ret", iterations=1)
    assert (len(result.regions), result.unlisted_regions) == (4, 16)
    assert "in 1 of 20 regions" in headline(result)


def test_an_attempt_that_drops_a_feature_test_is_rejected(tmp_path):
    (tmp_path / "s.s").write_text("f: popcnt eax, edi\nret")
    target = "f: test esi, esi; jz 1f; popcnt eax, edi; ret; 1: xor eax, eax; ret"
    result = optimize(target, start=tmp_path / "s.s", assume="esi != 0", iterations=1)
    assert [(each.outcome, "popcnt" in each.detail) for each in result.attempts] == [
        ("rejected", True)
    ]
    assert result.status == "unchanged"


def test_the_bytes_of_tzcnt_are_no_sign_of_bmi():
    text = "f: test esi, esi; jz 1f; andn eax, edi, esi; ret; 1: rep bsf eax, edi; ret"
    assert "bmi" not in plan_of(text.replace("; ", "\n")).part.job.features


@pytest.mark.parametrize("frame", ["f: {}; ret", "f: push rbx; call g; {}; pop rbx; ret"])
def test_code_beyond_the_march_is_lowered(frame):
    result = optimize(frame.format("andn eax, edi, esi"), march="x86-64", iterations=400_000)
    assert (result.status, result.gain) == ("improved", "lowered")
    assert "andn" not in result.rewrite.asm


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f: movaps xmm0, xmm1; pext eax, edi, esi; ret", "`pext eax, edi, esi` needs bmi2"),
        ("f: call g; pext eax, edi, esi; ret", "`pext eax, edi, esi` needs bmi2"),
        ("f: inc eax; vpgatherdd xmm0, [rdi+xmm1], xmm2; ret", "`vpgatherdd .*` needs avx2"),
    ],
)
def test_what_cannot_be_lowered_is_named(text, cause):
    with pytest.raises(UnsupportedError, match=f"{cause}, which --march x86-64 lacks"):
        optimize(text, march="x86-64", iterations=5000)
