"""Write masks. A masked form runs the unmasked form's kernel, so it needs none of its own."""

from stoke.isa.compiled.jit import call_kernel, compiled, lowest_bit
from stoke.search.engine.chain.lanes import Lanes, load, nonzero, splat, store
from stoke.search.engine.chain.pointers import address_of_slot, first_word
from stoke.search.engine.layout import STORED_WORDS, FormInfo, Slot


@compiled
def active_bits(mask: Lanes, lane: int, word: int) -> Lanes:
    """All ones in those lanes of a vector's word that the mask has a bit set for."""
    bits, ones = splat(0), splat(-1) >> splat(max(0, 64 - lane))
    for offset in range(0, 64, lane):
        is_active = nonzero(mask >> splat(64 * word + offset >> lowest_bit(lane)) & splat(1))
        bits = bits | (is_active & ones) << splat(offset)
    return bits


@compiled
def run_masked(form: FormInfo, slot: Slot, rows: int) -> None:
    """The old value waits in the rows of a store, since the form makes none."""
    mask = load(rows, slot.registers[form.mask_position]) | splat(-1) << splat(form.masked_count)
    destination, first = slot.registers[0], first_word(slot.registers[0])
    words = 0 if form.masked_lane == 1 else form.masked_lane * form.masked_count + 63 >> 6
    for word in range(words):
        store(rows, STORED_WORDS + word, splat(0) if form.zeroes else load(rows, first + word))
    call_kernel(slot.kernel, rows, address_of_slot(slot))
    if form.masked_lane == 1:
        store(rows, destination, load(rows, destination) & mask)
    for word in range(words):
        old, new = load(rows, STORED_WORDS + word), load(rows, first + word)
        store(rows, first + word, old ^ (old ^ new) & active_bits(mask, form.masked_lane, word))
