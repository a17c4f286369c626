"""A target under the user's options: its contract, and how programs for it are described."""

from dataclasses import dataclass, replace

from stoke.cfg.clobbers import left_alone
from stoke.cfg.cutting import Region
from stoke.isa.code.abi import ABIS
from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import Contract, MemoryModel, contract_for, parse_live_out
from stoke.isa.code.goal import Costs, Goal
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.code.signature import Signature
from stoke.isa.code.syntax import listing
from stoke.isa.cost import model
from stoke.isa.cost.cpu import load_cpu
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import Feature
from stoke.isa.forms.registers import GENERAL, REGISTERS, VECTOR
from stoke.isa.measure.measurement import Figure, Measurement
from stoke.options import Options
from stoke.read.source import Target
from stoke.result import Caution, Listing, Terms
from stoke.write.patch import Slot

_DIGITS = 3


@dataclass(frozen=True)
class Problem:
    target: Target
    contract: Contract
    options: Options
    start: Program | None = None  # the user's own attempt
    looping: Program | None = None  # what the target was unrolled from
    region: Region | None = None
    slot: Slot | None = None  # where a patch puts the rewrite

    @staticmethod
    def of(target: Target, options: Options) -> "Problem":
        return Problem(target, _contract(target, options), options)

    @property
    def as_written(self) -> Program:
        return self.looping or self.target.program

    def costs(self, program: Program) -> Costs:
        """A loop has the size that it has, and takes as long as its unrolled form."""
        cpu, target = load_cpu(self.options.cpu), self.target.program
        costs = model.costs(program, self.contract, cpu, target)
        if self.looping and program is target:
            size = len(self.looping.code or b"")
            return replace(costs, instructions=self.looping.instruction_count, bytes=size)
        return costs

    def listing(self, program: Program, measured: Measurement | None = None) -> Listing:
        costs = self.costs(program)
        shown = self.as_written if program is self.target.program else program
        return Listing(
            "".join(f"{line}\n" for line in listing(shown, self.target.syntax)),
            costs.instructions,
            costs.bytes,
            round(costs.latency, _DIGITS),
            round(costs.throughput, _DIGITS),
            measured and Measurement(_rounded(measured.latency), _rounded(measured.throughput)),
        )

    def is_gain(self, after: Costs, before: Costs) -> bool:
        """A region must gain more than a few bytes, unless they are the goal."""
        goal, figures = Goal(self.options.goal), 2 if self.region else None
        return goal.rank(after)[:figures] < goal.rank(before)[:figures]

    def obstacle(self, rewrite: Program) -> str | None:
        """Why a rewrite that is proved still cannot take the target's place."""
        if self.region and (cause := self.region.obstacle(rewrite)):
            return cause
        if self.slot is None:
            return None
        try:
            self.slot.edits(rewrite)
        except UnsupportedError as error:
            return str(error)
        goal, nops = Goal(self.options.goal), [build("nop") for _ in self.slot.nops(rewrite)]
        if nops and goal is not Goal.BYTES:
            padded, before = Program((*rewrite, *nops)), self.costs(self.target.program)
            if not self.is_gain(self.costs(padded), before):
                return "the nops that would fill its place cancel its gain"
        return None

    def terms(self, *, is_search: bool = True) -> Terms:
        """Outside a search, only `--march` limits the instructions."""
        contract, is_limited = self.contract, is_search or self.options.march
        features = [each for each in Feature if each in self.target.features and is_limited]
        return Terms(
            signature=str(contract.signature) if contract.signature else None,
            live_out=tuple(each.name for each in contract.results),
            preserved=tuple(each.name for each in contract.preserved),
            memory=contract.memory.value,
            dead_stack=_dead_stack(contract),
            abi=contract.abi.name,
            assumptions=tuple(each.text for each in contract.assumptions),
            features=tuple(each.value for each in features),
            cautions=tuple(self._cautions(is_search)),
        )

    def _cautions(self, is_search: bool) -> list[Caution]:
        options, contract = self.options, self.contract
        cautions = []
        if options.live_out is None and self.target.keeps_all_registers:
            default = "its callers may rely on any register, so all are live"
            cautions.append(Caution(default, "--live-out eax"))
        elif options.live_out is None and not contract.signature:
            cautions.append(
                Caution("every register that could hold a result is live", "--sig 'u32(u32)'")
                if contract.is_function
                else Caution("every register and flag of a snippet is live", "--live-out eax")
            )
        if options.memory is None and contract.memory is MemoryModel.ORDERED:
            default = "any memory access may be atomic or volatile"
            cautions.append(Caution(default, "--memory ordinary"))
        if not (options.march or self.target.march) and is_search:
            default = "only the extensions that the target uses are allowed"
            cautions.append(Caution(default, "--march x86-64-v3"))
        return cautions


def _contract(target: Target, options: Options) -> Contract:
    live_out = None if options.live_out is None else parse_live_out(options.live_out)
    if live_out is None and target.keeps_all_registers:
        live_out = tuple(REGISTERS[name] for name in (*GENERAL, *VECTOR) if name != "rsp")
    abi = ABIS[options.abi]
    contract = contract_for(
        target.program,
        signature=Signature.parse(options.sig) if options.sig else target.signature,
        live_out=live_out,
        memory=MemoryModel(options.memory or target.memory),
        abi=abi if target.has_red_zone else replace(abi, red_zone=0),
        assumptions=parse_assumptions(options.assume),
    )
    if not (target.has_known_callers and contract.is_function):
        return contract
    live = contract.live_out
    kept = (each for each in left_alone(target.program) if live.get(each.location) != each.mask)
    return replace(contract, preserved=(*contract.preserved, *kept))


def _dead_stack(contract: Contract) -> str:
    is_free = contract.is_function or not contract.abi.red_zone
    return "below the entry rsp" if is_free else "below the red zone"


def _rounded(figure: Figure) -> Figure:
    return Figure(round(figure.cycles, _DIGITS), round(figure.spread, _DIGITS))
