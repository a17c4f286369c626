"""A target that only a change of algorithm shortens, and attempts at it."""

import stoke
from stoke.search.worker import Worker

# x ^ (x >> 1) ^ (x >> 2) ^ ... ^ (x >> 15), a term at a time and by doubling.
TARGET = "f:\nmov eax, edi\n" + "shr edi, 1\nxor eax, edi\n" * 15 + "ret\n"
RIGHT = (
    "".join(f"mov eax, edi\nshr eax, {count}\nxor edi, eax\n" for count in (1, 2, 4))
    + "mov eax, edi\nshr eax, 8\nxor eax, edi\nret\n"
)
NEAR_MISS = RIGHT.replace("shr eax, 4", "shl eax, 4")
OPTIONS = {"sig": "u32(u32)", "goal": "instructions", "measure": False, "jobs": 1}
WORDS = ["--sig", "u32(u32)", "--goal", "instructions", "--no-measure", "--jobs", "1"]


def optimize(target=TARGET, on_progress=None, **options):
    """With no search to speak of, unless there is a budget. Whatever it returns is proved anew."""
    budget = {} if "time" in options else {"iterations": 1}
    chosen = stoke.Options(**OPTIONS | budget | options)
    result = stoke.optimize(stoke.Code(target), chosen, on_progress=on_progress)
    contract = stoke.Options(sig=(OPTIONS | options)["sig"], measure=False, time=60)
    assert stoke.verify(stoke.Code(target), stoke.Code(result.rewrite.asm), contract)
    return result


def search_only_from_attempts(monkeypatch):
    """So that no test counts on the chains' failing to get there by themselves."""
    weight = Worker._weight

    def if_from_an_attempt(worker, strategy, assignment):
        is_outside = assignment.parent.origin.startswith(("start", "model"))
        is_wanted = strategy.name != "synthesis" and (is_outside or strategy.name == "repair")
        return weight(worker, strategy, assignment) if is_wanted else 0

    def endless_round(worker, steps):
        return round_(worker, steps) or True

    round_ = Worker.round
    monkeypatch.setattr(Worker, "_weight", if_from_an_attempt)
    monkeypatch.setattr(Worker, "round", endless_round)


def outcomes(result):
    return [each.outcome for each in result.attempts]


def in_a_loop(code):
    """A function that must be cut, with this code as one of its regions."""
    body = code.removeprefix("f:\n").removesuffix("ret\n")
    return f"f:\n.L1:\n{body}jmp .L2\n.L2:\nmov edi, eax\ndec esi\njnz .L1\nret\n"
