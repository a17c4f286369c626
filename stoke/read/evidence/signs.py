"""What a function's instructions and its callers' show. Plain C code gives none of these signs."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from stoke.isa.code.abi import SYSV
from stoke.isa.errors import InputError
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS
from stoke.read.elf.frames import frames_of
from stoke.read.evidence.callers import read_by_callers
from stoke.read.evidence.code import MachineCode, location_of
from stoke.read.evidence.findings import Finding, Reliance

_CALLEE_SAVED = frozenset(each.location for each in SYSV.callee_saved)
_SCRATCH = frozenset(ALL_REGISTERS) - _CALLEE_SAVED - {"rsp"}
_EPILOGUE = re.compile(r"pop .*|leave|(add|lea|mov) rsp, .*|vzeroupper|fldz|fstp .*|emms")
_ZEROING = re.compile(r"vzeroall|([vk]?p?xor\w*) (?P<register>\w+)(, (?P=register))+")
_STORE = re.compile(r"v?mov\w* \w+ ptr \[.*\], (\w+)")
_POINTER_COPY = re.compile(r"(?:mov (\w+), |lea (\w+), \[)(r\w+)")
_FRAME_SIGNS = {
    "it probes the stack": r"^or \w+ ptr \[rsp.*\], 0$|^sub rsp, 0x1000\nmov \w+ ptr \[rsp\], 0$",
    "it stops speculation past `ret`": r"^ret\nint3$(?!\nint3)",  # several are padding
    "it starts with room for a patch": r"\A(endbr64\n)?(nop .*|lea rsp, \[rsp\])$",
}


def hardening(code: MachineCode, results: Collection[str]) -> Iterator[Finding]:
    """`results` are the locations that may hold one."""
    if not code.returns:
        return
    if wiped := sorted(zeroed_last(code) - set(results)):
        yield Finding(Reliance.WIPED_REGISTERS, f"it wipes {wiped[0]}")
    for cause, pattern in _FRAME_SIGNS.items():
        if code.search(pattern):
            yield Finding(Reliance.FRAME, cause)


def deliberate_waste(code: MachineCode) -> Iterator[Finding]:
    """For a compiler's code, which has none by chance."""
    if code.search(r"\A(endbr64\n)?nop\n(?!ret)"):
        yield Finding(Reliance.FRAME, "it starts with room for a patch")
    if _wipes_frame(code):
        yield Finding(Reliance.FRAME, "it wipes its frame")


def handlers(code: MachineCode) -> Iterator[Finding]:
    """Without -fnon-call-exceptions, every range in a table of handlers holds a call."""
    function = code.function
    if function.elf is None or function.section is None:
        return
    calls = [each.address for each in code.lines if each.mnemonic.endswith(("call", "jmp"))]
    with suppress(InputError):
        frames = frames_of(function.elf)
        frame = frames.at(function.section, function.address)
        for covered, pad in frames.handlers(frame) if frame else ():
            has_call = bisect_left(calls, covered.start) < bisect_left(calls, covered.stop)
            is_ours = function.address <= covered.start < covered.stop <= function.end
            if pad and is_ours and not has_call:
                yield Finding(Reliance.FAULTS, "it has a handler for code that makes no call")


def handlers_in_text(statements: Iterable[str]) -> Iterator[Finding]:
    """gcc puts labels around each range that may throw, and one flag holds for the whole file."""
    is_without_call = False
    for text in statements:
        if text.startswith(".LEHE") and is_without_call:
            yield Finding(Reliance.FAULTS, "its file expects exceptions of code that makes no call")
        is_call = text.startswith(("call", "jmp", "notrack"))
        is_without_call = text.startswith(".LEHB") or (is_without_call and not is_call)


def saved_scratch(code: MachineCode, saved: Collection[str]) -> Iterator[Finding]:
    """`saved` are the locations that its convention has it preserve."""
    restored = {name for each in code.unused if each.mnemonic == "pop" for name in each.writes}
    # clang aligns the stack with a push and a pop of rax.
    if extra := sorted((code.pushed & restored & _SCRATCH) - {"rax", *saved}):
        yield Finding(Reliance.SPARED_REGISTERS, f"it saves {extra[0]} for its caller")


def own_convention(code: MachineCode, results: Collection[str]) -> Iterator[Finding]:
    """For code of unknown types. `results` are the locations that may hold one anyway."""
    if not code.returns:
        return
    if unread := sorted((code.unread & _SCRATCH) - set(results)):
        yield Finding(Reliance.OWN_CONVENTION, f"it leaves a value in {unread[0]}")
    saved = {*code.pushed, *re.findall(r"^mov\w* .*, (\w+)$", code.text, re.M)}
    changed = {location_of(each.operands.partition(",")[0]) for each in code.lines}
    if lost := sorted(_CALLEE_SAVED.intersection(changed) - saved):
        yield Finding(Reliance.OWN_CONVENTION, f"it does not preserve {lost[0]}")
    if code.search(r"^(push .*|mov qword ptr \[rsp\], .*)\nret$"):
        yield Finding(Reliance.OWN_CONVENTION, "it jumps by a `ret`")
    if not code.unread.isdisjoint(FLAGS):
        yield Finding(Reliance.FLAG_RESULT, "it leaves a comparison in the flags")
    read = read_by_callers(code.function) - set(results)
    if taken := sorted(name for name in read & _SCRATCH if name in code.written):
        yield Finding(Reliance.OWN_CONVENTION, f"it leaves {taken[0]} for a caller that reads it")
    if not read.isdisjoint(FLAGS):
        yield Finding(Reliance.FLAG_RESULT, "it leaves the flags for a caller that tests them")


def zeroed_last(code: MachineCode) -> set[str]:
    """In the epilogue of any return."""
    zeroed = set()
    for block in code.last_blocks:
        for line in reversed(block):
            if found := _ZEROING.fullmatch(line.text):
                name = found["register"] or "ymm15"
                zeroed.add(location_of(name) or name)
            elif not _EPILOGUE.fullmatch(line.text):
                break
    return zeroed


def _wipes_frame(code: MachineCode) -> bool:
    """Whether the last that it does with its frame is to store zeros in it."""
    zeroings = (_ZEROING.fullmatch(each.text) for each in code.lines)
    zeros = {"0", *(each["register"] for each in zeroings if each and "mm" in each[0])}
    pointers = {"rsp"}
    for copy in filter(None, (_POINTER_COPY.match(each.text) for each in code.lines)):
        pointers |= {copy[1] or copy[2]} if copy[3] in pointers else set()
    is_use = re.compile(rf"call |(?!lea |nop ).*\[({'|'.join(sorted(pointers))})\b").match
    for block in code.last_blocks:
        uses = (each.text for each in reversed(block) if is_use(each.text))
        if (store := _STORE.fullmatch(next(uses, ""))) and store[1] in zeros:
            return True
    return False
