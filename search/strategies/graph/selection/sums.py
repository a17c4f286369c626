"""Selection for sums within one word, and for multiples."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from stoke.isa.bitvector.operators import mask, signed
from stoke.search.strategies.graph.nodes import SchedulingGraph, Variant, VirtualRegister
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.strategies.graph.templates import Template, address, scalar
from stoke.search.terms.term import Term

_SCALES = (2, 4, 8)
_MOST_DIGITS = 3


def width_of(term: Term) -> int:
    """In which to compute a sum or bitwise logic, whose low half needs only low halves."""
    return 32 if term.most <= mask(32) else term.width


def associated(
    graph: SchedulingGraph, template: Template, words: Sequence[VirtualRegister]
) -> VirtualRegister:
    """Joins the two earliest, again and again. The chain may associate them otherwise."""
    numbers, tree = itertools.count(), object()
    waiting = sorted((each.ready, next(numbers), each) for each in words)
    while len(waiting) > 1:
        operands = heapq.heappop(waiting)[2], heapq.heappop(waiting)[2]
        joined = graph.emit(Variant(template, operands), tree=tree)
        heapq.heappush(waiting, (joined.ready, -next(numbers), joined))
    return waiting[0][2]


class SumSelector:
    def __init__(self, graph: SchedulingGraph, policy: Policy, *, is_loop: bool = False) -> None:
        self._graph, self._policy, self._is_loop = graph, policy, is_loop
        self._multiples: dict[tuple[VirtualRegister, int, int], VirtualRegister] = {}

    def sum(
        self, addends: Sequence[tuple[int, VirtualRegister]], constant: int, width: int
    ) -> VirtualRegister:
        """A lone addend comes back as it is, with its high half."""
        graph, constant = self._graph, constant & mask(width)
        by_size = defaultdict(list)
        for factor, word in addends:
            for part in self._split(signed(factor, width)):
                by_size[abs(part)].append((1 if part > 0 else -1, word))
        parts, scaled = by_size.pop(1, []), []
        for size, alike in by_size.items():
            sign = max(each for each, _ in alike)
            word = self.sum([(each * sign, word) for each, word in alike], 0, width)
            if size in _SCALES and sign > 0 and not self._pick_for_loop("shifts", False, True):
                scaled.append((size, word))
            elif size > max(_SCALES) + 1 and size & size - 1:
                parts.append((1, self.multiple(word, sign * size, width)))
            else:
                parts.append((sign, self.multiple(word, size, width)))
        added = sorted((word for sign, word in parts if sign > 0), key=lambda each: each.ready)
        for scale, word in scaled:
            if added:
                added[0] = graph.emit(Variant(address(width, scale), (added[0], word)))
            else:
                added.append(self.multiple(word, scale, width))
        is_small = signed(constant, 32) == signed(constant, width)
        if constant and is_small and len(added) > 1 and self._policy.pick("three terms", 0, 1):
            added[:2] = [self._with_constant(added[0], added[1], constant, width)]
        elif constant:
            added.insert(0, graph.constant(constant))
        return self._difference(added, [word for sign, word in parts if sign < 0], width)

    def _split(self, factor: int) -> list[int]:
        """In a loop, `x * 33 + c` is sooner had as `(x + c) + x * 32`, since `c` comes early."""
        digits = _signed_digits(factor)
        is_few = 1 < len(digits) <= _MOST_DIGITS
        is_split = is_few and self._pick_for_loop(("digits", factor), True, False)
        return digits if is_split else [factor] * bool(factor)

    def _pick_for_loop(self, question: Hashable, *options: bool) -> bool:
        return self._is_loop and self._policy.pick(question, *options)

    def multiple(self, word: VirtualRegister, factor: int, width: int) -> VirtualRegister:
        key = word, signed(factor, width), width
        if key not in self._multiples:
            first, *others = variants = list(self._ways_to_multiply(*key))
            if others and first.template.pattern.mnemonic == "imul":
                variants = self._policy.pick("multiples", variants, [*others, first])
            self._multiples[key] = self._graph.emit(*variants)
        return self._multiples[key]

    def _with_constant(
        self, a: VirtualRegister, b: VirtualRegister, constant: int, width: int
    ) -> VirtualRegister:
        graph, add = self._graph, scalar("add", width, 2)
        return graph.emit(
            Variant(address(width, 1, constant), (a, b)),
            Variant(add, (graph.shared(add, a, graph.constant(constant)), b)),
            Variant(add, (graph.shared(add, b, graph.constant(constant)), a)),
        )

    def _difference(
        self, added: list[VirtualRegister], taken: list[VirtualRegister], width: int
    ) -> VirtualRegister:
        """What is ready only after all that is taken away is added last."""
        graph, add = self._graph, scalar("add", width, 2)
        if taken:
            subtrahend = associated(graph, add, taken)
            if not added:
                return graph.emit(Variant(scalar("neg", width, 1), (subtrahend,)))
            added.sort(key=lambda each: each.ready)
            early = max(1, sum(each.ready < subtrahend.ready for each in added))
            operands = associated(graph, add, added[:early]), subtrahend
            added[:early] = [graph.emit(Variant(scalar("sub", width, 2), operands))]
        return associated(graph, add, added or [graph.constant(0)])

    def _ways_to_multiply(
        self, word: VirtualRegister, factor: int, width: int
    ) -> Iterator[Variant]:
        graph, direct = self._graph, list(_single_steps(word, factor, width))
        yield from direct
        if direct:
            return
        if factor == signed(factor, 32):
            yield Variant(scalar("imul", width, 2, factor), (word,))
        else:
            yield Variant(scalar("imul", width, 2), (word, graph.constant(factor & mask(width))))
        for first in (3, 5, 9):
            steps = [*_single_steps(word, factor // first, width)][: factor % first == 0]
            rest = (factor - 1) // first if factor % first == 1 else 0
            if steps or rest in _SCALES:
                part = graph.shared(address(width, first - 1), word, word)
                if steps:
                    yield next(_single_steps(part, factor // first, width))
                else:
                    yield Variant(address(width, rest), (word, part))


def _signed_digits(number: int) -> list[int]:
    """The fewest powers of two, of either sign, that add up to it."""
    digits = []
    while number:
        lowest = number & -number
        digits.append(-lowest if number & 2 * lowest and number != 3 * lowest else lowest)
        number -= digits[-1]
    return digits


def _single_steps(word: VirtualRegister, factor: int, width: int) -> Iterator[Variant]:
    if factor == 2:
        yield Variant(scalar("add", width, 2), (word, word))
    elif factor - 1 in _SCALES:
        yield Variant(address(width, factor - 1), (word, word))
    elif (size := factor & mask(width)).bit_count() == 1 and size > 1:
        yield Variant(scalar("shl", width, 1, size.bit_length() - 1), (word,))
        if factor in _SCALES:
            yield Variant(address(width, factor, has_base=False), (word,))
