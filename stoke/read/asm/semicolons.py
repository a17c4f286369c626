"""What `;` means. To GNU as it ends a statement; to NASM and most people it starts a comment."""

import re
from functools import cache

from capstone import x86_const

from stoke.isa.errors import InputError
from stoke.isa.semantics.conditions import CONDITIONS
from stoke.read.asm.statements import CHARACTER, REGISTER, STRING, Statement, split_labels

_PIECE = re.compile(rf"((?:{STRING}|{CHARACTER}|[^;])*)(;?)")
_WITHOUT_OPERANDS = re.compile(
    r"(ret|leave|nop|pushf|popf)q?|cbw|cwde?|cdqe?|cqo|c[bwlq]t[wldqo]|stc|clc|cmc|cld|std|[sl]ahf"
    r"|endbr64|vzero\w+|syscall|ud2|int3|hlt|[lms]fence|pause|cpuid|rdtscp?|rep[nez]*|lock"
    r"|(movs|stos|lods|scas|cmps)[bwldq]"
)
_MACHINE_OPERAND = re.compile(rf"^{REGISTER}\s*(,|$)|,\s*{REGISTER}$|[%$]\w|\[.*\]", re.IGNORECASE)
_SIZES = re.compile(r"\b(byte|[dq]?word|[xy]mmword|ptr|short|near|offset)\b", re.IGNORECASE)
_PROSE = re.compile(r"\w\s+[\w%]|[=?!<>]")
_LONGEST_STATEMENT = 200
_MORE_CONDITIONS = "z|nz|c|nc|na|nae|nb|nbe|ng|nge|nl|nle|pe|po"


def split_statements(lines: list[str], name: str, *, is_gnu: bool) -> list[Statement]:
    """`is_gnu` says that the text is known to be for GNU as, but for comments that people add."""
    rows = [_pieces(line) for line in lines]
    has_comments = _has_comments(rows, is_gnu=is_gnu)
    is_one_line = sum(map(_holds_code, rows)) == 1
    statements: list[Statement] = []
    for number, (first, *rest) in enumerate(rows, 1):
        if has_comments:
            is_doubtful = is_gnu or not first[-1:].isspace() or len(rest) > 1
        else:
            is_doubtful = not (is_gnu or is_one_line) and first[-1:].isspace()
        if is_doubtful and rest and _holds_code([first]) and is_code(rest[0]):
            raise InputError(
                f"{name}:{number}: `; {rest[0].strip()}` may be a comment or an instruction: "
                "start a comment with #, and an instruction on a line of its own"
                + ("" if has_comments else ", or give --syntax to have it read as GNU as does")
            )
        for piece in [first] if has_comments else [first, *rest]:
            statements += split_labels(number, piece)
    return statements


def _pieces(line: str) -> list[str]:
    if ";" not in line:
        return [line]
    return [piece for piece, end in _PIECE.findall(line) if piece or end]


def _holds_code(row: list[str]) -> bool:
    return any(each.label is None for each in split_labels(0, row[0]))


def _has_comments(rows: list[list[str]], *, is_gnu: bool) -> bool:
    for first, *rest in rows:
        if rest and not first.strip() and "".join(rest).strip():
            return True
        for before, after in zip([first, *rest], rest, strict=False):
            is_apart = before[-1:].isspace()
            if after.strip() and (is_apart or not is_gnu) and not is_code(after):
                return True
    return False


def is_code(text: str) -> bool:
    """Whether it has the shape of a statement, even a misspelled one, rather than of prose."""
    statements = list(split_labels(0, text))
    if not statements or statements[-1].label:
        return bool(statements) and statements[-1].text[0] in ".0123456789"
    operation, operands = statements[-1].operation, statements[-1].operands
    if re.fullmatch(r"\.[a-z]\w+", operation):
        return True
    if _WITHOUT_OPERANDS.fullmatch(operation):
        is_prefix = operation.startswith(("rep", "lock")) and len(operands) < _LONGEST_STATEMENT
        return not operands or (is_prefix and is_code(operands))
    if not operation.isalnum() or _PROSE.search(_SIZES.sub("", operands)):
        return False
    if not _is_mnemonic(operation):
        return "," in operands and bool(_MACHINE_OPERAND.search(operands))
    takes_a_name = operation.startswith(("j", "call", "push"))
    return bool(operands) and (takes_a_name or bool(_MACHINE_OPERAND.search(operands)))


def _is_mnemonic(word: str) -> bool:
    conditional = rf"(j|set|cmov)({'|'.join(CONDITIONS)}|{_MORE_CONDITIONS})[wlq]?"
    return bool({word, word[:-1]} & _mnemonics() or re.fullmatch(conditional, word))


@cache
def _mnemonics() -> set[str]:
    prefix = "X86_INS_"
    return {
        name.removeprefix(prefix).lower() for name in vars(x86_const) if name.startswith(prefix)
    }
