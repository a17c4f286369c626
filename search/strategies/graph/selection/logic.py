"""Selection for bitwise logic: short formulas of up to three words, and trees of one operator."""

from collections import Counter
from collections.abc import Callable

from stoke.isa.bitvector.operators import mask
from stoke.isa.code.instruction import build
from stoke.isa.forms.registers import part_of
from stoke.search.strategies.graph.nodes import SchedulingGraph, Variant, VirtualRegister
from stoke.search.strategies.graph.selection.formulas import ALL_ONES, LEAVES, Formula, formulas
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.strategies.graph.selection.sums import associated, width_of
from stoke.search.strategies.graph.templates import scalar, template_for
from stoke.search.terms.logic import BITWISE
from stoke.search.terms.term import Operator, Term

_MOST_VARIANTS = 5
_OPERAND_COUNTS = {"not": 1, "andn": 3}


class LogicSelector:
    def __init__(
        self,
        graph: SchedulingGraph,
        policy: Policy,
        word: Callable[[Term], VirtualRegister],
        uses: Counter[Term],
        *,
        has_andn: bool,
    ) -> None:
        self._graph, self._policy, self._word, self._uses = graph, policy, word, uses
        self._has_andn = has_andn

    def select(self, term: Term) -> VirtualRegister:
        width, operands = width_of(term), self._operands(term, term)
        if (cone := self._cone(term)) and (known := self._formulas(cone[0])):
            table, words = cone
            is_tree = len(known[0].operands) == 2 and len(operands) == len(words) > 2
            if not (is_tree and all(each.operator not in BITWISE for each in operands)):
                return self._function(table, words, width)
        words = [self._operand(each, width) for each in operands]
        template = scalar(term.operator.name.lower(), width, 2)
        if len(words) > 2:
            return associated(self._graph, template, words)
        variants = [Variant(template, tuple(words))]
        if term.operator is Operator.AND and words[1].constant in (mask(8), mask(16)):
            low = part_of("rax", (words[1].constant or 0).bit_length())
            extension = template_for(build("movzx", part_of("rax", 32), low), (1,))
            variants.insert(0, Variant(extension, (words[0],)))
        return self._graph.emit(*variants)

    def disjoint_parts(self, term: Term) -> list[VirtualRegister] | None:
        """Two words that add up to it, of which the first does not wait for its latest operand."""
        if term.operator not in BITWISE or self._uses[term] > 1 or not (cone := self._cone(term)):
            return None
        table, words = cone
        always = (table & table >> 4 & 0xF) * 0x11
        parts = always, table & ~always
        is_monotone = always & 0xF in (table & 0xF, table >> 4)  # else proofs of the sum are hard
        if len(words) < len(LEAVES) or not is_monotone or not all(map(self._formulas, parts)):
            return None
        lengths = [
            self._formulas(each)[0].length for each in (*parts, table) if self._formulas(each)
        ]
        is_free = sum(lengths[:2]) < lengths[-1]
        if not self._policy.pick(("split", table), is_free, not is_free):
            return None
        return [self._function(each, words, term.width) for each in parts]

    def _formulas(self, table: int) -> list[Formula]:
        return formulas(has_andn=self._has_andn)[table]

    def _operand(self, term: Term, width: int) -> VirtualRegister:
        return (
            self._graph.constant(term.value & mask(width)) if term.is_constant else self._word(term)
        )

    def _operands(self, term: Term, root: Term) -> list[Term]:
        """Of the tree of the root's operator."""
        is_alike = (term.operator, term.width) == (root.operator, root.width)
        if term is root or (is_alike and self._uses[term] == 1 and not _is_inversion(term)):
            return [leaf for each in term.args for leaf in self._operands(each, root)]
        return [term]

    def _cone(self, root: Term) -> tuple[int, list[VirtualRegister]] | None:
        """The largest that has three leaves at most: its table, and its leaves, the latest last."""
        inner, leaves, best = {root}, set(_sources(root)), None
        most_uses = self._policy.pick("uses of a recomputed step", 1, 2)
        while len(leaves) <= 2 * len(LEAVES):
            if len(leaves) <= len(LEAVES):
                best = set(inner), set(leaves)
            open_leaves = [
                each
                for each in leaves
                if each.operator in BITWISE and each.width == root.width
                if self._uses[each] <= most_uses or _is_inversion(each)
            ]
            if not open_leaves:
                break
            inner.add(opened := max(open_leaves, key=lambda each: each.number))
            leaves = leaves - {opened} | set(_sources(opened))
        if best is None or (len(best[0]) == 1 and not _is_inversion(root)):
            return None
        width = width_of(root)
        words = {
            each: self._operand(each, width) for each in sorted(best[1], key=lambda t: t.number)
        }
        ordered = sorted(words, key=lambda each: words[each].ready)
        tables = dict(zip(ordered, LEAVES, strict=False))
        for term in sorted(best[0], key=lambda each: each.number):
            a, b = (tables.get(each, ALL_ONES) for each in term.args)
            tables[term] = BITWISE[term.operator](a, b)
        return tables[root], [words[each] for each in ordered]

    def _function(self, table: int, words: list[VirtualRegister], width: int) -> VirtualRegister:
        def ready(formula: Formula) -> float:
            return max(w.ready + depth for w, depth in zip(words, formula.depths, strict=False))

        usable = [
            each for each in self._formulas(table) if max(each.depths[len(words) :], default=-1) < 0
        ]
        by_speed = sorted(usable, key=lambda each: (ready(each) + each.length, each.length))
        first = self._policy.pick(("formula", table), *by_speed[:_MOST_VARIANTS])
        chosen = dict.fromkeys([first, *by_speed[:_MOST_VARIANTS]])
        variants = [self._variant(each, words, width) for each in chosen]
        if len(variants) == 1:
            shared = self._graph.shared(variants[0].template, *variants[0].inputs)
            assert shared.producer
            return self._graph.place(shared.producer).outputs[0]
        return self._graph.emit(*variants)

    def _variant(self, formula: Formula, words: list[VirtualRegister], width: int) -> Variant:
        def value(part: Formula) -> VirtualRegister:
            if not part.operands:
                return words[LEAVES.index(part.table)]
            step = self._variant(part, words, width)
            return self._graph.shared(step.template, *step.inputs)

        template = scalar(formula.mnemonic, width, _OPERAND_COUNTS.get(formula.mnemonic, 2))
        return Variant(template, tuple(map(value, formula.operands)))


def _is_inversion(term: Term) -> bool:
    last = term.args[-1]
    return term.operator is Operator.XOR and last.is_constant and last.value == mask(term.width)


def _sources(term: Term) -> tuple[Term, ...]:
    return term.args[:1] if _is_inversion(term) else term.args
