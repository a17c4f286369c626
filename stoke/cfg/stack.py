"""A local variable whose address is taken may be an atomic that another thread waits on."""

from collections.abc import Iterable

from stoke.cfg.steps import Step


def is_shared(steps: Iterable[Step]) -> bool:
    """Whether an address on the stack gets into another register, or into memory."""
    return any(map(_takes_address, steps))


def _takes_address(step: Step) -> bool:
    first, _, rest = step.raw.op_str.partition(", ")
    if first == "rsp":
        return step.mnemonic == "push"
    return rest == "rsp" or (step.mnemonic == "lea" and "rsp" in rest)
