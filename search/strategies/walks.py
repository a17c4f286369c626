"""The ways to walk. No one setting suits every problem, so each walk draws its own."""

import random

from stoke.search.engine import layout
from stoke.search.engine.walker import Walk

_OPTIMIZING = {
    layout.OPCODE: 9,
    layout.RELATIVE: 9,
    layout.OPERAND: 7,
    layout.INSTRUCTION: 4,
    layout.INSERT: 6,
    layout.DELETE: 3,
    layout.SWAP: 3,
    layout.INSERT_AND_CONNECT: 5,
    layout.DELETE_AND_RECONNECT: 4,
    layout.RENAME: 2,
    layout.COMMUTE: 2,
    layout.PAIR: 10,
}
_SYNTHESIZING = {
    layout.OPCODE: 10,
    layout.RELATIVE: 8,
    layout.OPERAND: 10,
    layout.INSTRUCTION: 8,
    layout.INSERT: 10,
    layout.DELETE: 3,
    layout.SWAP: 2,
    layout.INSERT_AND_CONNECT: 5,
    layout.DELETE_AND_RECONNECT: 1,
    layout.RENAME: 1,
    layout.COMMUTE: 1,
    layout.PAIR: 5,
}


def _between(rng: random.Random, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return float(low * (high / low) ** rng.random())


def polishing(length: int) -> Walk:
    """A short, cold walk that takes what is close at hand."""
    return Walk(
        steps=400 * length + 1000,
        capacity=length + 2,
        temperature=0.15,
        error_weight=1.0,
        moves=_OPTIMIZING,
        active_blocks=2,
    )


def optimizing(rng: random.Random, length: int, steps: int) -> Walk:
    """From a program that is right. A low error weight lets it cross programs that are not."""
    return Walk(
        steps,
        capacity=length + rng.randint(1, 4),
        temperature=_between(rng, 0.15, 0.6),
        error_weight=_between(rng, 0.015, 0.4),
        moves=_OPTIMIZING,
        active_blocks=rng.choice((1, 2, 2)),
        patience=int(_between(rng, 3000, 40_000)),
    )


def repairing(rng: random.Random, length: int, steps: int) -> Walk:
    """From a program that is nearly right. It keeps going back, so as not to lose the idea."""
    temperature = _between(rng, 0.3, 2)
    return Walk(
        steps,
        capacity=length + 2,
        temperature=temperature,
        error_weight=temperature / _between(rng, 1, 16),
        moves=_SYNTHESIZING,
        patience=int(_between(rng, 15, 1000)),
    )


def synthesizing(rng: random.Random, longest: int, steps: int) -> Walk:
    """From nothing. Errors dominate the cost, and the goal's term only keeps the program short."""
    temperature = _between(rng, 0.7, 3)
    return Walk(
        steps,
        capacity=rng.randint(min(longest, 3), longest),
        temperature=temperature,
        error_weight=temperature / _between(rng, 2.5, 12),
        moves=_SYNTHESIZING,
        wrong_case_bits=rng.choice((4, 8, 16)),
        is_synthesis=True,
        arithmetic_distance=rng.random() < 0.5,
        active_blocks=rng.choice((1, 1, 2)),
        patience=int(_between(rng, 5000, 60_000)),
    )
