"""A scheduling graph and its contract, as the arrays that the compiled chain reads."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import build
from stoke.isa.code.job import Job
from stoke.isa.compiled.struct import address_of, allocate
from stoke.isa.cost.layout import CONSTANT_BASE, place_of
from stoke.isa.cost.operations import REGISTER_NUMBERS
from stoke.isa.forms.features import Feature
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import EVEX_VECTOR, FLAGS, GENERAL, REGISTERS, part_of
from stoke.isa.ir.graph import BASE, NoDataflow
from stoke.isa.ir.moves import vector_copy, vector_move, vector_register
from stoke.search.strategies.graph import layout
from stoke.search.strategies.graph.layout import (
    MOST_FLAG_VALUES,
    MOST_INPUTS,
    MOST_OUTPUTS,
    NONE,
    STACK_POINTER,
    GraphChain,
    NodeRecord,
    ValueRecord,
    VariantRecord,
)
from stoke.search.strategies.graph.nodes import SchedulingGraph, Variant, VirtualRegister
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.strategies.graph.templates import (
    FOR_ALL_VECTORS,
    LOCATIONS,
    Template,
    constant_load,
    scalar,
    transfer,
)

_RAX, _RSP = REGISTERS["rax"], REGISTERS["rsp"]
_PUSH, _POP = Template(build("push", _RAX), (0,), ()), Template(build("pop", _RAX), (), (0,))
_MOVE_RSP = Template(build("lea", _RAX, Memory(0, _RSP, displacement=8)), (), ())
_FRAME_POINTER = build("mov", REGISTERS["rbp"], _RSP)
_MOVE_FIELDS = ("copy", "spill", "reload", "park", "unpark")


class Tables:
    """Keeps the arrays alive, and fills in the chain's pointers to them."""

    def __init__(self, graph: SchedulingGraph, job: Job, policy: Policy, chain: GraphChain) -> None:
        self.node_numbers = {node: number for number, node in enumerate(graph.nodes)}
        self._value_numbers: dict[VirtualRegister, int] = {}
        self._template_numbers: dict[tuple[Template, int], int] = {}
        forms = [node.variants[0].template.pattern.form for node in graph.nodes]
        is_legacy = any(form.is_vector and not form.is_vex for form in forms)
        self._is_vex = Feature.AVX in job.features and not is_legacy
        self._is_wide = any(each.size == 32 for node in graph.nodes for each in node.outputs)
        may_hoist = job.loop and job.loop.hoists and policy.pick("hoisted constants", True, False)
        self._has_pool = job.most_bytes is None and not may_hoist
        has_frame = job.contract.is_function and _FRAME_POINTER in job.target.instructions
        self.keeps_frame_pointer = has_frame and "rbp" in job.contract.reserved
        self._add_nodes(graph)
        self._add_contract(graph, job, chain)
        self._add_values(graph, policy)
        self._add_templates()
        self._roots = np.array([self.node_numbers[each] for each in graph.roots], np.int32)
        chain.templates, chain.variants = address_of(self._records), address_of(self.variants)
        chain.nodes, chain.values = address_of(self.nodes), address_of(self.values)
        chain.edges, chain.roots = address_of(self._edges), address_of(self._roots)
        chain.value_count, chain.root_count = len(self.values), len(self._roots)
        allowed = self._records["allowed"].ravel().tolist()
        chain.contested = sum({each for each in allowed if each.bit_count() == 1})
        chain.most_saved = policy.pick("saved registers", 8, 2, 0)

    def _value(self, value: VirtualRegister) -> int:
        return self._value_numbers.setdefault(value, len(self._value_numbers))

    def _values(self, values: Sequence[VirtualRegister], count: int) -> list[int]:
        if len(values) > count:
            raise NoDataflow("an instruction reads the flags of too many others")
        return [*map(self._value, values), *[NONE] * (count - len(values))]

    def _template(self, template: Template | None, place: int = NONE) -> int:
        if template is None:
            return NONE
        return self._template_numbers.setdefault((template, place), len(self._template_numbers))

    def _variant(self, variant: Variant) -> tuple[int, list[int], list[int]]:
        template, place = variant.template, NONE
        if memory := template.pattern.memory:
            base = variant.inputs[template.inputs.index(BASE)] if BASE in template.inputs else None
            place = _place(memory, base)
        inputs = self._values(variant.inputs, MOST_INPUTS)
        return (
            self._template(template, place),
            inputs,
            self._values(variant.flags, MOST_FLAG_VALUES),
        )

    def _add_nodes(self, graph: SchedulingGraph) -> None:
        variants, edges, trees = list[object](), list[int](), dict[object, int]()
        self.nodes = nodes = allocate(NodeRecord, len(graph.nodes))
        rows = []
        for node in graph.nodes:
            is_store = bool(node.variants[0].template.pattern.form.effect.store)
            rows.append(
                {
                    "first_variant": len(variants),
                    "variant_count": len(node.variants),
                    "outputs": self._values(node.outputs, MOST_OUTPUTS),
                    "flags": self._values(node.flags, MOST_FLAG_VALUES),
                    "first_edge": len(edges),
                    "edge_count": len(node.after),
                    "tree": trees.setdefault(node.tree, len(trees)) if node.tree else NONE,
                    "is_store": is_store,
                    "is_load": any(each.load for each in node.outputs),
                    "is_lazy_load": node.is_lazy_load,
                }
            )
            variants += map(self._variant, node.variants)
            edges += (self.node_numbers[each] for each in node.after)
        _fill(nodes, rows)
        self.variants = allocate(VariantRecord, len(variants))
        self.variants[:], self._edges = variants, np.array(edges, np.int32)

    def _add_contract(self, graph: SchedulingGraph, job: Job, chain: GraphChain) -> None:
        """A register that has to come back unchanged is pushed when used, or left alone."""
        is_function = job.contract.is_function
        may_push = is_function and job.writable is None
        chain.entry[:] = chain.results[:] = NONE
        usable = {at for at in LOCATIONS if job.writable is None or at in job.writable}
        usable -= {"rsp", *job.contract.reserved}
        if self._is_vex and job.features >= FOR_ALL_VECTORS:
            usable -= {at for at in EVEX_VECTOR if at in job.contract.live_out} - {*graph.results}
        else:
            usable -= {*EVEX_VECTOR}
        pushed = set()
        for location, value in graph.results.items():
            if value.location == location and may_push and location in GENERAL:
                pushed.add(location)
            elif value.location == location:
                usable.discard(location)
            elif location not in FLAGS:
                chain.results[REGISTER_NUMBERS[location]] = self._value(value)
        flags = list(dict.fromkeys(each for each in graph.results.values() if each.flags))
        chain.result_flags[:] = self._values(flags, MOST_FLAG_VALUES)
        for node in graph.nodes:
            self._values([each.base for each in node.outputs if each.base], MOST_OUTPUTS)
        for value, number in self._value_numbers.items():
            if value.location:
                chain.entry[REGISTER_NUMBERS[value.location]] = number
        chain.usable = sum(1 << REGISTER_NUMBERS[each] for each in usable)
        chain.callee_saved = sum(1 << REGISTER_NUMBERS[each] for each in pushed)
        chain.most_slots = layout.MOST_SLOTS * is_function
        chain.red_zone = job.contract.abi.red_zone
        if is_function and not may_push:  # a region may not move rsp
            memories = (node.variants[0].template.pattern.memory for node in graph.nodes)
            lowest = min((m.displacement for m in memories if m and m.base == _RSP), default=0)
            room = chain.red_zone + min(lowest, 0)
            chain.most_slots = min(chain.most_slots, room // layout.SLOT_BYTES)
        chain.push, chain.pop, chain.move_rsp = map(self._template, (_PUSH, _POP, _MOVE_RSP))

    def _add_values(self, graph: SchedulingGraph, policy: Policy) -> None:
        self.virtual_registers = list(self._value_numbers)
        bases = {each.base for each in self.virtual_registers}
        uses = Counter(each for node in graph.order for each in node.variants[0].inputs)
        most_reads = policy.pick("reads of one source", 64, 1, 3)
        wide, rows = {*bases, *graph.results.values(), *_read_past_32_bits(graph)}, []
        for value in self.virtual_registers:
            size = 16 if value.size == 32 and not self._is_wide else value.size
            size = 4 if size == 8 and (value not in wide or _fits_32_bits(value)) else size
            row = {
                "producer": self.node_numbers[value.producer] if value.producer else NONE,
                "file": layout.GENERAL_FILE if size <= 8 else layout.VECTOR_FILE,
                "flags": value.flags,
                "slot_size": size,
                "is_base": value in bases,
                "base": self._value(value.base) if value.base else NONE,
                "choices": layout.KEEPS * (uses[value] > most_reads),
                **self._source(value),
            }
            moves = map(self._template, _moves(size, is_vex=self._is_vex))
            rows.append(row | dict(zip(_MOVE_FIELDS, moves, strict=True)))
        self.values = allocate(ValueRecord, len(rows))
        _fill(self.values, rows)

    def _source(self, value: VirtualRegister) -> dict[str, int]:
        size, width, place, load = 0, 0, place_of(CONSTANT_BASE, 0), None
        if (constant := value.constant) is not None:
            size, load = 8 * self._has_pool, constant_load(constant)
            width = 64 if signed(constant, 64) == signed(constant, 32) else 32
        elif value.load and (memory := value.load.memory):
            size, place = memory.width // 8, _place(memory, value.base)
            load = transfer(value.load)
        return {
            "size": size,
            "is_constant": constant is not None,
            "immediate_width": width,
            "place": place,
            "load": self._template(load),
        }

    def _add_templates(self) -> None:
        links: list[tuple[int, int]] = []
        while len(links) < len(self._template_numbers):
            for template, _ in list(self._template_numbers)[len(links) :]:
                links.append((self._template(template.untied), self._template(template.quiet)))
        self.templates = [template for template, _ in self._template_numbers]
        self._records = records = allocate(layout.TemplateRecord, len(links))
        records[:] = np.frombuffer(b"".join(each.record for each in self.templates), records.dtype)
        records["untied"], records["quiet"] = zip(*links, strict=True)
        places = np.array([place for _, place in self._template_numbers])
        records["place"] = np.where(places == NONE, records["place"], places)


def _read_past_32_bits(graph: SchedulingGraph) -> Iterator[VirtualRegister]:
    """A narrower operand counts too, since a write to it keeps the rest."""
    for variant in (each for node in graph.nodes for each in node.variants):
        pattern = variant.template.pattern
        for port, value in zip(variant.template.inputs, variant.inputs, strict=True):
            operand = 0 if pattern.mnemonic == "lea" else port
            if not isinstance(operand, int) or pattern.form.kinds[operand].width != 32:
                yield value


def _fits_32_bits(value: VirtualRegister) -> bool:
    """Whether each of its producer's variants writes it as a register of that width."""
    if not (node := value.producer) or value.flags:
        return False
    templates = (each.template for each in node.variants)
    ports = ((each.pattern, each.outputs[node.outputs.index(value)]) for each in templates)
    return all(isinstance(at, int) and each.form.kinds[at].width == 32 for each, at in ports)


def _fill(records: np.ndarray, rows: Sequence[Mapping[str, object]]) -> None:
    for name in rows[0] if rows else ():
        records[name] = [row[name] for row in rows]


def _place(memory: Memory, base: VirtualRegister | None) -> int:
    """The model follows only accesses at a fixed distance from an argument, or on the stack."""
    if memory.base == _RSP:
        return place_of(STACK_POINTER, memory.displacement)
    if base and base.location and not memory.index:
        return place_of(REGISTER_NUMBERS[base.location], memory.displacement)
    return place_of(CONSTANT_BASE, 0)


@cache
def _moves(size: int, *, is_vex: bool) -> tuple[Template | None, ...]:
    """In the order of `_MOVE_FIELDS`."""
    slot, vector = Memory(8 * size, _RSP), vector_register(8 * size)
    if size > 8:
        pairs = (slot, vector), (vector, slot)
        spill, reload = (transfer(vector_move(a, b, 8 * size, is_vex=is_vex)) for a, b in pairs)
        copy = Template(vector_copy(vector, vector, is_vex=is_vex), (1,), (0,))
        return copy, spill, reload, None, None
    park, unpark = (
        Template(vector_move(*each, 64, is_vex=is_vex), (1,), (0,))
        for each in ((vector, _RAX), (_RAX, vector))
    )
    general = part_of("rax", 8 * size)
    spill, reload = transfer(build("mov", slot, general)), transfer(build("mov", general, slot))
    return scalar("mov", 64, 2), spill, reload, park, unpark
