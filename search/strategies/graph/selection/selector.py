"""Gives every term its nodes, in an order in which they can run."""

from collections import Counter, defaultdict
from functools import lru_cache

from stoke.isa.bitvector.operators import mask
from stoke.isa.code.instruction import build
from stoke.isa.code.job import Job
from stoke.isa.cost.layout import TICKS
from stoke.isa.cost.operations import REGISTER_NUMBERS, operations_of
from stoke.isa.cost.simulator import Simulator
from stoke.isa.forms.features import Feature
from stoke.isa.forms.registers import FLAGS, VECTOR
from stoke.isa.forms.roles import Port, is_register, roles_of
from stoke.isa.ir.graph import BASE, INDEX, NoDataflow
from stoke.isa.measure.usage import path_shares
from stoke.isa.semantics.conditions import opposite
from stoke.search.strategies.graph.nodes import (
    SchedulingGraph,
    SchedulingNode,
    Variant,
    VirtualRegister,
)
from stoke.search.strategies.graph.selection.carries import CARRY, CarrySelector
from stoke.search.strategies.graph.selection.logic import LogicSelector
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.strategies.graph.selection.sums import SumSelector, width_of
from stoke.search.strategies.graph.templates import (
    FOR_ALL_VECTORS,
    Template,
    flag_mask,
    on_itself,
    scalar,
    template_for,
)
from stoke.search.terms.logic import BITWISE
from stoke.search.terms.sums import has_few_values
from stoke.search.terms.term import WORD, Operator, Term, TermGraph

_ALL_FLAGS = flag_mask(FLAGS)
_CODES = {Operator.EQUAL: "e", Operator.LESS: "l", Operator.BELOW: "b"}
_SHIFTS = {Operator.SHR: "shr", Operator.SAR: "sar", Operator.ROR: "ror"}


def select(terms: TermGraph, job: Job, policy: Policy) -> SchedulingGraph:
    """Raises `NoDataflow` if it cannot."""
    return _Selector(terms, job, policy).run()


@lru_cache(maxsize=4)
def arrivals(job: Job) -> dict[str, float]:
    """When each register is ready in a loop's round. One on a long carried chain comes late."""
    assert job.loop
    path = max((shares := path_shares(job.target, job.contract)), key=shares.__getitem__)
    code = [*(job.target.instructions[index] for index in path), *job.loop.rest]
    simulator = Simulator(job.cpu, job.target, job.contract, job.loop)
    simulator.carried_chain(operations_of([each for each in code if each.mnemonic != "ret"]))
    ready = simulator.state.ready.clip(min=0) / TICKS
    return {name: float(ready[number]) for name, number in REGISTER_NUMBERS.items()}


class _Selector:
    def __init__(self, terms: TermGraph, job: Job, policy: Policy) -> None:
        self._roots, self._terms = terms, terms.terms
        self._policy, self._features, self._effects = policy, job.features, set(terms.effects)
        self._graph = graph = SchedulingGraph(job.cpu)
        self._words: dict[Term, VirtualRegister] = {}
        self._nodes: dict[Term, SchedulingNode] = {}
        self._users: dict[Term, list[Term]] = defaultdict(list)
        for term in self._terms:
            for each in term.args:
                self._users[each].append(term)
        uses = Counter({term: len(users) for term, users in self._users.items()})
        uses.update(terms.results.values())
        self._arrivals = arrivals(job) if job.loop and policy.pick("carried last", 1, 0) else {}
        self._sums = SumSelector(graph, policy, is_loop=bool(job.loop))
        has_andn = Feature.BMI1 in job.features
        self._logic = LogicSelector(graph, policy, self._word, uses, has_andn=has_andn)
        self._carries = CarrySelector(
            graph, policy, job.features, self._terms, self._low_word, self._arrivals
        )

    def run(self) -> SchedulingGraph:
        graph = self._graph
        for term in self._terms:
            if term in self._effects:
                graph.effects.append(self._instruction(term))
            elif self._is_selected_in_turn(term):
                self._word(term)
        results = self._roots.results
        graph.results = {at: self._word(term) for at, term in results.items() if at not in FLAGS}
        for producer in filter(None, (each.producer for each in graph.results.values())):
            graph.place(producer)  # a load that nothing else uses
        graph.results |= {at: self._flag(term) for at, term in results.items() if at in FLAGS}
        return graph

    def _is_selected_in_turn(self, term: Term) -> bool:
        """Others wait for their users, which may take them in, or need them just before."""
        if term.operator is Operator.OUTPUT:
            return is_register(term.ports[0])
        if term.operator in BITWISE:
            return len(self._users[term]) > 2
        return term.width > 0 and term.operator is not Operator.LOAD and not has_few_values(term)

    def _word(self, term: Term) -> VirtualRegister:
        if term not in self._words:
            self._words[term] = self._selected(term)
        return self._words[term]

    def _selected(self, term: Term) -> VirtualRegister:
        graph, operator = self._graph, term.operator
        if term.is_constant:
            return graph.constant(term.value)
        if operator is Operator.ENTRY:
            location = str(term.ports[0])
            size, ready = 32 if location in VECTOR else 8, self._arrivals.get(location, 0.0)
            return VirtualRegister(size=size, ready=ready, location=location)
        if operator is Operator.LOAD:
            return self._instruction(term).outputs[0]
        if operator is Operator.OUTPUT:
            node = self._instruction(term.args[0])
            return node.outputs[node.variants[0].template.outputs.index(term.ports[0])]
        if operator is Operator.LOW:
            return self._sum(term)
        if operator in BITWISE:
            return self._logic.select(term)
        if operator is Operator.SELECT:
            self._select_all(term)
            return self._words[term]
        if operator in _CODES:
            code, flags = self._condition(term)
            return graph.emit(Variant(scalar(f"set{code}", 8, 1), (graph.constant(0),), (flags,)))
        if operator is Operator.PRODUCT:
            return graph.emit(Variant(scalar("imul", 64, 2), self._operands(term.args, 64)))
        if operator is Operator.QUOTIENT:
            column = self._carries.finished(term)
            return self._sums.sum([(1, self._carries.total(column))], column.constant, 64)
        return self._shift(term)

    def _operands(self, terms: tuple[Term, ...], width: int) -> tuple[VirtualRegister, ...]:
        return tuple(
            self._graph.constant(each.value & mask(width)) if each.is_constant else self._word(each)
            for each in terms
        )

    def _low_word(self, term: Term, factor: int, offset: int) -> VirtualRegister:
        return self._sums.sum([(factor, self._word(term))], -factor * offset, 64)

    def _sum(self, term: Term) -> VirtualRegister:
        (column,), width = term.args, width_of(term)
        if column in self._carries.columns:
            lone = total = self._carries.total(self._carries.finished(column))
        else:
            addends = [
                (factor, word)
                for factor, each in column.entries
                for word in self._addends(each, width, is_plain=abs(factor) == 1)
            ]
            total, lone = self._sums.sum(addends, column.value, width), addends[0][1]
        if total is lone and term.width == 32:
            return self._graph.emit(Variant(scalar("mov", 32, 2), (total,)))
        return total

    def _addends(self, term: Term, width: int, *, is_plain: bool) -> list[VirtualRegister]:
        if term.operator is Operator.PRODUCT and width == 32:
            return [self._graph.emit(Variant(scalar("imul", 32, 2), self._operands(term.args, 32)))]
        is_open = is_plain and term not in self._words
        return (is_open and self._logic.disjoint_parts(term)) or [self._word(term)]

    def _shift(self, term: Term) -> VirtualRegister:
        graph, width, count = self._graph, term.width, term.value
        words = self._operands(term.args, width)
        if term.operator is Operator.FUNNEL:
            high, low = words
            shifted = (
                graph.shared(scalar("shl", width, 1, width - count), high),
                graph.shared(scalar("shr", width, 1, count), low),
            )
            variants = [
                Variant(scalar("shrd", width, 2, count), (low, high)),
                Variant(scalar("shld", width, 2, width - count), words),
                Variant(scalar("or", width, 2), shifted),
            ]
            return graph.emit(*self._policy.pick("funnel", variants, variants[::-1]))
        variants = [Variant(scalar(_SHIFTS[term.operator], width, 1, count), words)]
        if term.operator is Operator.ROR and Feature.BMI2 in self._features:
            variants.insert(0, Variant(scalar("rorx", width, 2, count), words))
        return graph.emit(*variants)

    def _select_all(self, first: Term) -> None:
        """With those on the same condition whose operands can be had before it is tested."""
        graph, bit = self._graph, first.args[0]
        peers = [
            each
            for each in self._users[bit]
            if each.operator is Operator.SELECT and each.args[0] is bit and each not in self._words
            if each is first or not self._waits_for(each.args[1:], first)
        ]
        arms = {each: self._operands(each.args[1:], each.width) for each in peers}
        arms = {each: words for each, words in arms.items() if each not in self._words}
        code, flags = self._condition(bit)
        masked = [t for t, words in arms.items() if words[code == "b"].constant == 0]
        if not (masked and code in ("b", "ae") and self._policy.pick("masks", True, False)):
            masked = []
        for term, (then, otherwise) in arms.items():
            if term not in masked:
                self._words[term] = graph.emit(
                    Variant(scalar(f"cmov{code}", term.width, 2), (otherwise, then), (flags,)),
                    Variant(
                        scalar(f"cmov{opposite(code)}", term.width, 2), (then, otherwise), (flags,)
                    ),
                )
        if masked:
            ones = graph.emit(Variant(on_itself("sbb", 64), (), (flags,)))
            for term in masked:
                operands = arms[term][code != "b"], ones
                self._words[term] = graph.emit(Variant(scalar("and", term.width, 2), operands))

    def _waits_for(self, terms: tuple[Term, ...], first: Term) -> bool:
        """Whether they need a choice that is not made yet."""
        pending, seen = list(terms), set[Term]()
        while pending:
            if (term := pending.pop()) not in seen and term not in self._words:
                if term.operator is Operator.SELECT or (term.after and term.number > first.number):
                    return True
                seen.add(term)
                pending += term.args
        return False

    def _condition(self, bit: Term) -> tuple[str, VirtualRegister]:
        """A condition code that holds if the bit is 1, and the flags to test."""
        if bit.operator in _CODES:
            variant = Variant(scalar("cmp", bit.width, 2), self._operands(bit.args, bit.width))
            return _CODES[bit.operator], self._flags_of(variant)
        entries = bit.args[0].entries if bit.operator is Operator.LOW else []
        if len(entries) == 1 and entries[0][1] in self._carries.columns:
            ((factor, quotient),) = entries
            column = self._carries.finished(quotient)
            if column.carry and self._graph.is_intact(flag := column.carry[1]):
                code = "b" if flag.flags == CARRY else "o"
                when_clear = (factor * column.constant + bit.args[0].value) % WORD
                return opposite(code) if when_clear else code, flag
        word = self._word(bit)
        return "ne", self._flags_of(Variant(scalar("test", 32, 2), (word, word)))

    def _flags_of(self, variant: Variant) -> VirtualRegister:
        return self._graph.place(self._graph.node(variant, flags=[_ALL_FLAGS])).flags[0]

    def _flag(self, term: Term) -> VirtualRegister:
        """Of an instruction that is left as it is. It runs again if the flag is gone."""
        if term.operator is not Operator.OUTPUT:
            raise NoDataflow("it passes on a flag from before it")
        (source,), wanted = term.args, flag_mask(term.ports)
        for node in (self._instruction(source), None):
            if node is None and source.instruction and not source.instruction.memory:
                node = self._nodes[source] = self._emit(source)
            for each in node.flags if node else ():
                if each.flags & wanted and self._graph.is_intact(each):
                    return each
        raise NoDataflow("a flag is overwritten before it is read")

    def _instruction(self, term: Term) -> SchedulingNode:
        if term not in self._nodes:
            self._nodes[term] = self._emit(term)
        return self._nodes[term]

    def _emit(self, term: Term) -> SchedulingNode:
        graph, pattern = self._graph, term.instruction
        assert pattern
        if pattern.mnemonic in ("vmovdqu", "vmovdqa") and self._features >= FOR_ALL_VECTORS:
            pattern = build("vmovups", *pattern.operands)  # which reaches all the registers
        after = [self._instruction(each) for each in term.after]
        inputs: dict[Port, Term] = dict(zip(term.ports, term.args, strict=True))
        ports = sorted(inputs.keys() - FLAGS, key=str)
        words = {port: self._word(inputs[port]) for port in ports}
        flags = dict.fromkeys(self._flag(inputs[flag]) for flag in FLAGS if flag in inputs)
        base = words.get(BASE)
        is_at_hand = INDEX not in words and (base is None or base.location is not None)
        if term.operator is Operator.LOAD and is_at_hand and term not in self._effects:
            node = graph.node(Variant(Template(pattern, (), (0,))))
            node.is_lazy_load, node.outputs[0].base, node.outputs[0].ready = True, base, 0.0
        else:
            commutes = roles_of(pattern.form).commutes and ports[:2] == [0, 1]
            template = template_for(pattern, tuple(ports), commutes)
            read = flag_mask([port for user in self._users[term] for port in user.ports])
            masks = [each for each in (read & CARRY, read & ~CARRY) if each]
            is_machine = term.operator is Operator.MACHINE
            variant = Variant(template, tuple(words.values()), tuple(flags))
            node = graph.node(variant, flags=masks * is_machine)
        node.after = after
        if term.operator is not Operator.LOAD:
            return graph.place(node)
        node.outputs[0].load = pattern
        return graph.place(node) if term in self._effects else node  # else just before its use
