"""The arithmetic of timing, on made-up readings."""

import random

import pytest

from stoke.isa.code.program import Program
from stoke.isa.measure import child
from stoke.isa.measure.measure import _throughput
from stoke.isa.measure.runner import Reading, _reading

WIDTH, CYCLES, TICKS_A_CYCLE = 5, 1.5, 0.8


def sampled(monkeypatch, interrupted, shared):
    """A core on which these shares of the samples are interrupted, or have half the slots."""
    chance, is_shared = random.Random(1), [shared == 1]

    def function_at(entry):
        cycles, slowdown = {0: (0, 1), 1: (1, 1.05), 2: (1 / WIDTH, 2), 3: (CYCLES, 1.7)}[entry]

        def run(iterations):
            if chance.random() < 0.02:
                is_shared[0] = chance.random() < shared
            delay = chance.uniform(500, 9000) * (chance.random() < interrupted)
            busy = 100 * iterations * cycles * (slowdown if is_shared[0] else 1)
            return round(40 + delay + busy * TICKS_A_CYCLE)

        return run

    monkeypatch.setattr(child, "_function_at", function_at)
    sampler = child._Sampler([(entry, 100) for entry in range(4)], enough=32)
    for _ in range(10):
        sampler.take_batch()
    is_shared, (samples,) = sampler.best()
    return sampler.width, _reading(samples, is_shared)


@pytest.mark.parametrize(("interrupted", "shared"), [(0, 0), (0.3, 0), (0, 0.6), (0.2, 0.6)])
def test_noise_moves_neither_the_width_nor_the_reading(monkeypatch, interrupted, shared):
    width, reading = sampled(monkeypatch, interrupted, shared)
    assert (width, reading.is_shared) == (WIDTH, False)
    assert reading.cycles == pytest.approx(CYCLES, rel=0.01)


def test_a_core_that_is_never_ours_alone_is_owned_up_to_and_still_compares(monkeypatch):
    reading = sampled(monkeypatch, 0.2, 1)[1]
    assert reading.is_shared
    assert reading.cycles == pytest.approx(CYCLES * 1.7 / 1.05, rel=0.01)
    assert reading.error < 0.01 * reading.cycles


@pytest.mark.parametrize(
    ("free", "padded", "cycles"),
    [
        (1.0, 1.0, 1.0),  # one port is the limit, so the slot was idle anyway
        (1.0, 1.2, 0.8),
        (1.0, 1.9, 0.8),
        (1.0, 0.9, 1.0),
    ],
)
def test_setting_the_inputs_is_subtracted_as_far_as_it_costs(free, padded, cycles):
    figure = _throughput(Program(()), Reading(free, 0), Reading(padded, 0), slots=0.2)
    assert figure.cycles == pytest.approx(cycles)
