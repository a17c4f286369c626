"""The convention and the signature of a function with debug information.

Declared types are believed only as far as the code bears them out. gcc records no trace of
`ms_abi`, and clang changes how a static function is called without renaming it.
"""

import re
from dataclasses import dataclass, replace

from elftools.dwarf.constants import DW_CC

from stoke.isa.code.abi import SYSV, WIN64, Abi
from stoke.isa.code.classification import Passing
from stoke.isa.code.contract import POSSIBLE_RESULTS
from stoke.isa.code.signature import TYPE_WIDTHS, Prototype, Signature, size_in_memory
from stoke.read.dwarf.subprogram import Subprogram
from stoke.read.evidence.code import MachineCode
from stoke.read.evidence.signs import zeroed_last

# clang's values of DW_AT_calling_convention.
_ABIS = {0xC1: WIN64, 0xC2: SYSV}
_OTHERS = {0xC0: "vectorcall", 0xC8: "swiftcall", 0xC9: "preserve_most", 0xCA: "preserve_all"}
_OTHERS |= {0xCB: "regcall", 0xCD: "preserve_none"}
_MARKS_DROPPED_ARGUMENTS = 16  # the version of clang
# The types in a signature that are passed by an address, or may hold one.
_WITH_ADDRESS = {SYSV.name: r"ptr|m|{.*[ui]64", WIN64.name: r"ptr|m|{[ui]64|v|128"}


@dataclass(frozen=True)
class Convention:
    abi: Abi
    is_certain: bool
    signature: Signature | None = None
    is_as_declared: bool = True  # else the compiler changed it for the callers that it saw


def unusual_convention(subprogram: Subprogram) -> str | None:
    if subprogram.convention == DW_CC.nocall:  # which also hides the one that it was declared with
        return "it was changed by its compiler to fit its callers"
    if subprogram.convention in (None, DW_CC.normal, DW_CC.program, *_ABIS):
        return None
    return f"the convention {_OTHERS.get(subprogram.convention or 0, subprogram.convention)}"


def convention_of(
    subprogram: Subprogram,
    code: MachineCode,
    stated: Convention,
    *,
    clang_version: int | None,
    is_static: bool,
) -> Convention:
    """`stated` is what flags and attributes say."""
    is_clang = clang_version is not None
    if clang_version is not None:
        abi = _ABIS.get(subprogram.convention or 0, stated.abi)
        stated = Convention(abi, is_certain=stated.is_certain or subprogram.has_types)
        if is_static and _lost_arguments(subprogram, abi, code, clang_version):
            return replace(stated, is_as_declared=False)
    abis = [stated.abi] if stated.is_certain else list(dict.fromkeys([stated.abi, SYSV, WIN64]))
    fitting, is_certain = [], True
    for abi in abis:
        passing = Passing(abi, code.vector_size, is_clang)
        signature = subprogram.signature(passing, has_x87=code.has_x87)
        if signature and _fits(signature, abi, subprogram, code):
            fitting.append(Convention(abi, True, signature))
        elif signature is None and abi is WIN64:  # then only the code can rule it out
            is_certain = code.breaks_win64
    fitting = [each for each in fitting if _explains_code(each, code)] or fitting
    if len(fitting) < 2:
        return replace(fitting[0], is_certain=is_certain) if fitting else stated
    results = {each.abi.results(each.signature) for each in fitting if each.signature}
    return Convention(stated.abi, False, fitting[0].signature if len(results) == 1 else None)


def prototype_for(
    subprogram: Subprogram, convention: Convention, code: MachineCode, *, is_clang: bool
) -> Prototype | None:
    """Without a signature it is of use too, if the compiler can be told the same convention."""
    is_known = convention.signature or (convention.is_certain and convention.is_as_declared)
    prototype = subprogram.prototype(convention.signature) if is_known else None
    name = _OTHERS.get(subprogram.convention or 0)
    if prototype is None or (unusual_convention(subprogram) and not name):
        return None
    conditions = []
    if subprogram.has_wide_vectors:
        conditions += [_if_defined("__AVX__", code.vector_size > 16)]
        conditions += [_if_defined("__AVX512F__", code.vector_size > 32)]
    if conditions or convention.signature is None:
        conditions += [_if_defined("__clang__", is_clang)]
    name = name or ("ms_abi" if convention.abi is WIN64 else None)
    return replace(prototype, convention=name, conditions=tuple(conditions))


def _if_defined(macro: str, is_so: bool) -> str:
    return f"{'' if is_so else '!'}defined({macro})"


def _lost_arguments(subprogram: Subprogram, abi: Abi, code: MachineCode, version: int) -> bool:
    """Optimized code has no place for one that its callers no longer pass.

    A recent clang says so if it drops one, but not if it passes what a pointer points to.
    """
    signature = subprogram.signature(Passing(abi, code.vector_size, True), has_x87=code.has_x87)
    is_described = [each.location.is_described for each in subprogram.parameters]
    if signature is None or version < _MARKS_DROPPED_ARGUMENTS:
        return not all(is_described)
    pairs = zip(signature.arguments, is_described, strict=True)
    return any(re.search(_WITH_ADDRESS[abi.name], each) for each, is_so in pairs if not is_so)


def _fits(signature: Signature, abi: Abi, subprogram: Subprogram, code: MachineCode) -> bool:
    pairs = zip(subprogram.parameters, abi.parameters(signature), strict=True)
    if not all(parameter.location.allows(pieces, abi) for parameter, pieces in pairs):
        return False
    if signature.result in ("void", *TYPE_WIDTHS) and signature.result not in ("v256", "v512"):
        return True
    results = {each.location for each in abi.results(signature)}
    # Under AVX-512 the vector that seems to take two ymm registers is in zmm0.
    if signature.result == "{v256,v256}" and "zmm1" not in code.named:
        return False
    has_address = code.may_set_rax or not size_in_memory(signature.result)
    zeroed = zeroed_last(code)
    wiped = zeroed if zeroed.difference(POSSIBLE_RESULTS) else set()  # by hardening
    return has_address and (code.unread - wiped).intersection(POSSIBLE_RESULTS) <= results


def _explains_code(convention: Convention, code: MachineCode) -> bool:
    assert convention.signature
    places = {each.place for each in convention.abi.arguments(convention.signature)}
    return code.arguments <= places and not (convention.abi is WIN64 and code.breaks_win64)
