"""All the evidence on a function, from its source, its debug information and its code."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stoke.isa.code.abi import ABIS, SYSV, WIN64
from stoke.isa.code.contract import POSSIBLE_RESULTS
from stoke.isa.code.signature import Signature
from stoke.isa.forms.registers import GENERAL, VECTOR
from stoke.read.dwarf.subprogram import Subprogram
from stoke.read.elf.debug_info import Description, tolerating_damage
from stoke.read.elf.names import is_clone
from stoke.read.evidence import flags, signs, toolchains
from stoke.read.evidence.code import MachineCode
from stoke.read.evidence.convention import (
    Convention,
    convention_of,
    prototype_for,
    unusual_convention,
)
from stoke.read.evidence.findings import Evidence, Finding, Reliance, first_of_each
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
    return _Gatherer(function, options, described or Description(is_text=True), declared).evidence()


class _Gatherer:
    def __init__(
        self,
        function: Function,
        options: ReadOptions,
        described: Description,
        declared: Declared | None,
    ) -> None:
        self._function, self._options = function, options
        self._described, self._declared = described, declared
        self._commands = [*described.commands, *([declared.flags] if declared else [])]
        sizes = [16, *map(flags.stated_vector_size, self._commands)]
        self._code = MachineCode(function, sizes[-1])
        self._are_flags_known = bool(declared or described.has_all_flags)
        self._findings = list(self._stated_findings())

    def evidence(self) -> Evidence:
        convention, typed = self._stated_convention(), Evidence()
        if self._described.subprogram:
            with tolerating_damage():
                convention, typed = self._typed(self._described.subprogram, convention)
        signature = Signature.parse(self._options.sig) if self._options.sig else typed.signature
        if signature and not convention.is_certain and self._is_for_windows(signature):
            convention = replace(convention, abi=WIN64, is_certain=True)
        return replace(
            typed,
            abi=convention.abi,
            findings=first_of_each([*self._findings, *self._shown(convention, signature)]),
            fixed_registers=self._fixed_registers(),
            has_red_zone=self._has_red_zone(convention),
            has_vectors=self._are_flags_known
            or self._options.is_verified
            or "mm" in self._code.text,
        )

    def _relies_on(self, reliance: Reliance) -> bool:
        return any(each.reliance is reliance for each in self._findings)

    def _stated_findings(self) -> Iterator[Finding]:
        function, described, declared = self._function, self._described, self._declared
        language = toolchains.foreign_producer(described.producers)
        if not (declared or described.subprogram):
            language = toolchains.foreign_language(function.elf, function.name) or language
        if language:
            yield from toolchains.foreign_findings(language)
        if is_clone(function.name):
            yield Finding(Reliance.OWN_CONVENTION, "it is a clone, made for callers that know it")
        if described.subprogram and (cause := unusual_convention(described.subprogram)):
            yield Finding(Reliance.OWN_CONVENTION, cause)
        if described.is_unread and not declared:
            cause = "its debug information, which may name another convention, was not read"
            yield Finding(Reliance.SPARED_REGISTERS, cause)
        yield from described.findings
        for command in self._commands:
            yield from flags.flag_findings(command)
        if declared:
            yield from flags.attribute_findings(declared.attributes, may_be_on_types=False)
            yield from flags.attribute_findings(declared.stray_attributes, may_be_on_types=True)
            yield from declared.findings
        if function.elf:
            yield from toolchains.file_findings(function.elf)

    def _stated_convention(self) -> Convention:
        by_flags = filter(None, map(flags.stated_abi, self._commands))
        abi, declared = ABIS[[self._options.abi or SYSV.name, *by_flags][-1]], self._declared
        if declared is None:
            return Convention(abi, is_certain=False)
        # The attribute may be an overload's, so the places of the parameters decide.
        own = [_ABI_ATTRIBUTES[each] for each in declared.attributes if each in _ABI_ATTRIBUTES]
        is_plain = not own and _ABI_ATTRIBUTES.keys().isdisjoint(declared.stray_attributes)
        return Convention(own[0] if own else abi, is_certain=is_plain)

    def _typed(self, subprogram: Subprogram, stated: Convention) -> tuple[Convention, Evidence]:
        """All that comes of its declared types."""
        symbol, code, is_clang = self._function.symbol, self._code, self._described.is_clang
        is_used = self._declared is not None and "used" in self._declared.attributes
        is_static = symbol is not None and symbol.is_local and not is_used
        version = self._described.clang_version
        convention = convention_of(
            subprogram, code, stated, clang_version=version, is_static=is_static
        )
        if self._is_unclassified(convention):
            convention = replace(convention, signature=None)
            if not unusual_convention(subprogram):
                return convention, Evidence()
        return convention, Evidence(
            convention.signature,
            assumptions=tuple(self._assumptions(subprogram, convention)),
            prototype=prototype_for(subprogram, convention, code, is_clang=is_clang),
        )

    def _is_unclassified(self, convention: Convention) -> bool:
        """The psABI says nothing of other conventions, nor of floats without SSE."""
        if (signature := convention.signature) and self._relies_on(Reliance.NO_VECTORS):
            results = [each.location for each in convention.abi.results(signature)]
            places = [each.place for each in convention.abi.arguments(signature)]
            if any(each in VECTOR for each in (*results, *places)):
                return True
        return self._relies_on(Reliance.OWN_CONVENTION)

    def _assumptions(self, subprogram: Subprogram, convention: Convention) -> Iterator[str]:
        if convention.signature is None or not convention.is_certain:
            return
        placed = convention.abi.parameters(convention.signature)
        assumed = self._declared.alignments if self._declared else {}
        for parameter, pieces in zip(subprogram.parameters, placed, strict=True):
            if len(pieces) != 1 or (register := pieces[0].place) not in GENERAL:
                continue
            if parameter.is_restrict:
                yield f"restrict({register})"
            # A pointer that is only converted or compared may be tagged, whatever its type says.
            is_typed = parameter.alignment > 1 and register in self._code.dereferenced
            alignment = max(parameter.alignment * is_typed, assumed.get(parameter.name, 1))
            if alignment > 1:
                yield f"aligned({register}, {alignment})"

    def _is_for_windows(self, signature: Signature) -> bool:
        sysv, win64 = ({each.place for each in abi.arguments(signature)} for abi in (SYSV, WIN64))
        read = self._code.arguments
        return self._code.takes_win64_arguments and read <= win64 and not read <= sysv

    def _shown(self, convention: Convention, signature: Signature | None) -> Iterator[Finding]:
        abi, code, elf = convention.abi, self._code, self._function.elf
        results = [e.location for e in abi.results(signature)] if signature else POSSIBLE_RESULTS
        yield from signs.hardening(code, results)
        yield from signs.handlers(code)
        yield from signs.saved_scratch(code, [each.location for each in abi.callee_saved])
        if self._declared or (elf and elf.section_named(".comment")):
            yield from signs.deliberate_waste(code)
        if signature is None:
            yield from signs.own_convention(code, results)
        if abi is SYSV and not (convention.is_certain or code.breaks_win64):
            if code.takes_win64_arguments:
                yield Finding(Reliance.WINDOWS_CALLERS, "it takes arguments as on Windows")
            elif self._described.subprogram:
                yield Finding(Reliance.WINDOWS_CALLERS, "it may have the attribute ms_abi")

    def _fixed_registers(self) -> frozenset[str]:
        names = [name for each in self._commands for name in flags.fixed_registers(each)]
        names += self._described.register_variables
        names += self._declared.register_variables if self._declared else ()
        return frozenset(filter(None, map(flags.location_named, names))) - {"rsp"}

    def _has_red_zone(self, convention: Convention) -> bool:
        """It has one if it uses one: without it, what the target keeps there would be undefined."""
        if self._relies_on(Reliance.NO_RED_ZONE):
            is_certain = self._are_flags_known and not self._relies_on(Reliance.OWN_CONVENTION)
            return self._code.uses_red_zone(may_index=not is_certain)
        # Whoever types both programs knows whether the place that they run in has one.
        is_vouched_for = self._options.is_verified and self._described.is_text
        is_built_so = self._are_flags_known and convention.is_certain
        return is_vouched_for or is_built_so or self._code.uses_red_zone(may_index=True)
