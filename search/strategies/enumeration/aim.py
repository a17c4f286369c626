"""What enumeration aims at, and how each of its endings gets there from the last step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stoke.isa.bitvector.operators import mask, signed
from stoke.isa.compiled.struct import Array
from stoke.isa.ir.branches import Condition, two_valued
from stoke.isa.ir.builder import Builder
from stoke.isa.ir.graph import Value
from stoke.search.engine import enumeration_layout as endings


@dataclass(frozen=True, eq=False)
class Aim:
    """A value on each test case, of which `width` bits are needed."""

    values: Array
    width: int
    constants: Sequence[int]  # the likeliest first

    @cached_property
    def order(self) -> Array:
        """Of the cases, so that a value comes again only after all others have come."""
        by_value = np.argsort(self.values, kind="stable")
        ranked = self.values[by_value]
        repeats = np.empty(len(ranked), int)
        repeats[by_value] = np.arange(len(ranked)) - np.searchsorted(ranked, ranked)
        return np.argsort(repeats, kind="stable")

    @cached_property
    def varying(self) -> int:
        return int(np.bitwise_or.reduce(self.values ^ self.values[0])) & mask(64)

    @cached_property
    def sum_bits(self) -> int:
        return max(1, (self.varying | int(self.values[0]) & mask(64)).bit_length())

    @cached_property
    def distinct(self) -> int:
        return len(np.unique(self.values))

    @cached_property
    def sides(self) -> list[int]:
        """Its values in the order of the cases, if there are just two."""
        first = [int(each) for each in self.values[self.order[:2]]]
        return first if self.distinct == 2 else []

    @property
    def care_rows(self) -> Array:
        bits = [
            np.full_like(self.values, signed(n, 64)) for n in (self.varying, mask(self.sum_bits))
        ]
        return np.array([*bits, *(-(self.values == each).astype(int) for each in self.sides)])

    def finish(self, builder: Builder, result: Value, match: Array) -> Value:
        ending, constant = int(match["ending"]), int(match["constant"]) & mask(64)
        if ending in (endings.X_AT_MOST_C, endings.X_MASKED_IS_C):
            condition = self._compare(builder, result, ending, constant, int(match["other"]))
            is_first = ~condition if match["side"] else condition
            return two_valued(builder, is_first, self.sides, self.width)
        width, bits = (64 if self.sum_bits > 32 else 32), mask(self.sum_bits)
        if ending == endings.X_XOR_C:
            constant, bits = constant | int(self.values[0]) & ~self.varying, self.varying
        else:
            if ending == endings.C_MINUS_X:
                result = builder.combine("neg", width, result)[0]
            if constant:
                result = builder.with_constant(
                    "add", width, result, signed(constant, self.sum_bits)
                )
            constant = 0
        if bits != mask(self.width):
            result = builder.with_constant("and", width, result, bits)
        return builder.with_constant("xor", width, result, constant) if constant else result

    def _compare(
        self, builder: Builder, result: Value, ending: int, constant: int, other: int
    ) -> Condition:
        width = 64 if result.significant_bits > 32 else 32
        if ending == endings.X_AT_MOST_C:
            code, flag, constant = "b", "cf", self._bound(constant, other & mask(64))
        else:
            code, flag, result = "e", "zf", builder.with_constant("and", width, result, other)
        flags = builder.combine("cmp", width, result, builder.constant(constant))
        return Condition(code, ((flag, flags[flag]),))

    def _bound(self, above: int, at_most: int) -> int:
        """A likely constant between them; else the roundest, which a counterexample will halve."""
        spare_bits = (above ^ at_most).bit_length() - 1
        likely = (each & mask(width) for each in self.constants for width in (32, 64))
        return next(
            (n for n in likely if above < n <= at_most), at_most >> spare_bits << spare_bits
        )
