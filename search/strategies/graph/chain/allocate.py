"""Register allocation of the trial schedule, in one pass, as the chain's choices direct."""

from stoke.isa.compiled.jit import compiled, count_bits, lowest_bit
from stoke.isa.cost.layout import place_of
from stoke.isa.cost.simulate import operation_at
from stoke.search.strategies.graph.chain.records import (
    indices_at,
    node_of,
    position_in,
    template_of,
    value_of,
    variant_of,
)
from stoke.search.strategies.graph.chain.registers import (
    emit,
    emit_fused,
    emit_move,
    fetch,
    occupy,
    release,
    spare_registers,
    take_register,
    vacate,
)
from stoke.search.strategies.graph.layout import (
    AS_IMMEDIATE,
    AT_SOURCE,
    COPIES_FIRST,
    IN_MEMORY,
    IN_REGISTER,
    KEEPS,
    LOADS_EARLY,
    MOST_FLAG_VALUES,
    MOST_INPUTS,
    NEVER,
    NONE,
    NOWHERE,
    ON_STACK,
    PROLOGUE,
    REGISTER_COUNT,
    SLOT_BYTES,
    STACK_POINTER,
    SWAPS,
    GraphChain,
    NodeRecord,
    TemplateRecord,
    ValueRecord,
)

_FIRST_PUSH = place_of(STACK_POINTER, -8)


@compiled
def _note_use(c: GraphChain, value: ValueRecord, position: int) -> None:
    value.next_use, value.last_use = position, max(value.last_use, position)
    if value.base != NONE:
        base = value_of(c, value.base)
        base.last_use = max(base.last_use, position)


@compiled
def _find_uses(c: GraphChain) -> None:
    for index in range(c.value_count):
        value = value_of(c, index)
        value.register, value.hint, value.next_use, value.last_use = NONE, NONE, NEVER, NONE
        value.home = AT_SOURCE if value.is_constant else NOWHERE
    for register in range(REGISTER_COUNT):
        if c.results[register] != NONE:
            _note_use(c, value_of(c, c.results[register]), c.trial_length)
            value_of(c, c.results[register]).hint = register
        if c.entry[register] != NONE and not c.usable >> register & 1:  # it has to stay there
            _note_use(c, value_of(c, c.entry[register]), c.trial_length)
    for k in range(MOST_FLAG_VALUES):
        if c.result_flags[k] != NONE:
            _note_use(c, value_of(c, c.result_flags[k]), c.trial_length)
    for at in range(c.trial_length - 1, -1, -1):
        position = position_in(c.trial, at)
        node = node_of(c, position.node)
        variant = variant_of(c, node)
        template = template_of(c, variant.template)
        for k in range(template.input_count):
            position.next_uses[k] = value_of(c, variant.inputs[k]).next_use
        for k in range(template.input_count):
            value = value_of(c, variant.inputs[k])
            if count_bits(template.allowed[k]) == 1:
                value.hint = lowest_bit(template.allowed[k])
            elif template.tied[0] == k and value.last_use == NONE:
                value.hint = value_of(c, node.outputs[0]).hint
            _note_use(c, value, at)
        for k in range(MOST_FLAG_VALUES):
            if variant.flags[k] != NONE:
                _note_use(c, value_of(c, variant.flags[k]), at)


@compiled
def _enter(c: GraphChain) -> None:
    c.free, c.locked, c.saved, c.live_flags = (1 << REGISTER_COUNT) - 1, 0, 0, 0
    c.start, c.end, c.has_failed, c.just_loaded = PROLOGUE, PROLOGUE, 0, NONE
    for slot in range(c.slot_count):
        c.slot_is_taken[slot] = 0
    c.slot_count = 0
    for register in range(REGISTER_COUNT):
        c.holder[register], index = NONE, c.entry[register]
        if index != NONE and value_of(c, index).last_use != NONE:
            occupy(c, register, index)


@compiled
def _mode(c: GraphChain, template: TemplateRecord, index: int) -> int:
    """Where the template would best find this value, as the input that it may fold."""
    value = value_of(c, index)
    if 0 < template.immediate_width <= value.immediate_width:
        return AS_IMMEDIATE
    if value.register != NONE or (value.choices & KEEPS and value.last_use > c.position):
        return IN_REGISTER
    size = value.slot_size if value.home == ON_STACK else value.size * (value.home == AT_SOURCE)
    return IN_MEMORY if 0 < template.fold_size <= size else IN_REGISTER


@compiled
def _can_fuse(c: GraphChain, template: TemplateRecord, index: int) -> bool:
    """Whether the load before it can become its memory operand. One that is lazy needs no help."""
    if index != c.just_loaded or template.fold_size != value_of(c, index).size:
        return False
    uses = 0
    for k in range(template.input_count):
        uses += c.operands[k] == index
    return uses == 1 and value_of(c, index).last_use == c.position


@compiled
def _moves_needed(c: GraphChain, template: TemplateRecord, first: int, second: int) -> int:
    value = value_of(c, first)
    moves = int(value.register == NONE or not template.allowed[0] >> value.register & 1)
    if template.tied[0] == 0 and value.last_use > c.position:
        moves += value.home == NOWHERE or value.choices & KEEPS != 0
    moves -= template.folds == 1 and _can_fuse(c, template, second)
    is_folded = template.folds == 1 and _mode(c, template, second) != IN_REGISTER
    return moves + (value_of(c, second).register == NONE and not is_folded)


@compiled
def _sets_live_flags(c: GraphChain, node: NodeRecord) -> int:
    flags = 0
    for k in range(MOST_FLAG_VALUES):
        if node.flags[k] != NONE and value_of(c, node.flags[k]).last_use != NONE:
            flags |= value_of(c, node.flags[k]).flags
    return flags


@compiled
def _choose_template(c: GraphChain, node: NodeRecord, index: int, kept_flags: int) -> int:
    """Also orders `c.operands`."""
    if template_of(c, index).clobbers & kept_flags:
        index = template_of(c, index).quiet
        if index == NONE or template_of(c, index).clobbers & kept_flags:
            return NONE
    template = template_of(c, index)
    if template.commutes:
        a, b = c.operands[0], c.operands[1]
        saving = _moves_needed(c, template, a, b) - _moves_needed(c, template, b, a)
        if saving + (node.choices & SWAPS) > 0:
            c.operands[0], c.operands[1] = b, a
    if template.untied != NONE and not (node.choices & COPIES_FIRST or _sets_live_flags(c, node)):
        first = value_of(c, c.operands[0])
        is_kept = first.home == NOWHERE or (first.register != NONE and first.choices & KEEPS)
        is_folded = _mode(c, template, c.operands[1]) == IN_MEMORY
        if is_kept and first.last_use > c.position and not is_folded:
            return template.untied
    return index


@compiled
def _fetch_inputs(c: GraphChain, template: TemplateRecord) -> int:
    """Those that need one particular register go first. Returns the mode."""
    for k in range(template.input_count):
        if count_bits(template.allowed[k]) == 1:
            c.chosen[k] = fetch(c, c.operands[k], template.allowed[k])
    for k in range(template.input_count):
        register = value_of(c, c.operands[k]).register
        c.locked |= 1 << register if register != NONE else 0
    mode = IN_REGISTER
    for k in range(template.input_count):
        if k == template.folds:
            mode = _mode(c, template, c.operands[k])
        if count_bits(template.allowed[k]) > 1 and (k != template.folds or mode == IN_REGISTER):
            c.chosen[k] = fetch(c, c.operands[k], template.allowed[k])
    return mode


@compiled
def _copy_tied_input(c: GraphChain, node: NodeRecord, template: TemplateRecord) -> None:
    """To work on the copy, if the input lives on and is where it is wanted. Else it moves aside."""
    tied, hint = template.tied[0], value_of(c, node.outputs[0]).hint
    index, allowed = c.operands[tied], template.allowed[tied]
    value = value_of(c, index)
    is_kept = value.last_use > c.position and (value.home == NOWHERE or value.choices & KEEPS)
    if is_kept and count_bits(allowed) > 1 and value.register == c.chosen[tied]:
        is_free = hint != NONE and spare_registers(c, allowed) >> hint & 1
        if value.register == value.hint or is_free or not c.usable >> value.register & 1:
            register = take_register(c, allowed, hint)
            emit_move(c, value.copy, register, value.register, IN_REGISTER, index)
            c.chosen[tied] = register


@compiled
def _choose_outputs(c: GraphChain, node: NodeRecord, template: TemplateRecord) -> None:
    """An instruction reads before it writes, so an output may take a dying input's register."""
    if template.output_count and template.tied[0] != NONE:
        _copy_tied_input(c, node, template)
    taken = 0
    for k in range(template.output_count):
        allowed, tied = template.allowed[MOST_INPUTS + k], template.tied[k]
        register = c.chosen[tied] if tied != NONE else lowest_bit(allowed)
        c.chosen[MOST_INPUTS + k] = register if tied != NONE or count_bits(allowed) == 1 else NONE
        if c.chosen[MOST_INPUTS + k] != NONE:
            c.has_failed |= taken >> register & 1
            taken |= 1 << register
    c.locked |= taken
    for k in range(template.output_count):
        if c.chosen[MOST_INPUTS + k] != NONE:
            vacate(c, c.chosen[MOST_INPUTS + k], True)
    for k in range(template.output_count):
        if c.chosen[MOST_INPUTS + k] == NONE:
            allowed, dying = template.allowed[MOST_INPUTS + k] & ~taken, 0
            for each in range(template.input_count):
                value = value_of(c, c.operands[each])
                if value.register != NONE and value.last_use <= c.position:
                    dying |= 1 << value.register
            hint = value_of(c, node.outputs[k]).hint
            dying &= allowed & c.usable & (c.saved | ~c.callee_saved)
            if hint != NONE and dying >> hint & 1:
                register = hint
            elif dying & ~c.contested and (hint == NONE or not c.free >> hint & 1):
                register = lowest_bit(dying & ~c.contested)
            elif dying and not spare_registers(c, allowed):
                register = lowest_bit(dying)
            else:
                register = take_register(c, allowed, hint)
            c.chosen[MOST_INPUTS + k] = register
            taken |= 1 << register


@compiled
def _release_if_dead(c: GraphChain, index: int) -> None:
    value = value_of(c, index)
    if value.last_use <= c.position:
        release(c, value)
        if value.base != NONE and value_of(c, value.base).last_use <= c.position:
            release(c, value_of(c, value.base))


@compiled
def _rescue_loads(c: GraphChain, store: NodeRecord) -> None:
    """A value that the store may overwrite at its source has to be in a register by now."""
    for k in range(store.first_edge, store.first_edge + store.edge_count):
        load = node_of(c, indices_at(c.edges).at[k])
        if load.is_lazy_load and value_of(c, load.outputs[0]).home == AT_SOURCE:
            value = value_of(c, load.outputs[0])
            fetch(c, load.outputs[0], value.file)
            value.home, c.locked = NOWHERE, 0


@compiled
def _allocate_node(c: GraphChain, node: NodeRecord) -> None:
    variant, kept_flags = variant_of(c, node), c.live_flags
    for k in range(MOST_FLAG_VALUES):
        if variant.flags[k] != NONE and value_of(c, variant.flags[k]).last_use == c.position:
            kept_flags &= ~value_of(c, variant.flags[k]).flags
    for k in range(MOST_INPUTS):
        c.operands[k] = variant.inputs[k]
    index = _choose_template(c, node, variant.template, kept_flags)
    if index == NONE:
        c.has_failed = 1
        return
    template = template_of(c, index)
    mode = _fetch_inputs(c, template)
    _choose_outputs(c, node, template)
    folded = c.operands[template.folds] if template.folds != NONE else NONE
    if mode == IN_REGISTER and folded != NONE and _can_fuse(c, template, folded):
        emit_fused(c, index, folded)
    else:
        emit(c, index, mode, folded)
    c.just_loaded = node.outputs[0] if node.is_load else NONE
    c.live_flags = kept_flags | _sets_live_flags(c, node)
    for k in range(template.input_count):
        value_of(c, variant.inputs[k]).next_use = position_in(c.trial, c.position).next_uses[k]
        _release_if_dead(c, variant.inputs[k])
    for k in range(template.output_count):
        if value_of(c, node.outputs[k]).last_use != NONE:
            occupy(c, c.chosen[MOST_INPUTS + k], node.outputs[k])


@compiled
def _leave(c: GraphChain) -> None:
    """Puts the results in place, and wraps the code in its pushes and pops."""
    c.position, c.locked = c.trial_length, 0
    for register in range(REGISTER_COUNT):
        if c.results[register] != NONE:
            fetch(c, c.results[register], 1 << register)
    pushes, has_frame = count_bits(c.saved), SLOT_BYTES * c.slot_count > c.red_zone
    if has_frame:
        emit(c, c.move_rsp, IN_REGISTER, NONE)
    end, c.start = c.end, PROLOGUE - pushes - has_frame
    if end + pushes > c.capacity:
        c.has_failed = 1
        return
    registers = c.saved
    for k in range(pushes):
        register, pop = lowest_bit(registers), end + pushes - 1 - k
        registers &= registers - 1
        for template, at in ((c.push, c.start + k), (c.pop, pop)):
            c.end = at
            emit_move(c, template, register, register, IN_REGISTER, NONE)
            operation = operation_at(c.operations, at)
            operation.loaded = operation.stored = _FIRST_PUSH - 8 * k
    if has_frame:
        c.end = PROLOGUE - 1
        emit(c, c.move_rsp, IN_REGISTER, NONE)
    c.end = end + pushes


@compiled
def allocate(c: GraphChain) -> bool:
    """Fills `c.code` from `c.start` to `c.end`. It fails if a flag would be overwritten."""
    _find_uses(c)
    _enter(c)
    for at in range(c.trial_length):
        c.position, position = at, position_in(c.trial, at)
        node = node_of(c, position.node)
        position.live_flags, c.locked = c.live_flags, 0
        if node.is_lazy_load:
            value = value_of(c, node.outputs[0])
            if value.last_use != NONE:
                value.home = AT_SOURCE
                if value.choices & LOADS_EARLY:
                    fetch(c, node.outputs[0], value.file)
        else:
            if node.is_store:
                _rescue_loads(c, node)
            _allocate_node(c, node)
        if c.has_failed:
            return False
    _leave(c)
    return not c.has_failed
