"""The Metropolis walk.

The walk stays at one slot, the focus, for several proposals. The state before that slot is kept,
so a proposal runs only from there on. The acceptance threshold is drawn first, and evaluation
stops as soon as the cost is past it. Only a few blocks of test cases count towards the cost; when
a program passes them and fails on another, that case takes a place among them.
"""

import math

from stoke.isa.compiled.jit import compiled, rarely_run
from stoke.search.engine.chain.chance import below, exponential, percent
from stoke.search.engine.chain.edits import copy_code
from stoke.search.engine.chain.error import block_error, first_failure
from stoke.search.engine.chain.execute import copy_rows, mark_needed_flags, run_slots
from stoke.search.engine.chain.lanes import lane_of, load
from stoke.search.engine.chain.locations import first_in, only
from stoke.search.engine.chain.moves import make_move
from stoke.search.engine.chain.performance import mark_live, performance
from stoke.search.engine.chain.pointers import (
    CARE,
    CHECKPOINT,
    EXPECTED,
    WORK,
    block_address,
    block_at,
    form_at,
)
from stoke.search.engine.chain.promotion import exchange_cases
from stoke.search.engine.layout import (
    ALL_FILES,
    FLAG_ROWS,
    LANES,
    MASK_ROWS,
    MEMORY,
    REGISTER_ROWS,
    VECTORS,
    Chain,
    Locations,
)

_MOST_UNUSABLE_MOVES = 256  # in a row: a task may leave nothing to write, as a lone nop does
_PROPOSALS_PER_FOCUS = 32
_MOST_PROPOSALS_A_STEP = 4  # on average; where little may be written, few moves are usable
_MISPLACED_COST = 1.1  # a little more than the copy that mends it
_GAIN_FOR_ERROR = 1.5
_EPSILON = 1e-9


@compiled
def _focus_on(chain: Chain, focus: int) -> None:
    current, tests = chain.current, chain.tests
    defined, written, used = tests.inputs | MEMORY, 0, tests.inputs | tests.live
    chain.latest = first_in(defined & ALL_FILES) if defined & ALL_FILES else 0
    for position in range(current.length):
        slot = current.slots[position]
        used |= slot.reads | slot.writes
        if position < focus:
            written |= slot.writes
            defined = (defined | slot.writes) & ~form_at(chain, slot.form).garbled
            if slot.writes & ALL_FILES:
                chain.latest = first_in(slot.writes & ALL_FILES)
    unused = tests.writable & ~used
    general, masks, vectors = unused & REGISTER_ROWS, unused & MASK_ROWS, unused & VECTORS
    chain.focus, chain.defined, chain.written_before = focus, defined, written
    chain.spare = general & -general | masks & -masks | vectors & -vectors
    chain.version += 1
    copy_code(current, chain.trial, 0)


@rarely_run
@compiled
def _make_checkpoint(chain: Chain, address: int) -> None:
    block, tests = block_at(address), chain.tests
    copy_rows(tests, address, address + CHECKPOINT, block.moved)
    mark_needed_flags(chain.current, 0, chain.focus, FLAG_ROWS)
    moved = run_slots(chain, chain.current, 0, chain.focus, address, address + CHECKPOINT)
    block.stale |= block.moved | moved
    block.checkpoint_version, block.moved = chain.version, moved


@compiled
def _run_trial(chain: Chain, address: int, needed_flags: Locations) -> Locations:
    block, tests = block_at(address), chain.tests
    if block.checkpoint_version != chain.version:
        _make_checkpoint(chain, address)
    restored = block.stale & (needed_flags | ~FLAG_ROWS)
    copy_rows(tests, address + CHECKPOINT, address + WORK, restored)
    written = run_slots(
        chain, chain.trial, chain.focus, chain.trial.length, address, address + WORK
    )
    block.stale = block.stale & ~restored | written
    return written | chain.written_before


@compiled
def _add_performance(chain: Chain, error: int, limit: float) -> float:
    tests = chain.tests
    cost, held = chain.error_weight * error, tests.live & MEMORY
    chain.trial_wrong_bits, chain.trial_is_right = error, error == 0
    for output in range(tests.output_count):
        held |= only(chain.holders[output])
        if chain.holders[output] != tests.outputs[output]:
            cost += _MISPLACED_COST
            chain.trial_is_right = False
    return cost + performance(chain, chain.trial, chain.trial.length, held, limit - cost)


@compiled
def _bearable_error(chain: Chain, limit: float) -> int:
    """Speed may pay for only so much error: dropping all the code is no progress."""
    cheapest = max(0.0, chain.cost - chain.error_weight * chain.wrong_bits - _GAIN_FOR_ERROR)
    return int(min((limit - cheapest) * chain.bits_per_cost, 1e9))


@compiled
def _trial_cost(chain: Chain, limit: float) -> float:
    """The cost, or anything above `limit` as soon as it is known to be there."""
    needed_flags = mark_needed_flags(chain.trial, chain.focus, chain.trial.length, chain.tests.live)
    error, bearable = 0, _bearable_error(chain, limit)
    for number in range(chain.active_blocks):
        block = block_address(chain.tests, number)
        written = _run_trial(chain, block, needed_flags)
        error += block_error(chain, block, written, number == 0, bearable - error)
        if error > bearable:
            return math.inf
    return _add_performance(chain, error, limit)


@rarely_run
@compiled
def _rescore(chain: Chain) -> None:
    """Evaluates the current program from its first slot."""
    _focus_on(chain, 0)
    chain.cost = 0.0
    chain.cost = _trial_cost(chain, math.inf)
    chain.wrong_bits = chain.trial_wrong_bits


@compiled
def restart(chain: Chain) -> None:
    copy_code(chain.start, chain.current, 0)
    _rescore(chain)
    chain.lowest_cost, chain.lowest_at = chain.cost, chain.proposals


@rarely_run
@compiled
def _review(chain: Chain) -> None:
    """Tries a program that passes the active blocks on all the others."""
    current, best = chain.current, chain.best
    failure = first_failure(chain, current, current.length)
    if failure >= 0:
        exchange_cases(chain.tests, failure, below(chain, chain.active_blocks * LANES))
        _rescore(chain)
    elif chain.cost < chain.best_cost + _EPSILON:
        mark_live(current, current.length, chain.tests.live)
        chain.best_cost, best.length = chain.cost, 0
        for position in range(current.length):
            if current.slots[position].is_live:
                best.slots[best.length] = current.slots[position]
                best.length += 1
        if chain.start.length:
            copy_code(best, chain.start, 0)


@compiled
def _accept(chain: Chain, cost: float) -> None:
    copy_code(chain.trial, chain.current, chain.focus)
    chain.accepted[chain.move] += 1
    chain.cost, chain.wrong_bits = cost, chain.trial_wrong_bits
    if cost < chain.lowest_cost - _EPSILON:
        chain.lowest_cost, chain.lowest_at = cost, chain.proposals
    if chain.trial_is_right:
        if cost < chain.best_cost - _EPSILON or percent(chain, 4):
            _review(chain)
    elif chain.tests.scalar_count:
        block = chain.tests.blocks
        shortfall = load(block + EXPECTED, 0) - load(block + WORK, chain.holders[0])
        chain.residual = lane_of(shortfall & load(block + CARE, 0), below(chain, LANES))


@compiled
def propose(chain: Chain) -> None:
    """Leaves a usable change of the current program in `trial`, if there is any to be had."""
    for _ in range(_MOST_UNUSABLE_MOVES):
        if chain.proposals % _PROPOSALS_PER_FOCUS == 0:
            if chain.proposals - chain.lowest_at > chain.patience:
                restart(chain)
            has_room = chain.current.length < chain.capacity
            _focus_on(chain, below(chain, chain.current.length + has_room))
        chain.proposals += 1
        copy_code(chain.current, chain.trial, chain.focus)
        is_usable = make_move(chain)
        chain.proposed[chain.move] += 1
        if is_usable:
            chain.evaluated += 1
            return
    copy_code(chain.current, chain.trial, chain.focus)


@compiled
def _draw_limit(chain: Chain) -> float:
    return chain.cost + chain.temperature * exponential(chain)


@compiled
def judge(chain: Chain) -> None:
    """Accepts or rejects a trial that something else has run into the first block's work rows."""
    limit, written = _draw_limit(chain), 0
    for position in range(chain.trial.length):
        written |= chain.trial.slots[position].writes
    block_at(chain.tests.blocks).stale = chain.tests.writable
    bearable = _bearable_error(chain, limit)
    error = block_error(chain, chain.tests.blocks, written, True, bearable)
    cost = _add_performance(chain, error, limit) if error <= bearable else math.inf
    if cost <= limit:
        _accept(chain, cost)


@compiled
def walk(chain: Chain, steps: int) -> None:
    last_proposal = chain.proposals + _MOST_PROPOSALS_A_STEP * steps
    for _ in range(steps):
        if chain.proposals > last_proposal:
            return
        propose(chain)
        limit = _draw_limit(chain)
        cost = _trial_cost(chain, limit)
        if cost <= limit:
            _accept(chain, cost)
