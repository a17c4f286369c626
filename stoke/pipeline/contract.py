"""A function's contract, from the evidence in its input and from the user's options."""

from collections.abc import Iterator
from dataclasses import replace

from stoke.cfg.clobbers import left_alone
from stoke.isa.code.abi import ABIS, WIN64
from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import (
    Contract,
    MemoryModel,
    contract_for,
    parse_live_out,
    sets_frame_pointer,
)
from stoke.isa.code.signature import Signature
from stoke.isa.forms.registers import (
    ALL_REGISTERS,
    FLAGS,
    MASKS,
    REGISTERS,
    VECTOR,
    Register,
)
from stoke.options import Options
from stoke.read.evidence.findings import Finding, Reliance
from stoke.read.source import Target
from stoke.result import Caution, Terms

_EVERY_REGISTER = tuple(REGISTERS[name] for name in ALL_REGISTERS if name != "rsp")
_RELAXED_BY_LIVE_OUT = (Reliance.OWN_CONVENTION, Reliance.FLAG_RESULT, Reliance.WIPED_REGISTERS)


def contract_of(target: Target, options: Options) -> Contract:
    evidence, program = target.evidence, target.program
    reliances = {each.reliance for each in _findings(target, options)}
    abi = evidence.abi or ABIS[options.abi]
    live_out = None if options.live_out is None else parse_live_out(options.live_out)
    if Reliance.OWN_CONVENTION in reliances and program.is_function:
        live_out = _EVERY_REGISTER
    signature = Signature.parse(options.sig) if options.sig else target.signature
    is_as_declared = signature == evidence.signature and (signature or options.live_out is None)
    assumed = evidence.assumptions if target.signature else ()
    contract = contract_for(
        program,
        signature=signature,
        live_out=live_out,
        memory=MemoryModel(options.memory or target.memory),
        abi=abi,
        assumptions=parse_assumptions([*assumed, *options.assume]),
    )
    contract = replace(
        contract,
        reserved=_reserved(target, reliances, options),
        has_default_floats=reliances.isdisjoint((Reliance.FLOAT_ENVIRONMENT, Reliance.FAULTS)),
        prototype=evidence.prototype if is_as_declared else None,
    )
    if not contract.is_function:  # the code around a snippet may keep values in the red zone
        return contract
    flags = [REGISTERS[name] for name in FLAGS] if Reliance.FLAG_RESULT in reliances else []
    live = contract.live_out
    kept = (each for each in _kept(target, reliances) if each.mask & ~live.get(each.location, 0))
    return replace(
        contract,
        results=(*contract.results, *flags),
        preserved=(*contract.preserved, *dict.fromkeys(kept)),
        abi=abi if evidence.has_red_zone else replace(abi, red_zone=0),
    )


def terms_of(target: Target, contract: Contract, options: Options) -> Terms:
    """The contract as it is reported. The plan adds the extensions that a rewrite may use."""
    is_stack_free = contract.is_function or not contract.abi.red_zone
    return Terms(
        signature=str(contract.signature) if contract.signature else None,
        live_out=tuple(each.name for each in contract.results),
        preserved=tuple(each.name for each in contract.preserved),
        memory=contract.memory.value,
        dead_stack="below the entry rsp" if is_stack_free else "below the red zone",
        abi=contract.abi.name,
        assumptions=tuple(each.text for each in contract.assumptions),
        cautions=tuple(_cautions(target, contract, options)),
        evidence=tuple(map(str, _findings(target, options))),
    )


def _findings(target: Target, options: Options) -> list[Finding]:
    overruled = () if options.live_out is None else _RELAXED_BY_LIVE_OUT
    return [each for each in target.evidence.findings if each.reliance not in overruled]


def _kept(target: Target, reliances: set[Reliance]) -> Iterator[Register]:
    """What the callers may count on, beyond the calling convention."""
    if Reliance.WIPED_REGISTERS in reliances:
        yield from _EVERY_REGISTER
    yield from (REGISTERS[name] for name in sorted(target.evidence.fixed_registers))
    if target.has_known_callers or reliances & {Reliance.SPARED_REGISTERS, Reliance.NO_VECTORS}:
        yield from left_alone(target.program)
    elif Reliance.WINDOWS_CALLERS in reliances:
        alone = {each.location for each in left_alone(target.program)}
        yield from (each for each in WIN64.callee_saved if each.location in alone)


def _reserved(target: Target, reliances: set[Reliance], options: Options) -> frozenset[str]:
    """Less those that the target uses all the same."""
    reserved = set(target.evidence.fixed_registers)
    is_asked_for = options.march or options.start or options.memory == "ordinary"
    is_invited = target.evidence.has_vectors or is_asked_for
    if Reliance.NO_VECTORS in reliances or not is_invited:
        reserved.update(VECTOR, MASKS)
    reserved.update(["rbp"] if Reliance.FRAME_POINTER in reliances else ())
    others = (each for each in target.program if reserved and not sets_frame_pointer(each))
    return frozenset(reserved.difference(*(each.writes for each in others)))


def _cautions(target: Target, contract: Contract, options: Options) -> list[Caution]:
    cautions = []
    if options.live_out is None and target.evidence.finding(Reliance.OWN_CONVENTION):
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
    return cautions
