"""Short sequences of shuffles that gather any dwords of any vectors into one."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest

from stoke.search.strategies.packs.slp.lanes import InMemory
from stoke.search.strategies.packs.slp.vectors import (
    XMM,
    YMM,
    Vector,
    constant,
    instruction,
    load,
    result_of,
)

Element = tuple[Vector, int]  # a vector, and the number of one of its dwords
Pattern = tuple[Element | None, ...]  # what each dword is to be; None may be anything
_Half = tuple[Vector, int]

# Instructions on two vectors: for each dword of a half, which of the two it takes, and its number.
_INTERLEAVINGS = (
    ("vpunpckldq", None, ((0, 0), (1, 0), (0, 1), (1, 1))),
    ("vpunpckhdq", None, ((0, 2), (1, 2), (0, 3), (1, 3))),
    ("vpunpcklqdq", None, ((0, 0), (0, 1), (1, 0), (1, 1))),
    ("vpunpckhqdq", None, ((0, 2), (0, 3), (1, 2), (1, 3))),
    ("vpalignr", 4, ((1, 1), (1, 2), (1, 3), (0, 0))),
    ("vpalignr", 12, ((1, 3), (0, 0), (0, 1), (0, 2))),
)


@lru_cache(maxsize=1 << 15)
def gather(pattern: Pattern) -> Vector:
    """Some dword must be wanted. Patterns that differ only in their registers are solved once."""
    if len(pattern) == YMM and not any(pattern[XMM:]):
        return gather(pattern[:XMM])
    in_registers = (each for each in _sources(pattern) if not each.is_load)
    stand_ins = {
        source: result_of(source.timing, -1, number) for number, source in enumerate(in_registers)
    }
    made = {stand_in: source for source, stand_in in stand_ins.items()}

    def rebuilt(vector: Vector) -> Vector:
        if vector.args and vector not in made:
            args = map(rebuilt, vector.args)
            made[vector] = instruction(vector.mnemonic, vector.size, *args, detail=vector.detail)
        return made.get(vector, vector)

    return rebuilt(_shuffles(tuple(e and (stand_ins.get(e[0], e[0]), e[1]) for e in pattern)))


@lru_cache(maxsize=1 << 15)
def _shuffles(pattern: Pattern) -> Vector:
    sources = _sources(pattern)
    if len(sources) == 1 and _is_in_place(pattern):
        return sources[0]
    ways = [_blend_of_each(pattern, _permuted), _in_halves(_with_halves_aligned(pattern))]
    ways += _blended_first(pattern, _permuted)
    if any(each.is_load for each in sources):
        ways.append(_blend_of_each(tuple(map(_broadcast, range(YMM), pattern)), _permuted))
    return _cheapest(ways)


def _cheapest(ways: list[Vector]) -> Vector:
    return min(ways, key=lambda each: each.price)


def _sources(pattern: Pattern) -> list[Vector]:
    return list(dict.fromkeys(each[0] for each in pattern if each))


def _is_in_place(pattern: Pattern) -> bool:
    return all(each[1] == at for at, each in enumerate(pattern) if each)


def _only(pattern: Pattern, sources: Sequence[Vector]) -> Pattern:
    return tuple(each if each and each[0] in sources else None for each in pattern)


def _control(numbers: Sequence[int | None]) -> int:
    return sum((number or 0) << 2 * at for at, number in enumerate(numbers))


def _common(pattern: Pattern) -> Pattern | None:
    """The pattern of one half, if both do the same within themselves."""
    half: list[Element | None] = [None] * XMM
    for at, each in enumerate(pattern):
        if each:
            if half[at % XMM] not in (None, (each[0], each[1] % XMM)):
                return None
            half[at % XMM] = each[0], each[1] % XMM
    return tuple(half)


def _blend(pattern: Pattern, sources: list[Vector], make: Callable[[Pattern], Vector]) -> Vector:
    """What comes from these sources, over the rest."""
    chosen = _only(pattern, sources)
    rest = tuple(None if taken else each for each, taken in zip(pattern, chosen, strict=True))
    bits = sum(1 << at for at, each in enumerate(chosen) if each)
    return instruction("vpblendd", len(pattern), make(rest), make(chosen), detail=bits)


def _blend_of_each(pattern: Pattern, permuted: Callable[[Pattern], Vector]) -> Vector:
    sources = _sources(pattern)
    if len(sources) == 1:
        return permuted(pattern)
    return _blend(
        pattern, sources[len(sources) // 2 :], lambda part: _blend_of_each(part, permuted)
    )


def _blended_first(pattern: Pattern, permuted: Callable[[Pattern], Vector]) -> list[Vector]:
    """One permutation after blends, if no two sources have a wanted dword in one position."""
    elements = {each[1]: each for each in pattern if each}
    if len(elements) < len(set(filter(None, pattern))):
        return []
    in_place = tuple(map(elements.get, range(YMM if max(elements) >= XMM else XMM)))
    blend = _blend_of_each(in_place, permuted)
    return [permuted(tuple(each and (blend, each[1]) for each in pattern))]


def _broadcast(at: int, element: Element | None) -> Element | None:
    """A dword in memory can be had in every position for the price of a load."""
    if element and isinstance(place := element[0].detail, InMemory) and element[1] != at:
        return load(element[0].timing, place.plus(element[1]), 1, "vpbroadcastd"), at
    return element


def _permuted(pattern: Pattern) -> Vector:
    """Of one source."""
    (source,), size = _sources(pattern), len(pattern)
    numbers = [each[1] if each else None for each in pattern]
    if all(each[1] // XMM == at // XMM for at, each in enumerate(pattern) if each):
        return _permuted_in_halves(pattern)
    pairs = [(numbers[at], numbers[at + 1]) for at in range(0, size, 2)]
    if all((low or 0) % 2 == 0 and high in (None, (high or 0) // 2 * 2 + 1) for low, high in pairs):
        qwords = [{each // 2 for each in pair if each is not None} for pair in pairs]
        if all(len(each) <= 1 for each in qwords):
            control = _control([min(each, default=0) for each in qwords])
            return instruction("vpermq", YMM, source, detail=control)
    return instruction(
        "vpermd", YMM, constant(source.timing, [n or 0 for n in (numbers * 2)[:YMM]]), source
    )


def _permuted_in_halves(pattern: Pattern) -> Vector:
    (source,), size = _sources(pattern), len(pattern)
    if _is_in_place(pattern):
        return source
    if half := _common(pattern):
        return instruction("vpshufd", size, source, detail=_control([e and e[1] for e in half]))
    numbers = [each[1] % XMM if each else 0 for each in pattern]
    control = constant(
        source.timing, [4 * number + byte for number in numbers for byte in range(4)], 8
    )
    return instruction("vpshufb", size, source, control)


@lru_cache(maxsize=1 << 15)
def _in_halves(pattern: Pattern) -> Vector:
    """Each dword comes from the half that it goes to."""
    sources = _sources(pattern)
    if len(sources) == 1:
        return _permuted_in_halves(pattern)
    ways = [_blend(pattern, sources[len(sources) // 2 :], _in_halves)]
    ways += _blended_first(pattern, _permuted_in_halves)
    half = _common(pattern)
    if len(sources) == 2 and half:
        ways += (
            way for pair in (sources, sources[::-1]) for way in _of_two(half, len(pattern), pair)
        )
    elif len(sources) > 2:
        ways += (_blend(pattern, [each], _in_halves) for each in sources[:XMM])
        ways += [_in_halves(_with_pairs_joined(half, len(pattern)))] if half else []
    return _cheapest(ways)


def _of_two(half: Pattern, size: int, pair: list[Vector]) -> Iterator[Vector]:
    for mnemonic, immediate, takes in _INTERLEAVINGS:
        wanted = ((pair[side], number) for side, number in takes)
        if all(each in (None, given) for each, given in zip(half, wanted, strict=True)):
            yield instruction(mnemonic, size, *pair, detail=immediate)
    if all(each[0] is pair[at // 2] for at, each in enumerate(half) if each):
        yield instruction("vshufps", size, *pair, detail=_control([e and e[1] for e in half]))
        return
    sides = [list(dict.fromkeys(each for each in half if each and each[0] is v)) for v in pair]
    if max(map(len, sides)) <= 2:
        picked = [side[at] for side in sides for at in (0, -1)]
        both = instruction("vshufps", size, *pair, detail=_control([n for _, n in picked]))
        numbers = [picked.index(each) if each else None for each in half]
        yield instruction("vpshufd", size, both, detail=_control(numbers))


def _with_pairs_joined(half: Pattern, size: int) -> Pattern:
    """The same, with each quadword from one vector. A transposition shares those vectors."""
    joined: list[Element | None] = []
    for a, b in (half[:2], half[2:]):
        if not (a and b) or a[0] is b[0]:
            joined += a, b
        elif a[1] // 2 == b[1] // 2:
            both = instruction("vpunpckhdq" if a[1] // 2 else "vpunpckldq", size, a[0], b[0])
            joined += (both, a[1] % 2 * 2), (both, b[1] % 2 * 2 + 1)
        else:
            both = instruction("vshufps", size, a[0], b[0], detail=_control([a[1], 0, b[1], 0]))
            joined += (both, 0), (both, 2)
    return tuple(e and (e[0], e[1] + low) for low in range(0, size, XMM) for e in joined)


def _with_halves_aligned(pattern: Pattern) -> Pattern:
    """The same, from vectors that have each wanted half where it is wanted."""
    lows, highs = (
        list(dict.fromkeys((each[0], each[1] // XMM) for each in part if each))
        for part in (pattern[:XMM], pattern[XMM:])
    )
    pairs: list[tuple[_Half | None, _Half | None]] = [
        ((v, 0), (v, 1)) for v, half in lows if not half and (v, 1) in highs
    ]
    pairs += zip_longest(
        [each for each in lows if (each, (each[0], 1)) not in pairs],
        [each for each in highs if ((each[0], 0), each) not in pairs],
    )
    aligned = {(side, pair[side]): _joined(*pair) for pair in pairs for side in (0, 1)}
    return tuple(
        each and (aligned[at // XMM, (each[0], each[1] // XMM)], at // XMM * XMM + each[1] % XMM)
        for at, each in enumerate(pattern)
    )


def _joined(low: _Half | None, high: _Half | None) -> Vector:
    if not high:
        assert low
        return _as_low_half(low)
    if high[1] and not low:
        return high[0]
    half = _as_low_half(high)
    if isinstance(half.detail, InMemory) and half.size == XMM and low in (None, high):
        return load(half.timing, half.detail, XMM, "vbroadcasti128")
    low = low or high
    if high[1] and not low[1]:
        is_one = low[0] is high[0]
        return low[0] if is_one else instruction("vpblendd", YMM, low[0], high[0], detail=0xF0)
    if not low[1] or (low[0].is_load and high[0].is_load):
        return instruction("vinserti128", YMM, _as_low_half(low), half, detail=1)
    return instruction("vperm2i128", YMM, low[0], high[0], detail=low[1] | 2 + high[1] << 4)


def _as_low_half(half: _Half) -> Vector:
    vector, is_high = half
    if isinstance(place := vector.detail, InMemory) and vector.size == YMM:
        return load(vector.timing, place.plus(XMM * is_high), XMM)
    return instruction("vextracti128", YMM, vector, detail=1) if is_high else vector
