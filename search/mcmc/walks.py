"""The ways to walk. No one setting suits every problem, so each walk draws its own."""

import random

from stoke.search.engine.layout import Move
from stoke.search.mcmc.walker import Walk

_OPTIMIZING = {
    Move.OPCODE: 9,
    Move.RELATIVE: 9,
    Move.OPERAND: 7,
    Move.INSTRUCTION: 4,
    Move.INSERT: 6,
    Move.DELETE: 3,
    Move.SWAP: 3,
    Move.INSERT_AND_CONNECT: 5,
    Move.DELETE_AND_RECONNECT: 4,
    Move.RENAME: 2,
    Move.COMMUTE: 2,
    Move.PAIR: 10,
}
_SYNTHESIZING = {
    Move.OPCODE: 10,
    Move.RELATIVE: 8,
    Move.OPERAND: 10,
    Move.INSTRUCTION: 8,
    Move.INSERT: 10,
    Move.DELETE: 3,
    Move.SWAP: 2,
    Move.INSERT_AND_CONNECT: 5,
    Move.DELETE_AND_RECONNECT: 1,
    Move.RENAME: 1,
    Move.COMMUTE: 1,
    Move.PAIR: 5,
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
