"""The registers that a core renames for an instruction, which its meaning alone does not show."""

from functools import cache

from stoke.isa.bitvector.expr import variables
from stoke.isa.code.instruction import Instruction
from stoke.isa.cost.table import is_constant_idiom
from stoke.isa.forms.form import Form
from stoke.isa.forms.registers import GENERAL
from stoke.isa.forms.roles import Port, is_register, roles_of
from stoke.isa.measure.references import locations_of

_STACK_ENGINE = ("push", "pop", "ret")  # move rsp while they are being decoded


def awaited_by(instruction: Instruction) -> list[str]:
    """The registers for which a core waits, other than for the address of a load or store.

    It waits even where a value cannot matter, as in `or eax, -1`, and for the register into
    which it merges a narrow result.
    """
    if is_constant_idiom(instruction):
        return []
    if instruction.mnemonic == "lea" and instruction.memory:
        terms = [each.location for each in instruction.memory.registers]
        return terms + locations_of(instruction, _sources(instruction.form))
    return locations_of(instruction, _sources(instruction.form))


def written_by(instruction: Instruction) -> list[str]:
    """The upper half of a product comes last."""
    return locations_of(instruction, _results(instruction.form))


@cache
def _sources(form: Form) -> list[Port]:
    roles, implied = roles_of(form), implied_address(form)
    ports = (*roles.reads, *roles.kept)
    return [port for port in ports if is_register(port) and port not in implied]


@cache
def _results(form: Form) -> list[Port]:
    if form.mnemonic == "vzeroupper":  # done while renaming
        return []
    results = roles_of(form).results
    if form.mnemonic in _STACK_ENGINE:
        return [port for port in results if port != "rsp"]
    return sorted(results, key=lambda port: port == (0 if form.mnemonic == "mulx" else "rdx"))


@cache
def implied_address(form: Form) -> list[str]:
    addresses = [each.address for each in (form.effect.load, form.effect.store) if each]
    return [each.name for each in variables(addresses) if each.name in GENERAL]
