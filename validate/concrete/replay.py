"""From the solver's values to a machine state, and a broken rule seen on the interpreter."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress
from operator import and_

from stoke.isa.bitvector.expr import Expr, const, substitution, variables
from stoke.isa.bitvector.operators import mask
from stoke.isa.code.syntax import SIZE_NAMES
from stoke.isa.forms.registers import REGISTERS, VECTOR, WIDTHS
from stoke.isa.ir.liveness import used_widths
from stoke.isa.machine.cases import complete
from stoke.isa.machine.drafts import place_symbols
from stoke.isa.machine.expectation import CHOOSERS, Rule, find_violation
from stoke.isa.machine.layout import can_hold_data
from stoke.isa.machine.state import State
from stoke.isa.machine.trace import possible_bases
from stoke.validate.concrete.states import realistic, replayable, state_of, values_of
from stoke.validate.smt.backend import Satisfiability
from stoke.validate.smt.solver import Solver
from stoke.validate.symbolic.execution import (
    INTERFERENCE_PREFIX,
    Execution,
    interference_name,
    undefined_name,
)
from stoke.validate.symbolic.obligation import Obligation, evaluate
from stoke.validate.symbolic.rules import Claim
from stoke.validate.verdict import Refuted

_EFFORT = 5_000_000
_EXAMPLES_TRIED = 2
_VECTOR_SIZE = 16


def replay(
    claim: Claim,
    obligation: Obligation,
    values: Mapping[str, int],
    examples: Sequence[Mapping[str, int]],
    solver: Solver,
    seed: int,
) -> Refuted | None:
    """Builds a whole state around values that break the obligation, if one shows it.

    `examples` are valid inputs.
    """
    specification = claim.specification
    for given in _completions(claim, obligation, values, examples, solver):
        state = state_of(given, claim.memory)
        state = complete(state, specification.target, specification.contract, seed)
        if refuted := refutation(claim, state, given):
            return refuted
    return None


def refutation(claim: Claim, state: State, given: Mapping[str, int]) -> Refuted | None:
    """The rule that the interpreter sees broken.

    `given` has what no state holds: undefined values, and changes of memory between accesses.
    """
    choosers = (*CHOOSERS, lambda index, name: given.get(undefined_name(index, name), 0))
    target, contract = claim.specification.target, claim.specification.contract
    values = {**values_of(state, claim.memory), **given}
    flips, changes = dict[tuple[int, int], int](), dict[str, int]()
    violation = find_violation(target, claim.rewrite, contract, state, choosers)
    if violation is None:
        flips, changes = _interference(claim, values)
        disturbed = replace(state, interference=flips)
        violation = find_violation(target, claim.rewrite, contract, disturbed, choosers)
        if violation is None:
            return None
        violation = replace(violation, rule=Rule.ORDER)
    are_broken = evaluate((reduce(and_, each.negation) for each in claim.obligations), values)
    broken = list(compress(claim.obligations, are_broken))
    terms = [term for each in broken[:1] or claim.obligations for term in each.terms]
    if violation.rule is Rule.FAULT:  # show all of a misaligned pointer, not just its low bits
        terms += [each.address.base for each in claim.run.accesses if each.size >= _VECTOR_SIZE]
    elif violation.place not in REGISTERS:
        terms += [each.address.base for each in claim.specification.accesses + claim.run.accesses]
    return Refuted(state, violation, _inputs(claim, terms, values) | changes, flips)


def _interference(
    claim: Claim, values: Mapping[str, int]
) -> tuple[dict[tuple[int, int], int], dict[str, int]]:
    """As a `State` has it, and as the user reads it."""
    flips, described, loads = {}, {}, Counter[int]()
    accesses = claim.specification.runs[0].accesses
    ordered = [(x, x.turn) for x in accesses if x.turn is not None and x.stored is None]
    terms = (term for each, turn in ordered for term in (each.guard, each.address.term, turn))
    numbers = iter(evaluate(terms, values))
    for (access, _), is_made, address, turn in zip(ordered, numbers, numbers, numbers, strict=True):
        if is_made and (bits := values.get(interference_name(turn, 8 * access.size), 0)):
            flips[address, loads[address]] = bits
            place = memory_name(address, 8 * access.size)
            described[f"bits of {place} flipped at access {turn + 1}"] = bits
        loads[address] += is_made
    return flips, described


def _completions(
    claim: Claim,
    obligation: Obligation,
    values: Mapping[str, int],
    examples: Sequence[Mapping[str, int]],
    solver: Solver,
) -> Iterator[dict[str, int]]:
    """Keeping the values spares the solver the hard part; only the addresses are best moved."""
    runs = [*claim.specification.runs, claim.run]
    touches_memory = any(not each.address.is_slot for run in runs for each in run.accesses)
    if not touches_memory and values.keys() <= WIDTHS.keys() - {"rsp"}:
        yield dict(values)
    symbols = dict.fromkeys(symbol for run in runs for symbol in run.symbols.values())
    needed = [*obligation.negation, *claim.premises, *replayable(runs, claim.memory)]
    moved = (
        each
        for each in _with_pointers_of(examples, claim, values)
        if all(evaluate(needed, each)) and _is_realistic(runs[0], each)
    )
    # Memory that changes between accesses is the last explanation to offer.
    if not any(value for name, value in values.items() if name.startswith(INTERFERENCE_PREFIX)):
        yield from moved
    laid_out = [*needed, *claim.layout]
    wished = realistic(runs[0], symbols)
    known = [each for each in variables(obligation.terms) if each.name in values]
    addresses = set(variables(wished))
    data = [each for each in known if each not in addresses]
    quiet = {each: 0 for each in variables(laid_out) if each.name.startswith(INTERFERENCE_PREFIX)}
    compromises: list[tuple[list[Expr], list[Expr]]]
    compromises = [(data, wished), ([], wished), (known, []), ([], [])]

    def solved(fixed: dict[Expr, int]) -> Iterator[dict[str, int]]:
        for kept, wishes in compromises:
            pinned = {each: values[each.name] for each in kept} | fixed
            pin = substitution({each: const(value, each.width) for each, value in pinned.items()})
            answer = solver.satisfy(map(pin, laid_out + wishes), _EFFORT, "counterexample")
            if answer.status is Satisfiability.SAT:
                yield answer.model | {each.name: value for each, value in pinned.items()}

    if quiet:
        yield from solved(quiet)
    yield from moved
    yield from solved({})


def _with_pointers_of(
    examples: Sequence[Mapping[str, int]], claim: Claim, values: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """Most differences do not depend on where the data lie, and so need no solver."""
    bases = [each.address.base for each in claim.specification.accesses]
    pointers = {"rsp", *claim.run.symbols, *(x for names in possible_bases(bases) for x in names)}
    data = {name: value for name, value in values.items() if name not in pointers}
    symbols = place_symbols(claim.rewrite, random.Random(0))
    for example in examples[:_EXAMPLES_TRIED]:
        yield {**symbols, **{name: x for name, x in example.items() if x}, **data}


def _is_realistic(run: Execution, values: Mapping[str, int]) -> bool:
    places = evaluate((x for each in run.accesses for x in (each.guard, each.address.term)), values)
    return all(
        can_hold_data(at) for is_made, at in zip(places[::2], places[1::2], strict=True) if is_made
    )


def _inputs(claim: Claim, terms: list[Expr], values: Mapping[str, int]) -> dict[str, int]:
    """The registers, at the width that is used, and the memory on which `terms` depend."""
    cells = [each for each in variables(terms) if each in claim.memory.cells]
    places = [claim.memory.cells[cell].term for cell in cells]
    widths = used_widths(terms + places)
    inputs = {}
    for location in WIDTHS:
        if location in widths:
            parts = (each for each in REGISTERS.values() if each.location == location)
            enough = (each for each in parts if not each.offset and each.width >= widths[location])
            register = min(enough, key=lambda each: each.width)
            is_one_float = location in VECTOR and widths[location] <= 64
            shown = mask(32 if widths[location] <= 32 else 64) if is_one_float else register.mask
            inputs[register.name] = values.get(location, 0) & shown
    inputs |= {name: values.get(name, 0) for name in widths if name.startswith("&")}
    for cell, start in zip(cells, evaluate(places, values), strict=True):
        inputs[memory_name(start, cell.width)] = values[cell.name]
    return inputs


def memory_name(address: int, width: int) -> str:
    return f"{SIZE_NAMES.get(width, f'{width // 8} bytes')} [{address:#x}]"
