"""What a callee may read and change: by its prototype, by the ABI alone, or else anything."""

import contextlib
import re
from collections.abc import Hashable
from dataclasses import replace

from stoke.cfg.callees import may_take_flags
from stoke.cfg.graph import Cfg
from stoke.cfg.liveness import EVERY_REGISTER
from stoke.cfg.naming import data_of, destination_of
from stoke.cfg.steps import Flow, Step
from stoke.isa.code.abi import WIN64, Abi
from stoke.isa.code.contract import Contract
from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError
from stoke.isa.forms.registers import FLAGS, VECTOR, WIDTHS
from stoke.isa.ir.liveness import EVERYTHING, rounded
from stoke.read.elf.references import is_made_up, split_suffix
from stoke.read.evidence.findings import Reliance
from stoke.validate.induction.procedure import Opaque, StackUse

# Functions of the C and C++ runtimes, by how many arguments they take, all in general registers.
# None of those that do not return throws: an unwinder would need the frame.
_NO_RETURN = {
    0: "abort __stack_chk_fail __chk_fail __cxa_pure_virtual _ZSt9terminatev",
    1: "exit _exit _Exit quick_exit",
    2: "longjmp _longjmp siglongjmp __longjmp_chk",
    4: "__assert_fail",
}
_RETURN = {
    0: "__errno_location",
    1: "malloc free strlen puts putchar",
    2: "calloc realloc strcmp strcpy strchr strrchr strnlen explicit_bzero",
    3: "memcpy memmove memset memcmp bcmp memchr strncmp strncpy __explicit_bzero_chk",
    4: "__memcpy_chk __memmove_chk __memset_chk fwrite",
}
_RUNTIME = {
    name: (Signature("u64", ("u64",) * count), table is _RETURN)
    for table in (_NO_RETURN, _RETURN)
    for count, names in table.items()
    for name in names.split()
}
# These return twice, or are helpers of a compiler's with conventions of their own.
_UNUSUAL = re.compile(
    r"setjmp|savectx|vfork|(get|swap)context|_thunk|retpoline|mcount|fentry|morestack|chkstk"
    r"|probestack|regcall|^__(hw)?asan_check|\.|^0x|\+"
)
_STATIC_CHAIN, _VECTOR_ARGUMENTS = "r10", 8
_SELF, _POINTER = "the function itself", "a pointer"


class Callees:
    """Those of a target. A rewrite's are the same if they have the same names."""

    def __init__(self, target: Cfg, contract: Contract) -> None:
        self._target, self._contract = target, contract
        self.saved = {each.location: each.width for each in contract.abi.callee_saved}
        self._known: dict[Hashable, tuple[Opaque | None, bool]] = {}

    def transfer(self, cfg: Cfg, step: Step) -> tuple[Opaque, bool]:
        """A call or a jump out, without its edges and operands, and whether control comes back."""
        name, offset = _destination(cfg, step)
        is_call = step.flow is Flow.CALL
        if name == _POINTER and not (is_call or step.uses_rip) and cfg.entries_from_outside:
            return self._cautious(cfg, step, name), False
        if (key := (name, offset)) not in self._known:
            self._known[key] = self._study(cfg, step, name) if not offset else (None, True)
        callee, returns = self._known[key]
        if callee is None or step.is_pinned:
            return self._cautious(cfg, step, key), is_call
        return replace(callee, text=_text(step, name), is_tail_call=not is_call), returns

    def _study(self, cfg: Cfg, step: Step, name: str) -> tuple[Opaque | None, bool]:
        contract, target, plain = self._contract, self._target, name.partition("@")[0]
        is_unusual = _UNUSUAL.search(plain) or re.search(r"@@\d+$", name)  # as for `vectorcall`
        if is_unusual or is_made_up(name) or not contract.is_function:
            return None, True
        section = step.reached.section if step.reached and step.is_direct else None
        is_defined = bool(section and not section.name.startswith(".plt")) and name != _SELF
        if not is_defined and plain in _RUNTIME:
            signature, returns = _RUNTIME[plain]
            return self._keeping_abi(name, contract.abi, signature), returns
        if target.evidence.finding(Reliance.OWN_CONVENTION):
            return None, True
        if name == _SELF:
            return self._keeping_abi(name, contract.abi, contract.signature), True
        if not is_defined:
            declared = None if name == _POINTER else target.source.declared_signature(plain)
            return self._keeping_abi(name, contract.abi, declared, is_foreign=True), True
        with contextlib.suppress(InputError):
            function = cfg.source.function(name)
            evidence, symbol = cfg.source.evidence(function), function.symbol
            is_known = evidence.signature or (symbol and not symbol.is_local)
            abi = evidence.abi or contract.abi
            is_usual = not (
                evidence.finding(Reliance.OWN_CONVENTION)
                or may_take_flags(cfg.function, step)
                or abi.name == WIN64.name != contract.abi.name  # it has a shadow space in our frame
            )
            if is_known and is_usual and step.reached and function.address == step.reached.address:
                return self._keeping_abi(name, abi, evidence.signature), True
        return None, True

    def _keeping_abi(
        self, name: str, abi: Abi, signature: Signature | None, *, is_foreign: bool = False
    ) -> Opaque:
        """A caller that sees its callee may keep values in any register that it leaves alone."""
        if signature:
            arguments = abi.arguments(signature)
            places = ((x.place, max(32, x.width)) for x in arguments if isinstance(x.place, str))
            reads = {place: rounded(place, width) for place, width in places}
            results = {each.location for each in abi.results(signature)}
            is_on_stack = len(reads) < len(arguments)
        else:
            passed = (*abi.integer_arguments, _STATIC_CHAIN, *VECTOR[:_VECTOR_ARGUMENTS])
            reads = {each: WIDTHS[each] for each in passed} | {"rax": 8 if is_foreign else 64}
            results, is_on_stack = {"rax"}, True
        fixed = self._target.evidence.fixed_registers
        saved = {each.location for each in abi.callee_saved if each.location not in VECTOR}
        return Opaque(
            ("call", name),
            name,
            reads=reads | {each: WIDTHS[each] for each in sorted(fixed)},
            overwrites=frozenset({*results, *FLAGS}),
            may_write=frozenset(EVERY_REGISTER.keys() - saved - {"rsp"} | fixed),
            stack=StackUse.ARGUMENTS if is_on_stack else StackUse.CALL,
        )

    def _cautious(self, cfg: Cfg, step: Step, key: Hashable) -> Opaque:
        is_call = step.flow is Flow.CALL
        returns_flags = not (is_call or self._contract.live_out.keys().isdisjoint(FLAGS))
        takes_flags = returns_flags or may_take_flags(cfg.function, step)
        return Opaque(
            ("call" if is_call else "jump", key),
            _text(step, _destination(cfg, step)[0]),
            reads=EVERYTHING if takes_flags or not self._contract.is_function else EVERY_REGISTER,
            may_write=frozenset(EVERYTHING.keys() - {"rsp"}),
            stack=StackUse.ANY,
        )


def is_through_pointer(cfg: Cfg, step: Step) -> bool:
    return _destination(cfg, step)[0] == _POINTER


def _destination(cfg: Cfg, step: Step) -> tuple[str, int]:
    if step.is_direct:
        symbol, offset = destination_of(cfg.function, step)
        is_own = cfg.function.symbol and symbol.name == cfg.function.symbol.reference
        if cfg.destination(step) == 0 or (is_own and not offset):
            return _SELF, 0
        assert step.reached
        return symbol.name, step.reached.address if symbol.name == "unnamed" else offset
    slot = data_of(cfg.function, step) if step.uses_rip else None
    name, suffix = split_suffix(slot[0]) if slot else ("", "")
    return (name, 0) if slot and suffix == "@GOTPCREL" and not slot[1] else (_POINTER, 0)


def _text(step: Step, name: str) -> str:
    return step.text if name in (_POINTER, _SELF) else f"{step.mnemonic} {name}"
