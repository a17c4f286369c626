"""All the evidence on a function, from its source, its debug information and its code."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stoke.isa.code.abi import ABIS, SYSV, WIN64
from stoke.isa.code.contract import POSSIBLE_RESULTS
from stoke.isa.code.signature import Signature
from stoke.isa.forms.registers import GENERAL, VECTOR
from stoke.read.dwarf.subprogram import Subprogram
from stoke.read.elf.debug_info import Description
from stoke.read.elf.names import is_clone
from stoke.read.evidence import flags, toolchains
from stoke.read.evidence.convention import (
    Convention,
    convention_of,
    prototype_for,
    unusual_convention,
)
from stoke.read.evidence.findings import Evidence, Finding, Reliance, first_of_each
from stoke.read.evidence.signs import Signs
from stoke.read.function import Function
from stoke.read.options import ReadOptions

_ABI_ATTRIBUTES = {"ms_abi": WIN64, "sysv_abi": SYSV}


@dataclass(frozen=True)
class Declared:
    """What the source and the command line say of a function that was compiled here."""

    flags: Sequence[str]
    attributes: Sequence[str]
    stray_attributes: Sequence[str]  # those that may be the function's, through a type or a pragma
    findings: Sequence[Finding]
    register_variables: Sequence[str]
    alignments: Mapping[str, int] = field(default_factory=dict)  # by the name of a parameter


def gather(
    function: Function,
    options: ReadOptions,
    described: Description | None = None,
    declared: Declared | None = None,
) -> Evidence:
    described, signs = described or Description(is_text=True), Signs(function)
    commands = [*described.commands, *([declared.flags] if declared else [])]
    findings = list(_stated(function, described, declared, commands, signs))
    convention, prototype = _stated_convention(options, commands, declared), None
    if subprogram := described.subprogram:
        convention = _observed(function, described, declared, convention, signs)
        if is_unclassified := _is_unclassified(convention, findings):
            convention = replace(convention, signature=None)
        if unusual_convention(subprogram) or not is_unclassified:
            prototype = prototype_for(subprogram, convention, signs, is_clang=described.is_clang)
    signature = Signature.parse(options.sig) if options.sig else convention.signature
    if signature and not convention.is_certain and _is_for_windows(signature, signs):
        convention = replace(convention, abi=WIN64, is_certain=True)
    findings += _shown(signs, convention, signature)

    fixed = {name for each in commands for name in flags.fixed_registers(each)}
    named = [*described.register_variables, *(declared.register_variables if declared else ())]
    fixed.update(filter(None, map(flags.location_named, named)))
    is_built_with_one = bool(declared or described.has_all_flags) and convention.is_certain
    # Whoever types both programs knows whether the place that they run in has a red zone.
    is_vouched_for = options.is_verified and described.is_text
    is_forbidden = any(each.reliance is Reliance.NO_RED_ZONE for each in findings)
    return Evidence(
        convention.signature,
        convention.abi,
        tuple(_assumptions(subprogram, convention, signs, declared)) if subprogram else (),
        first_of_each(findings),
        frozenset(fixed - {"rsp"}),
        has_red_zone=signs.uses_red_zone
        or ((is_built_with_one or is_vouched_for) and not is_forbidden),
        prototype=prototype,
    )


def _stated(
    function: Function,
    described: Description,
    declared: Declared | None,
    commands: list[Sequence[str]],
    signs: Signs,
) -> Iterator[Finding]:
    language = toolchains.foreign_producer(described.producers)
    if not (declared or described.subprogram):
        language = toolchains.foreign_language(function.elf, function.name) or language
    if language:
        yield from toolchains.foreign_findings(language)
    if is_clone(function.name):
        yield Finding(Reliance.OWN_CONVENTION, "it is a clone, made for callers that know it")
    if described.subprogram and (cause := unusual_convention(described.subprogram)):
        yield Finding(Reliance.OWN_CONVENTION, cause)
    for command in commands:
        yield from flags.flag_findings(command)
    if declared:
        yield from flags.attribute_findings(declared.attributes, may_be_on_types=False)
        yield from flags.attribute_findings(declared.stray_attributes, may_be_on_types=True)
        yield from declared.findings
    if function.elf:
        yield from toolchains.file_findings(function.elf, starts_with_nop=signs.first_nop > 0)


def _stated_convention(
    options: ReadOptions, commands: list[Sequence[str]], declared: Declared | None
) -> Convention:
    names = [options.abi or SYSV.name, *filter(None, map(flags.stated_abi, commands))]
    abi = ABIS[names[-1]]
    if declared is None:
        return Convention(abi, is_certain=False)
    # The attribute may be an overload's, so the places of the parameters decide.
    own = [_ABI_ATTRIBUTES[each] for each in declared.attributes if each in _ABI_ATTRIBUTES]
    is_plain = not own and _ABI_ATTRIBUTES.keys().isdisjoint(declared.stray_attributes)
    return Convention(own[0] if own else abi, is_certain=is_plain)


def _observed(
    function: Function,
    described: Description,
    declared: Declared | None,
    stated: Convention,
    signs: Signs,
) -> Convention:
    assert described.subprogram
    is_static = function.symbol is not None and function.symbol.is_local
    is_changeable = is_static and not (declared and "used" in declared.attributes)
    return convention_of(
        described.subprogram, signs, stated, is_clang=described.is_clang, is_static=is_changeable
    )


def _is_unclassified(convention: Convention, findings: list[Finding]) -> bool:
    """The psABI says nothing of other conventions, nor of floats without SSE."""
    reliances, signature = {each.reliance for each in findings}, convention.signature
    if signature and Reliance.NO_VECTORS in reliances:
        results = [each.location for each in convention.abi.results(signature)]
        places = [each.place for each in convention.abi.arguments(signature)]
        if any(each in VECTOR for each in (*results, *places)):
            return True
    return Reliance.OWN_CONVENTION in reliances


def _is_for_windows(signature: Signature, signs: Signs) -> bool:
    by_sysv, by_win64 = ({each.place for each in abi.arguments(signature)} for abi in (SYSV, WIN64))
    return (
        signs.may_be_for_windows and not signs.arguments <= by_sysv and signs.arguments <= by_win64
    )


def _shown(signs: Signs, convention: Convention, signature: Signature | None) -> Iterator[Finding]:
    abi = convention.abi
    results = [each.location for each in abi.results(signature)] if signature else POSSIBLE_RESULTS
    yield from signs.hardening(results)
    yield from signs.handlers()
    yield from signs.callers([each.location for each in abi.callee_saved])
    if signature is None:
        yield from signs.own_convention(results)
    if abi is SYSV and not convention.is_certain:
        if convention.signature:
            yield Finding(Reliance.WINDOWS_CALLERS, "it may have the attribute ms_abi")
        elif signs.may_be_for_windows:
            yield Finding(Reliance.WINDOWS_CALLERS, "it takes arguments as on Windows")


def _assumptions(
    subprogram: Subprogram, convention: Convention, signs: Signs, declared: Declared | None
) -> Iterator[str]:
    if convention.signature is None or not convention.is_certain:
        return
    placed = convention.abi.parameters(convention.signature)
    for parameter, pieces in zip(subprogram.parameters, placed, strict=True):
        if len(pieces) != 1 or (register := pieces[0].place) not in GENERAL:
            continue
        if parameter.is_restrict:
            yield f"restrict({register})"
        # A pointer that is only converted or compared may be tagged, whatever its type says.
        by_type = parameter.alignment if register in signs.dereferenced else 1
        alignment = max(by_type, declared.alignments.get(parameter.name, 1) if declared else 1)
        if alignment > 1:
            yield f"aligned({register}, {alignment})"
