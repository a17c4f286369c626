"""A function's contract, from the evidence in its input and from the user's options."""

from dataclasses import replace

from stoke.cfg.clobbers import left_alone
from stoke.isa.code.abi import ABIS
from stoke.isa.code.assumptions import parse_assumptions
from stoke.isa.code.contract import Contract, MemoryModel, contract_for, parse_live_out
from stoke.isa.code.signature import Signature
from stoke.isa.forms.registers import GENERAL, REGISTERS, VECTOR
from stoke.options import Options
from stoke.read.source import Target
from stoke.result import Caution, Terms


def contract_of(target: Target, options: Options) -> Contract:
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
    )


def _cautions(target: Target, contract: Contract, options: Options) -> list[Caution]:
    cautions = []
    if options.live_out is None and target.keeps_all_registers:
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
