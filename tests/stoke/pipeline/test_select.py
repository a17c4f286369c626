"""The choice among finalists, against a stopwatch whose readings are scripted."""

from dataclasses import replace

import pytest

import stoke
from stoke.isa.code.goal import Costs, Goal
from stoke.isa.machine.native import can_run_natively
from stoke.isa.measure.measurement import Figure, Measurement, NotMeasured
from stoke.pipeline.cegis import Finalist
from stoke.pipeline.select import Contest
from stoke.validate.verdict import Proved
from support.instructions import assembled

TARGET = assembled("mov eax, 100")
TARGET_COSTS = Costs(instructions=4, bytes=12, latency=10, throughput=1)


def contest(goal, *finalists):
    """Each finalist is a count of instructions and a modelled latency."""
    entries = [
        Finalist(assembled(f"mov eax, {n}"), Costs(size, 3 * size, lat, 1), Proved("", 0), "", 0)
        for n, (size, lat) in enumerate(finalists)
    ]
    return Contest(goal, TARGET, TARGET_COSTS, entries)


def stopwatch(of, *runs):
    """Each run has a latency for every finalist. The target's is 10, and the noise 0.3."""
    remaining = list(runs)

    def read(programs):
        programs_of = (each.program for each in of.finalists)
        cycles = {TARGET: 10, **dict(zip(programs_of, remaining.pop(0), strict=True))}
        return [Measurement(Figure(cycles[each], 0.3), Figure(1, 0)) for each in programs]

    return read


@pytest.mark.parametrize(
    ("finalists", "runs", "winner"),
    [
        pytest.param([(1, 5)], [[5]], 0, id="a clear win is timed once"),
        pytest.param([(1, 5)], [[12]], None, id="the clock overrules the model"),
        pytest.param([(1, 5), (3, 7)], [[9, 6]], 1, id="the fastest wins, not the shortest"),
        pytest.param([(3, 5), (1, 5)], [[5, 5.2]], 1, id="of a tie, the shortest"),
        pytest.param([(3, 10)], [[10.1]] * 3, 0, id="a shorter tie with the target"),
        pytest.param([(4, 5)], [[9.8]], None, id="a tie that saves no instruction"),
        pytest.param([(5, 10)], [[9.8]], None, id="a longer tie with the target"),
        pytest.param([(3, 9)], [[10.4]] * 3, None, id="always a little worse"),
        pytest.param([(3, 9)], [[9], [11]], None, id="a narrow win that does not repeat"),
        pytest.param([(5, 11)], [[7], [7], [7]], 0, id="a win that the model missed"),
        pytest.param([(5, 11)], [[7], [10]], None, id="luck that the model does not back"),
        pytest.param(
            [(2, 8), (3, 9)], [[9, 9], [11, 9], [11, 9], [11, 9]], 1, id="the runner-up steps in"
        ),
    ],
)
def test_timing_goals(finalists, runs, winner):
    entries = contest(Goal.SPEED, *finalists)
    choice = entries.by_measurement(stopwatch(entries, *runs))
    assert choice.winner == (None if winner is None else entries.finalists[winner])


def test_what_the_search_has_timed_is_timed_whatever_the_model_says():
    entries = contest(Goal.SPEED, *[(3, 9)] * 7, (9, 20))
    entries.finalists[-1] = replace(entries.finalists[-1], measured=0.5)
    choice = entries.by_measurement(stopwatch(entries, *[[9] * 7 + [5]] * 3))
    assert choice.winner == entries.finalists[-1]


def test_the_median_run_is_reported_and_not_the_luckiest():
    entries = contest(Goal.SPEED, (5, 11))
    choice = entries.by_measurement(stopwatch(entries, [5], [8], [7]))
    assert choice.measured[choice.winner.program].latency.cycles == 7


def test_past_the_deadline_nothing_is_timed_twice():
    entries = replace(contest(Goal.SPEED, (5, 11)), deadline=0)
    assert entries.by_measurement(stopwatch(entries, [7])).winner


def test_losers_are_counted():
    entries = contest(Goal.SPEED, (1, 5), (9, 12))
    assert entries.by_measurement(stopwatch(entries, [12, 12])).slower == 1


def test_counting_goal_takes_the_fastest_of_the_shortest_even_if_slow():
    entries = contest(Goal.INSTRUCTIONS, (2, 5), (2, 6), (3, 1))
    choice = entries.by_measurement(stopwatch(entries, [20, 15, 1]))
    assert choice.winner == entries.finalists[1]


def test_counting_goal_needs_a_smaller_count():
    assert contest(Goal.INSTRUCTIONS, (4, 1)).by_model("").winner is None


def test_model_decides_where_nothing_can_be_timed():
    entries = contest(Goal.SPEED, (3, 9), (3, 5), (1, 11))
    choice = entries.by_measurement(lambda _: NotMeasured("no CPU"))
    assert (choice.winner, choice.not_measured) == (entries.finalists[1], "no CPU")


def test_a_bystander_that_cannot_run_does_not_stop_the_timing():
    entries, bystander = contest(Goal.SPEED, (1, 5)), assembled("nop")
    working = stopwatch(entries, [12])
    choice = entries.by_measurement(
        lambda programs: NotMeasured("fault") if bystander in programs else working(programs),
        [bystander],
    )
    assert (choice.winner, choice.not_measured) == (None, None)


def test_a_bystander_is_timed_apart_from_the_finalists():
    entries, bystander = contest(Goal.SPEED, (1, 5)), assembled("nop")
    runs = []

    def read(programs):
        runs.append(programs)
        return [Measurement(Figure(cycles, 0.3), Figure(1, 0)) for cycles in (10, 4 + len(runs))]

    choice = entries.by_measurement(read, [TARGET, bystander, bystander])
    assert runs == [[TARGET, entries.finalists[0].program], [TARGET, bystander]]
    assert [each.latency.cycles for each in choice.measured.values()] == [10, 5, 6]


@pytest.mark.skipif(not can_run_natively(), reason="needs Linux on x86-64")
def test_a_loop_that_cannot_be_timed_stays_as_it_is(monkeypatch):
    monkeypatch.setattr("stoke.pipeline.select.timings_of", lambda *_: NotMeasured("no inputs"))
    loop = stoke.Code("f: mov eax, 1\n1: imul rax, rax, 2\nxor rax, rdi\ndec rsi\njne 1b\nret")
    options = stoke.Options(sig="u64(u64,u64)", iterations=200_000, jobs=1)
    reasons = [each.reason for each in stoke.optimize(loop, options).regions if each.depth]
    assert reasons == ["its loop was not timed: no inputs"]
    assert stoke.optimize(loop, replace(options, measure=False)).status == "improved"
