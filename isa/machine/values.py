"""Numbers that tend to tell programs apart."""

import math
import random
from collections.abc import Callable, Iterable

from stoke.isa.bitvector import ieee
from stoke.isa.bitvector.operators import mask
from stoke.isa.machine.layout import HEAP

_ANY_LANE = (8, 16, 32, 32, 64)
# Ties, and the ends of the ranges of integers and of 32-bit floats.
_FLOATS = (0.0, 0.0, 0.5, 1.0, 1.5, 2.5, 2.0**-149, 2.0**-126, 2.0**31, 2.0**63, 2.0**128, math.inf)


class Values:
    """A seeded source of values. `constants` and `lanes` are those of the code under test."""

    def __init__(
        self, rng: random.Random, constants: Iterable[int] = (), lanes: Iterable[int] = ()
    ) -> None:
        self.rng = rng
        self._lane_widths = sorted({min(lane, 64) for lane in lanes})
        self._constants = sorted(set(constants))
        self._shapes: list[Callable[[int], int]] = []
        self._shapes += [self._edge, self._near_power, self._sparse, self._dense, self._run]
        self._shapes += [self._any_magnitude, self._any_magnitude, self.small, self._mixed_bytes]
        self._shapes += [self._near_constant] * 2 * bool(self._constants)

    def telling(self, width: int) -> int:
        if width < 8:
            return self.rng.getrandbits(width)
        if width > 64 and width % 64 == 0:
            return self._lanes(width)
        if self._lane_widths and width in (32, 64) and self.rng.random() < 0.6:
            return self._lanes(width)
        return self._integer(width)

    def like(self, vector: int, width: int) -> int:
        """Each lane is that of `vector`, next to it, its negative as a float, or unrelated."""
        lane = self._lane_within(width)

        def draw(own: int) -> int:
            return self.rng.choice((own, self.near(own), own ^ 1 << lane - 1, self.telling(lane)))

        return sum((draw(vector >> low) & mask(lane)) << low for low in range(0, width, lane))

    def small(self, width: int) -> int:
        """Such as an index or a shift count."""
        return self.rng.randint(*self.rng.choice(((0, 4), (0, 66), (-8, 8)))) & mask(width)

    def near(self, value: int) -> int:
        return value + self.rng.choice((0, 0, 1, -1))

    def pointer(self) -> int:
        return self.rng.choice(HEAP) & -self.rng.choice((64, 64, 16, 8, 4, 1))

    def between(self, low: int, high: int) -> int:
        """From `low` to `high` inclusive, often at or near an end."""
        distance = self.rng.choice((0, self.rng.randint(0, 16), self.rng.randint(0, high - low)))
        distance = min(distance, high - low)
        return self.rng.choice((low + distance, high - distance, self.rng.randint(low, high)))

    def _integer(self, width: int) -> int:
        return self.rng.choice(self._shapes)(width) & mask(width)

    def _edge(self, width: int) -> int:
        sign = 1 << self.rng.choice([width, width, *(w for w in (8, 16, 32) if w < width)]) - 1
        return self.rng.choice((0, 0, 1, -1, -1, sign, sign, sign - 1, -sign, 2 * sign - 1))

    def _near_power(self, width: int) -> int:
        return self.near(self.rng.choice((1, 1, 1, -1)) << self.rng.randrange(width))

    def _near_constant(self, _: int) -> int:
        return self.near(self.rng.choice(self._constants) * self.rng.choice((1, 1, 1, -1)))

    def _sparse(self, width: int) -> int:
        return sum({1 << self.rng.randrange(width) for _ in range(self.rng.randint(2, 5))})

    def _dense(self, width: int) -> int:
        return ~self._sparse(width)

    def _run(self, width: int) -> int:
        """Ones, or random bits, above a run of zeros; or the opposite."""
        bits = self.rng.choice((mask(self.rng.randint(1, width)), self.rng.getrandbits(width) | 1))
        return bits << self.rng.randrange(width) ^ self.rng.choice((0, 0, -1))

    def _any_magnitude(self, width: int) -> int:
        top = self.rng.randrange(width)
        return (1 << top | self.rng.getrandbits(top)) * self.rng.choice((1, 1, -1))

    def _mixed_bytes(self, width: int) -> int:
        choices = (0, 0x01, 0x7F, 0x80, 0xFF, *self.rng.randbytes(3))
        return int.from_bytes(self.rng.choices(choices, k=width // 8), "little")

    def _lane_within(self, width: int) -> int:
        is_known = self._lane_widths and self.rng.random() < 0.8
        return min(self.rng.choice(self._lane_widths if is_known else _ANY_LANE), width)

    def _lanes(self, width: int) -> int:
        lane = self._lane_within(width)
        draw = self._float if lane >= 32 and self.rng.random() < 0.6 else self._integer
        lows = range(0, width, lane)
        if self.rng.random() < 0.15:  # all alike but one, which tests of a whole vector need
            usual, odd_one = draw(lane), self.rng.choice((*lows, None))
            return sum((draw(lane) if low == odd_one else usual) << low for low in lows)
        return sum(draw(lane) << low for low in lows)

    def _float(self, width: int) -> int:
        rng, infinity = self.rng, ieee.infinity(width)
        fraction = self._integer(64) & mask(ieee.FRACTION_BITS[width])
        size = rng.choice(
            (
                ieee.bits_of(width, rng.choice(_FLOATS)),
                abs(self.near(ieee.bits_of(width, rng.choice(_FLOATS)))),
                ieee.bits_of(width, rng.uniform(0, 100)),
                ieee.bits_of(width, rng.randrange(1 << rng.randrange(1, 66)) / 2),
                rng.choice((0, infinity - 2 * ieee.quiet_bit(width))) | fraction,  # tiny or huge
                infinity | fraction,  # a NaN, quiet or signalling
            )
        )
        return size | rng.getrandbits(1) << width - 1
