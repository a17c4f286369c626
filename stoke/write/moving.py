"""Whether a function still means the same when it is linked into another program."""

import re
from collections.abc import Iterable

from elftools.elf.constants import SH_FLAGS

from stoke.cfg.steps import steps_of
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Symbol
from stoke.read.elf.file import Elf
from stoke.read.function import Function

_THREAD_LOCAL = re.compile(r"fs:\[(?!0x28\])")  # the stack protector's canary is in every program


def immovable(function: Function, cause: object) -> UnsupportedError:
    message = f"{function.name} cannot be written on its own, as {cause}; use --patch or its source"
    return UnsupportedError(f"{function.file}: {message}")


def check_addresses(function: Function) -> None:
    """Raises `UnsupportedError` if it holds a number that only this program's layout explains."""
    elf = function.elf
    if not (elf and (elf.has_fixed_addresses or _has_settled_thread_locals(elf))):
        return
    for step in steps_of(function):
        is_offset = _THREAD_LOCAL.search(step.text) and _has_settled_thread_locals(elf)
        if is_offset or function.absolute_addresses(step.raw):
            raise immovable(function, f"`{step.text}` holds an address that has no name")


def check_names(function: Function, symbols: Iterable[Symbol]) -> None:
    """Raises `UnsupportedError` if a linker would miss one, or take another file's for it."""
    names = {each.name for each in symbols if each.data is None} - {function.name}
    if names and function.elf and (static := names & function.elf.local_names):
        raise immovable(function, f"`{min(static)}` is private to its file")


def _has_settled_thread_locals(elf: Elf) -> bool:
    is_program = elf.has_fixed_addresses or elf.section_named(".interp") is not None
    return is_program and any(each.flags & SH_FLAGS.SHF_TLS for each in elf.sections)
