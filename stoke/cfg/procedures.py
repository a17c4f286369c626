"""A function, with or without rewrites in it, as the prover of whole functions takes it."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from capstone import x86

from stoke.cfg.conventions import Callees, is_through_pointer
from stoke.cfg.graph import Cfg, Jump, Rewrites
from stoke.cfg.indirect import highest_index, operands_of
from stoke.cfg.liveness import live_before_step, read_on_return
from stoke.cfg.naming import identity_of, name_at
from stoke.cfg.steps import Flow, Step
from stoke.cfg.tables import OFFSET_SIZE, Dispatch, Table
from stoke.isa.code.decode import translate
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Label, Symbol
from stoke.isa.forms.registers import FLAGS
from stoke.isa.ir.liveness import EVERYTHING
from stoke.read.elf.frames import frames_of
from stoke.read.elf.place import Place
from stoke.read.elf.references import with_memory
from stoke.validate.induction.procedure import Node, Opaque, Procedure, StackUse

_MOVES_RSP = re.compile(
    r"(push|pop|enter|leave)(f[dq]?)?\b|\S+ [re]?spl?\b|(xchg|xadd).*, [re]?spl?$"
)
_NAMES_RSP = re.compile(r"\b[re]?spl?\b")

_Name = Hashable  # of a place in the procedure: a step's index, `_END`, or a node that is added
_END = "end"


def procedure_of(cfg: Cfg, callees: Callees, rewrites: Rewrites | None = None) -> Procedure:
    return _Builder(cfg, callees).procedure(rewrites or {})


class _Builder:
    def __init__(self, cfg: Cfg, callees: Callees) -> None:
        self._cfg, self._callees = cfg, callees
        self._code: list[tuple[Node, list[_Name], int]] = []  # with where it leads, and its offset
        self._places: dict[_Name, int] = {}
        self._added: dict[_Name, tuple[Opaque, list[_Name], int]] = {}
        dispatch = Dispatch(cfg.steps, cfg.flow.predecessors, cfg.tables)
        jumps = (at for at, step in enumerate(cfg.steps) if step.flow is Flow.INDIRECT)
        self._dispatches = {at: dispatch.uses(at) for at in jumps if dispatch.is_through_table(at)}
        self._tables = {table: self._cases(table, at) for table, at in self._followed_tables()}
        self._symbols = {x: Symbol(f"jump table {number}") for number, x in enumerate(self._tables)}

    def procedure(self, rewrites: Rewrites) -> Procedure:
        cfg, last = self._cfg, len(self._cfg.steps)
        for index, item in cfg.rewritten(rewrites):
            self._places.setdefault(index, len(self._code))
            if isinstance(item, Program):
                self._add_program(index, item)
            elif isinstance(item, Jump):
                self._add(index, build(item.mnemonic, Label(0)), [item.step])
            else:
                self._add(index, *self._node(index, item))
        self._places[last] = len(self._code)
        overrun = Opaque("overrun", "the end of its code", reads=EVERYTHING, stack=StackUse.ANY)
        flows = [step.flow for step in cfg.steps if not step.is_padding]
        ends_in_call = flows[-1:] == [Flow.CALL]  # which does not return, but may throw
        overrun = replace(overrun, reads=self._callees.saved) if ends_in_call else overrun
        self._add(last - 1, build("ret") if cfg.is_snippet else overrun, [])
        for name, added in self._added.items():
            self._places[name] = len(self._code)
            self._code.append(added)
        self._places[_END] = len(self._code)

        nodes = tuple(self._linked(node, names) for node, names, _ in self._code)
        procedure = Procedure(nodes, tuple(offset for *_, offset in self._code))
        pads = {cfg.index_at.get(pad) for _, pad, _ in self._sites() if pad}
        entries = [self._places[at] for at in sorted(cfg.entries_from_outside - pads)]
        procedure = replace(procedure, entries=tuple(entries))
        unknown = (
            at
            for step, table in cfg.tables.items()
            if table not in self._tables
            for at in cfg.cases(step)
        )
        stray = [
            self._places[at]
            for at in unknown
            if procedure.past_idle(self._places[at]) not in procedure.rank
        ]
        return replace(procedure, entries=(*entries, *stray)) if stray else procedure

    def _linked(self, node: Node, names: list[_Name]) -> Node:
        if missing := [each for each in names if each not in self._places]:
            raise UnsupportedError(
                f"a jump leads to step {missing[0]}, which a rewrite has replaced"
            )
        places = tuple(self._places[each] for each in names)
        if isinstance(node, Opaque):
            return replace(node, successors=places)
        return replace(node, operands=(Label(places[0]),)) if places else node

    def _offset(self, index: int) -> int:
        return self._cfg.steps[index].address - self._cfg.function.address

    def _add(self, index: int, node: Node, names: list[_Name]) -> None:
        self._code.append((node, names, self._offset(index)))

    def _add_program(self, index: int, program: Program) -> None:
        first = len(self._code)
        self._places |= {(index, at): first + at for at in range(len(program.instructions) + 1)}
        leas = (
            x for x in self._cfg.tables if x.instruction and self._cfg.tables[x] in self._symbols
        )
        tables = {x.instruction.memory: self._cfg.tables[x] for x in leas if x.instruction}
        for each in program:
            named = self._naming(each, tables[each.memory]) if each.memory in tables else each
            self._add(index, named, [(index, each.label.index)] if each.label else [])

    def _naming(self, instruction: Instruction, table: Table) -> Instruction:
        """A table is known by its number. Its entries are compared as the edges of its jump."""
        assert instruction.memory
        memory = replace(instruction.memory, symbol=self._symbols[table], displacement=0)
        return with_memory(instruction, memory)

    def _node(self, index: int, step: Step) -> tuple[Node, list[_Name]]:
        table = self._cfg.tables.get(step)
        if any(self._cfg.tables[x] in self._tables for x in self._dispatches.get(index, ())):
            return self._dispatch(step)
        if table in self._symbols and step.mnemonic == "lea":
            return self._naming(step.instruction or translate(step.raw), table), []
        if table in self._symbols:  # it loads a pointer from there
            name = step.raw.reg_name(step.raw.operands[0].reg)
            key = self._symbols[table], name
            load = Opaque(key, step.text, operands=operands_of(step), overwrites=frozenset({name}))
            return load, [index + 1]
        if step.flow in (Flow.CALL, Flow.INDIRECT):
            return self._transfer(index, step)
        if step.flow in (Flow.JUMP, Flow.BRANCH):
            return self._jump(index, step)
        if step.flow is Flow.RETURN and read_on_return(self._cfg.steps, index, {}):
            return self._unmodelled(step, [])
        if step.instruction or (step.text == "ret" and not step.is_pinned):
            return step.instruction or build("ret"), []
        return self._unmodelled(step, [index + 1] if step.flow is Flow.ON else [])

    def _jump(self, index: int, step: Step) -> tuple[Node, list[_Name]]:
        cfg = self._cfg
        goal: _Name = cfg.destination(step)
        if cfg.is_snippet and step.reached == Place(cfg.function.section, cfg.function.end):
            goal = len(cfg.steps)
        elif goal is None:
            self._added[goal := ("out", index)] = *self._transfer(index, step), self._offset(index)
        if step.mnemonic.startswith("j") and not (step.is_pinned or "cxz" in step.mnemonic):
            return translate(step.raw), [goal]
        return self._unmodelled(step, [index + 1, goal])

    def _transfer(self, index: int, step: Step) -> tuple[Opaque, list[_Name]]:
        callee, returns = self._callees.transfer(self._cfg, step)
        if is_through_pointer(self._cfg, step):
            operand = step.raw.operands[0]
            is_named = operand.type == x86.X86_OP_MEM and (
                step.uses_rip or step.relocations or operand.mem.segment or not operand.mem.base
            )
            way = identity_of(self._cfg.function, step) if is_named else operand.type
            callee = replace(callee, key=(callee.key, way), operands=operands_of(step))
        onward: list[_Name] = [index + 1 if step.flow is Flow.CALL else _END] if returns else []
        return self._handled(step, callee, onward)

    def _unmodelled(self, step: Step, onward: list[_Name]) -> tuple[Opaque, list[_Name]]:
        if step.mnemonic == "ud2" and not step.is_pinned:
            return self._handled(step, Opaque(step.text, step.text), [])
        reads = dict(live_before_step(step, {}) if step.flow is Flow.ON else EVERYTHING)
        passed = live_before_step(step, dict.fromkeys(FLAGS, 1))
        sets_flags = step.is_plain and passed.keys().isdisjoint(FLAGS)
        written = {*reads, *FLAGS} - {"rsp"} | ({"rsp"} if _MOVES_RSP.match(step.text) else set())
        is_harmless = step.is_plain and not _NAMES_RSP.search(step.text)
        opaque = Opaque(
            identity_of(self._cfg.function, step),
            step.text,
            reads=reads,
            overwrites=frozenset(FLAGS if sets_flags else ()),
            may_write=frozenset(written),
            stack=StackUse.NONE if is_harmless else StackUse.ANY,
        )
        return self._handled(step, opaque, onward)

    def _sites(self) -> Iterator[tuple[range, int | None, int]]:
        elf = self._cfg.function.elf
        for frame in self._cfg.frames:
            yield from frames_of(elf).handler_table(frame).sites if elf and frame.table else ()

    def _handled(
        self, step: Step, opaque: Opaque, onward: list[_Name]
    ) -> tuple[Opaque, list[_Name]]:
        """An exception leads to a landing pad or passes. Outside the table it is fatal."""
        sites = list(self._sites())
        found = next(((pad, action) for code, pad, action in sites if step.address in code), None)
        if found is None:
            is_fatal = any(each.table for each in self._cfg.frames) and not opaque.is_tail_call
            return replace(opaque, key=(opaque.key, "fatal")) if is_fatal else opaque, onward
        if not found[0]:
            return opaque, onward
        pad = self._at(Place(self._cfg.function.section, found[0]), step)
        # The unwinder passes the exception in rax and rdx, and finds the frame by rsp.
        caught = replace(opaque, key=(opaque.key, found[1]), stack=StackUse.ANY)
        return caught, [*onward, pad]

    def _dispatch(self, step: Step) -> tuple[Opaque, list[_Name]]:
        own = self._cfg.tables.get(step)
        tables = {own: self._tables[own]} if own in self._tables else self._tables
        cases, spans = list[_Name](), {}
        for table, entries in tables.items():
            spans[self._symbols[table].variable] = range(len(cases), len(cases) + len(entries))
            cases += entries
        key = "dispatch", step.raw.operands[0].type
        return Opaque(key, step.text, operands=operands_of(step), tables=spans), cases

    def _followed_tables(self) -> Iterator[tuple[Table, list[int]]]:
        """With their jumps. One through pointers to other code alone is a tail call instead."""
        cfg, jumps = self._cfg, defaultdict[Table, list[int]](list)
        for at, uses in self._dispatches.items():
            tables = [cfg.tables[each] for each in uses]
            if any(x.entry_size == OFFSET_SIZE or self._own_entries(x) for x in tables):
                for table in tables:
                    jumps[table].append(at)
        yield from jumps.items()

    def _own_entries(self, table: Table) -> list[int]:
        cfg, targets = self._cfg, enumerate(table.targets)
        return [at for at, each in targets if cfg.holds(each) and each.address in cfg.index_at]

    def _cases(self, table: Table, jumps: list[int]) -> list[_Name]:
        """What seems to be its end may be another's table: a bound on the index leaves that out."""
        steps = self._cfg.steps
        bounds = (highest_index(self._cfg, at) for at in jumps)
        last = max([*self._own_entries(table), *bounds])
        return [self._at(x, steps[jumps[0]]) for at, x in enumerate(table.targets) if at <= last]

    def _at(self, place: Place, origin: Step) -> _Name:
        """A step, or else a way out to that place."""
        cfg, function = self._cfg, self._cfg.function
        if cfg.holds(place) and place.address in cfg.index_at:
            return cfg.index_at[place.address]
        if place == Place(function.section, function.end):  # a case that cannot happen
            out = Opaque("unreachable", "the end of its code")
        else:
            assert function.elf
            name = name_at(function.elf, place.section, place.address)
            key = name, place.address * (name[0].name == "unnamed")
            out = Opaque(key, f"jmp {name[0].name}", reads=EVERYTHING, stack=StackUse.ANY)
        self._added[place] = out, [], origin.address - function.address
        return place
