import pytest

from stoke.isa.code.goal import Goal
from stoke.isa.measure.measurement import Comparison, Figure, Measurement, compare

BETTER, TIE, WORSE = Comparison


def measurement(latency, throughput):
    return Measurement(Figure(latency, 0.1), Figure(throughput, 0.05))


@pytest.mark.parametrize(
    ("goal", "rewrite", "expected"),
    [
        (Goal.LATENCY, (3.7, 9), BETTER),
        (Goal.LATENCY, (3.9, 9), TIE),
        (Goal.LATENCY, (4.3, 0.1), WORSE),
        (Goal.THROUGHPUT, (9, 0.8), BETTER),
        (Goal.THROUGHPUT, (9, 1.05), TIE),
        (Goal.THROUGHPUT, (1, 1.2), WORSE),
        (Goal.SPEED, (2, 1.5), BETTER),
        (Goal.SPEED, (2, 2), TIE),
        (Goal.SPEED, (3, 3), WORSE),
        (Goal.INSTRUCTIONS, (3, 3), WORSE),
    ],
)
def test_a_difference_within_the_spreads_is_a_tie(goal, rewrite, expected):
    assert compare(goal, measurement(*rewrite), measurement(4, 1)) is expected
