"""What a write mask does to the effect of any instruction, once its definition has run."""

from dataclasses import replace
from functools import reduce
from operator import or_

from stoke.isa.bitvector.expr import Expr, ite
from stoke.isa.forms.effect import Machine, Parameter
from stoke.isa.semantics.vector.lanes import join, zeros


def mask_result(m: Machine, active: Expr, width: int, kept: Parameter | None) -> None:
    """`active` has a bit for each of the lowest lanes. The others come from `kept`, or are zero."""
    # With no lane to move, an aligned move does not look at its address.
    m.effect = replace(m.effect, faults=m.effect.faults & active.ne(0))
    if m.effect.store:
        return m.mask_access(active)
    [write] = m.effect.writes
    new = write.value
    if width == 1:
        masked = new.low(active.width) & active
    else:
        old = m[kept] if kept else zeros(new.width)
        masked = join(map(ite, active.lanes(1), new.lanes(width), old.lanes(width)))
    m.effect = replace(m.effect, writes=(replace(write, value=new.with_bits(0, masked)),))
    return None


def mask_load(m: Machine, active: Expr, element: int) -> None:
    """An element that goes to several lanes is loaded if any of them is active."""
    if m.effect.load:
        count = min(active.width, m.effect.load.value.width // element)
        m.mask_access(active.ne(0) if count == 1 else reduce(or_, active.lanes(count)))
