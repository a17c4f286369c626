"""The convention and the signature of a function with debug information.

Declared types are believed only as far as the code bears them out. gcc records no trace of
`ms_abi`, and clang changes how a static function is called without renaming it.
"""

from dataclasses import dataclass

from elftools.dwarf.constants import DW_CC

from stoke.isa.code.abi import SYSV, WIN64, Abi
from stoke.isa.code.classification import Passing
from stoke.isa.code.contract import POSSIBLE_RESULTS
from stoke.isa.code.signature import TYPE_WIDTHS, Signature, size_in_memory
from stoke.read.dwarf.subprogram import Subprogram
from stoke.read.evidence.signs import Signs

# clang's values of DW_AT_calling_convention.
_ABIS = {0xC1: WIN64, 0xC2: SYSV}
_OTHERS = {0xC0: "vectorcall", 0xC8: "swiftcall", 0xC9: "preserve_most", 0xCA: "preserve_all"}
_OTHERS |= {0xCB: "regcall"}


@dataclass(frozen=True)
class Convention:
    abi: Abi
    is_certain: bool
    signature: Signature | None = None


def unusual_convention(subprogram: Subprogram) -> str | None:
    if subprogram.convention in (None, DW_CC.normal, DW_CC.nocall, DW_CC.program, *_ABIS):
        return None
    return f"the convention {_OTHERS.get(subprogram.convention or 0, subprogram.convention)}"


def convention_of(
    subprogram: Subprogram, signs: Signs, stated: Convention, *, is_clang: bool, is_static: bool
) -> Convention:
    """`stated` is what flags and attributes say."""
    if is_clang:
        stated = Convention(_ABIS.get(subprogram.convention or 0, stated.abi), is_certain=True)
        if subprogram.convention == DW_CC.nocall or (is_static and _lost_arguments(subprogram)):
            return stated
    abis = [stated.abi] if stated.is_certain else list(dict.fromkeys([stated.abi, SYSV, WIN64]))
    fitting = []
    for abi in abis:
        passing = Passing(abi, signs.vector_size, is_clang)
        signature = subprogram.signature(passing, has_x87=signs.has_x87)
        if signature and _fits(signature, abi, subprogram, signs):
            fitting.append(Convention(abi, True, signature))
    fitting = [each for each in fitting if _explains_reads(each, signs)] or fitting
    if len(fitting) < 2:
        return fitting[0] if fitting else stated
    results = {each.abi.results(each.signature) for each in fitting if each.signature}
    return Convention(stated.abi, False, fitting[0].signature if len(results) == 1 else None)


def _lost_arguments(subprogram: Subprogram) -> bool:
    """Optimized code has no place for one that its callers no longer pass."""
    return not all(each.location.is_described for each in subprogram.parameters)


def _fits(signature: Signature, abi: Abi, subprogram: Subprogram, signs: Signs) -> bool:
    pairs = zip(subprogram.parameters, abi.parameters(signature), strict=True)
    if not all(parameter.location.allows(pieces, abi) for parameter, pieces in pairs):
        return False
    if signature.result in ("void", *TYPE_WIDTHS) and signature.result != "v256":
        return True
    results = {each.location for each in abi.results(signature)}
    has_address = signs.may_set_rax or not size_in_memory(signature.result)
    return has_address and signs.unread.intersection(POSSIBLE_RESULTS) <= results


def _explains_reads(convention: Convention, signs: Signs) -> bool:
    assert convention.signature
    return signs.arguments <= {
        each.place for each in convention.abi.arguments(convention.signature)
    }
