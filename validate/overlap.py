"""The assumptions that would rule out any overlap of a target's pointers."""

from collections.abc import Iterator
from itertools import combinations

from stoke.isa.code.entry import Span, entry_facts
from stoke.isa.forms.registers import GENERAL
from stoke.validate.symbolic.specification import Specification


def missing_disjointness(specification: Specification) -> Iterator[str]:
    """In the syntax of `--assume`, for the pointers that are used at constant offsets."""
    spans: dict[str, Span] = {}
    written = set()
    for access in specification.accesses:
        if (name := access.address.base.name) in GENERAL and name != "rsp":
            _, start, size = spans.get(name, Span(name, access.address.offset, 0))
            low = min(start, access.address.offset)
            spans[name] = Span(
                name, low, max(start + size, access.address.offset + access.size) - low
            )
            written.update([name] * (access.stored is not None))
    facts = entry_facts(specification.target, specification.contract)
    for one, other in combinations(sorted(spans.values()), 2):
        if written & {one.base, other.base} and facts.may_overlap(one, other):
            yield f"disjoint({_text_of(one)}, {_text_of(other)})"


def _text_of(span: Span) -> str:
    offset = f" {'+-'[span.offset < 0]} {abs(span.offset)}" if span.offset else ""
    return f"{span.base}{offset}, {span.size}"
