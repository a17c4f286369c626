"""The moves. Each changes the trial from the slot in focus on, and says if the result is usable."""

from stoke.isa.compiled.jit import compiled
from stoke.search.engine.chain.chance import below, file_of, one_in, percent
from stoke.search.engine.chain.edits import (
    close_slot,
    exchange_registers,
    next_reader,
    open_slot,
    reconnect,
    registers_read,
    relocate,
)
from stoke.search.engine.chain.locations import first_in, only
from stoke.search.engine.chain.operands import (
    draw_destination,
    draw_place,
    draw_source,
    dress,
    file_for,
    is_immediate,
    is_register,
    make_copy,
    redraw_address_part,
    redraw_immediate,
    seal,
    settle_immediate,
)
from stoke.search.engine.chain.pointers import form_at, relatives_at, vocabulary_at
from stoke.search.engine.layout import (
    ADDRESS,
    ALL_FILES,
    DRAWS,
    FLAG_ROWS,
    HIGH_BYTE,
    IN_MEMORY,
    REGISTER,
    RELATIVES,
    VECTOR_REGISTER,
    Chain,
    Locations,
    Move,
    Slot,
)

_NONE = -1  # in place of a register
# A move that is made several times in a row is quicker, as the CPU then predicts its branches.
_TRIES_OF_A_MOVE = 4
_FEW_OUTCOMES = sum(
    1 << move
    for move in (
        Move.DELETE,
        Move.SWAP,
        Move.DELETE_AND_RECONNECT,
        Move.RENAME,
        Move.COMMUTE,
    )
)
_NEED_ROOM = 1 << Move.INSERT | 1 << Move.INSERT_AND_CONNECT


@compiled
def _draw_form(chain: Chain) -> int:
    """One whose flags, if it reads any, are defined."""
    vocabulary = vocabulary_at(chain.vocabulary)
    number: int = vocabulary.draws[below(chain, DRAWS)]
    other: int = vocabulary.draws[below(chain, DRAWS)]
    return other if form_at(chain, number).reads & ~chain.defined else number


@compiled
def _result(chain: Chain, slot: Slot) -> int:
    """The register that the slot is there to write, or `_NONE`."""
    if form_at(chain, slot.form).written_operands & 1:
        return int(slot.registers[0])
    return first_in(slot.writes & ALL_FILES) if slot.writes & ALL_FILES else _NONE


@compiled
def _change_to_relative(chain: Chain, slot: Slot) -> bool:
    """Another width, condition or kind of operand, or another operation on the same operands."""
    vocabulary = vocabulary_at(chain.vocabulary)
    old, choice = slot.form, below(chain, RELATIVES)
    number = (
        relatives_at(vocabulary.relatives).each[old, choice] if old < vocabulary.form_count else old
    )
    if number == old:
        return False
    before, after = form_at(chain, old), form_at(chain, number)
    slot.form = number
    for position in range(after.operand_count):
        kind, was = after.kinds[position], before.kinds[position]
        is_new = position >= before.operand_count or (kind != was and max(kind, was) > HIGH_BYTE)
        if is_immediate(kind):
            if is_new:
                redraw_immediate(chain, slot, after, kind)
            settle_immediate(slot, after, kind)
        elif is_new and is_register(kind):
            slot.registers[position] = draw_source(chain, file_for(kind), 0)
        elif is_new and kind == IN_MEMORY:
            draw_place(chain, slot)
    return seal(chain, slot)


@compiled
def _change_operand(chain: Chain, slot: Slot) -> bool:
    form = form_at(chain, slot.form)
    position = below(chain, form.operand_count)
    kind = form.kinds[position]
    if is_register(kind):
        old, file = slot.registers[position], file_for(kind)
        if form.read_operands >> position & 1:
            new = one_in(chain, file, chain.defined & ~only(old))
        else:
            new = draw_destination(chain, file)
        slot.registers[position] = new
        return new != old and seal(chain, slot)
    if is_immediate(kind):
        old_immediate = slot.immediate
        redraw_immediate(chain, slot, form, kind)
        settle_immediate(slot, form, kind)
        return slot.immediate != old_immediate
    if kind in (IN_MEMORY, ADDRESS):
        redraw_address_part(chain, slot, kind)
        return seal(chain, slot)
    return False


@compiled
def _change_instruction(chain: Chain, slot: Slot, sources: Locations) -> bool:
    result = _result(chain, slot)
    stays = result != _NONE and (bool(sources) or percent(chain, 70))
    dress(chain, slot, _draw_form(chain), only(result) if stays else 0, sources)
    return seal(chain, slot)


@compiled
def _insert(chain: Chain, at: int, destinations: Locations) -> bool:
    """A form that updates its operand gets a copy to work on, if the destination holds nothing."""
    trial = chain.trial
    if trial.length >= chain.capacity:
        return False
    open_slot(trial, at)
    slot = trial.slots[at]
    dress(chain, slot, _draw_form(chain), destinations, 0)
    if not seal(chain, slot):
        return False
    empty = registers_read(slot) & ~chain.defined
    if empty and trial.length < chain.capacity:
        open_slot(trial, at)
        return make_copy(chain, slot, first_in(empty), 0)
    return True


@compiled
def _insert_and_connect(chain: Chain, at: int) -> bool:
    """Computes a new value, and has a later instruction use it."""
    trial = chain.trial
    length = trial.length
    if not chain.spare or not _insert(chain, at, chain.spare):
        return False
    first = at + trial.length - length
    fresh = _result(chain, trial.slots[first - 1])
    if fresh == _NONE:  # it sets flags
        fresh = first_in(chain.spare)
    user = trial.slots[first if percent(chain, 50) else first + below(chain, trial.length - first)]
    old = only(one_in(chain, file_of(fresh), user.reads)) & user.reads
    if old and percent(chain, 30):
        return reconnect(chain, trial, first, first_in(old), fresh)
    return _change_instruction(chain, user, only(fresh) | old)


@compiled
def _delete_and_reconnect(chain: Chain, at: int) -> bool:
    """Whatever used the slot's result takes one of its inputs, or another value, instead."""
    trial = chain.trial
    result = _result(chain, trial.slots[at])
    if result == _NONE:
        return False
    others = registers_read(trial.slots[at]) & ~only(result)
    substitute = draw_source(chain, file_of(result), others if percent(chain, 70) else 0)
    close_slot(trial, at)
    if percent(chain, 50):
        return reconnect(chain, trial, at, result, substitute)
    return exchange_registers(chain, trial, at, result, substitute)


@compiled
def _swap(chain: Chain, at: int) -> bool:
    trial = chain.trial
    if at + 1 >= trial.length:
        return False
    other = at + 1 if percent(chain, 50) else at + 1 + below(chain, trial.length - at - 1)
    if percent(chain, 50):
        relocate(trial, at, other)
    else:
        relocate(trial, other, at)
    return True


@compiled
def _rename(chain: Chain, at: int) -> bool:
    """The slot's result goes to another register, and its users follow it there."""
    trial = chain.trial
    slot = trial.slots[at]
    old = _result(chain, slot)
    new = draw_destination(chain, file_of(old))
    form = form_at(chain, slot.form)
    if old in (_NONE, new) or not form.written_operands & 1:
        return False
    if slot.reads >> old & form.read_operands & 1:  # it is updated in place, so update a copy
        if trial.length >= chain.capacity:
            return False
        open_slot(trial, at)
        make_copy(chain, slot, new, only(old))
    elif form.cancels and form.operand_count == 2:
        slot.registers[1] = new
    slot.registers[0] = new
    if percent(chain, 50):
        return seal(chain, slot) and reconnect(chain, trial, at + 1, old, new)
    return seal(chain, slot) and exchange_registers(chain, trial, at + 1, old, new)


@compiled
def _change_flag_reader(chain: Chain, at: int) -> bool:
    trial = chain.trial
    reader = next_reader(trial, at + 1, trial.slots[at].writes & FLAG_ROWS)
    return reader == trial.length or _change_to_relative(chain, trial.slots[reader])


@compiled
def _commute(chain: Chain, at: int) -> bool:
    """Exchanges the last two operands, and mends what that does to the result or the flags."""
    slot = chain.trial.slots[at]
    form = form_at(chain, slot.form)
    last = form.operand_count - 1
    if last < 1 or form.kinds[last] != form.kinds[last - 1]:
        return False
    if form.kinds[last] not in (REGISTER, VECTOR_REGISTER):
        return False
    a, b = slot.registers[last - 1], slot.registers[last]
    slot.registers[last - 1], slot.registers[last], slot.form = b, a, slot.form + form.to_opposite
    if a == b or not seal(chain, slot):
        return False
    if form.written_operands >> last - 1 & 1:
        return exchange_registers(chain, chain.trial, at + 1, a, b)
    return _change_flag_reader(chain, at)


@compiled
def _simple_move(chain: Chain, move: int, at: int) -> bool:
    slot = chain.trial.slots[at]
    if move == Move.INSERT or at == chain.trial.length:
        return _insert(chain, at, 0)
    if move == Move.OPCODE:
        return _change_instruction(chain, slot, registers_read(slot))
    if move == Move.RELATIVE:
        return _change_to_relative(chain, slot)
    if move == Move.OPERAND:
        return _change_operand(chain, slot)
    if move == Move.INSTRUCTION:
        return _change_instruction(chain, slot, 0)
    if move == Move.DELETE:
        close_slot(chain.trial, at)
        return True
    if move == Move.SWAP:
        return _swap(chain, at)
    if move == Move.INSERT_AND_CONNECT:
        return _insert_and_connect(chain, at)
    if move == Move.DELETE_AND_RECONNECT:
        return _delete_and_reconnect(chain, at)
    if move == Move.RENAME:
        return _rename(chain, at)
    return _commute(chain, at)


@compiled
def make_move(chain: Chain) -> bool:
    """One move, or a pair: the second changes a user of what the first changed."""
    trial, at = chain.trial, chain.focus
    if chain.proposals % _TRIES_OF_A_MOVE == 1 or _FEW_OUTCOMES >> chain.move & 1:
        chain.move = chain.moves[below(chain, 64)]
        if trial.length >= chain.capacity and _NEED_ROOM >> chain.move & 1:
            chain.move = chain.moves[below(chain, 64)]
    move = chain.move
    is_pair = move == Move.PAIR and at < trial.length
    results = trial.slots[at].writes
    if move == Move.PAIR:
        move = below(chain, Move.SWAP.value)
    if not _simple_move(chain, move, at):
        return False
    if at < trial.length and trial.slots[at].reads & ~chain.defined:
        return False
    if not is_pair:
        return True
    user = next_reader(trial, at + (move != Move.DELETE), results)
    return user < trial.length and _simple_move(chain, below(chain, Move.INSERT.value), user)
