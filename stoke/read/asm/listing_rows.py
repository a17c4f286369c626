"""The layouts of objdump, gdb, lldb and perf annotate, as rows of one kind."""

import re
from dataclasses import dataclass, field

from stoke.isa.errors import InputError
from stoke.read.asm.semicolons import is_code
from stoke.read.asm.statements import REGISTER

HEX = r"[0-9a-fA-F]+"

_HEADER = re.compile(
    rf"(?:[\s:│]*+(?:\d++\s++)?{HEX} <(.+)>|\s*+Dump of assembler code for function (.+)"
    r"|[^\s`]++`(.+)):"
)
_ROW = re.compile(
    r"[ \t]*+(?:(?:\d+[.,]\d+[ \t]++)++:)?\s*+(?:[=-]>\s*+)?"  # perf's shares; a debugger's arrow
    rf"(?:0x)?(?P<address>{HEX})(?::| <(?P<place>.*?)>:| <(?P<prefixed>\S*)>)"
    r"\s[\s|/\\>+,'`X-]*+"  # objdump --visualize-jumps
    r"(?P<code>(?:[0-9a-fA-F]{2}(?:\s++|$))*+)(?P<text>.*)"
)
_RELOCATION = re.compile(rf"(?<!\S)({HEX}):\s++(R_X86_64_\w+)\s++(\S.*?)([-+]0x{HEX})?$")
_SAMPLED_MARGIN = re.compile(
    r"(?:[\w\s.,%]*+[│|]|(?:Percent)?(?:\s*+\d++[.,]\d++)*+)"  # shares, or counts of samples
    rf"[\s│|]*+(?:({HEX}):)?[\s│←→↓↑┌└├─◀▶|+<>^-]*+(?=[a-z])"
)
_SCROLL_BAR = "▒◆"
# perf shows an operand through rip as the bare symbol that it reaches.
_BARE_SYMBOL = re.compile(rf"(?<=[ ,])([A-Za-z_][\w.]*+)(?:@[@\w.]++)?(?:\+(0x{HEX}))?(?=,|$)")
_COMMENT = re.compile(r"\s(?:#|;|//)")
_HAS_REGISTER = re.compile(rf"\b{REGISTER}\b")
_HAS_ATT_REGISTER = re.compile(rf"%{REGISTER}\b")
_SOURCE_ENDINGS = (";", "{", "}", ":")
_STATEMENT = re.compile(r"(for|if|else|while|do|switch|return)\b|[^#<;]*=")
_NO_FALL_THROUGH = re.compile(r"\b(ret|jmp|hlt|ud2|int3|nop)", re.IGNORECASE)
_LONGEST_INSTRUCTION = 15

_SAMPLED_SIGN = re.compile(
    r"^(Percent[ \t]*+$|(Percent|[ \d.,]*+)│| ++\d++[.,]\d\d \|)", re.MULTILINE
)
_SIGN = re.compile(
    r"^[ \t]*+(Disassembly of section|Dump of assembler code|Percent *+\||[^\s#;]++ ++file format "
    rf"|{HEX} <.+>:[ \t]*$|([=-]> *+)?0x{HEX}( <.*>)?:\s|{HEX}:\s++([0-9a-f]{{2}} ){{2}}"
    rf"|\d++[.,]\d++ : ++{HEX}:)",
    re.MULTILINE,
)
# Or just two lines that start with addresses, which are not the labels `1:` and `2:`.
_TWO_ROWS = re.compile(
    rf"^ ++{HEX}:\t.*\n ++{HEX}:\t|^[ \t]*+\d{HEX}:.*\n[ \t]*+\d{HEX}:", re.MULTILINE
)


@dataclass(frozen=True)
class ShownRelocation:
    address: int
    kind: str
    symbol: str
    addend: int


@dataclass
class Row:
    """One instruction. `code`, `address` and `end` are there as far as the listing shows them."""

    line: int
    address: int | None
    code: bytes
    text: str
    comment: str
    end: int | None = None
    relocations: list[ShownRelocation] = field(default_factory=list)


@dataclass
class ListedFunction:
    name: str | None
    rows: list[Row] = field(default_factory=list)


def is_listing(text: str) -> bool:
    return any(sign.search(text) for sign in (_SIGN, _SAMPLED_SIGN, _TWO_ROWS))


def blocks_of(text: str, file: str) -> list[ListedFunction]:
    """The functions, without headings and without the lines of source between instructions."""
    lines = [line.rstrip() for line in text.split("\n")]
    if _SAMPLED_SIGN.search(text):
        return [block for block in _sampled_blocks(lines, file) if block.rows]
    return [_with_ends(block, file) for block in _blocks(lines, file) if block.rows]


def _blocks(lines: list[str], file: str) -> list[ListedFunction]:
    blocks = [ListedFunction(None)]
    for number, line in enumerate(lines, 1):
        relocation = _RELOCATION.search(line) if "R_X86_64" in line else None
        if header := _HEADER.fullmatch(line):
            blocks.append(ListedFunction(header[1] or header[2] or header[3]))
        elif parts := _ROW.fullmatch(line[: relocation.start()] if relocation else line):
            _add_row(blocks, number, parts)
        elif _looks_like_instruction(line):  # were it taken for source, it would be lost
            raise InputError(f"{file}:{number}: in a listing, each instruction needs its address")
        if relocation and blocks[-1].rows:
            address, kind, symbol, addend = relocation.groups("0")
            shown = ShownRelocation(int(address, 16), kind, symbol, int(addend, 16))
            blocks[-1].rows[-1].relocations.append(shown)
    return blocks


def _looks_like_instruction(line: str) -> bool:
    words = _COMMENT.split(line)[0].strip()
    words = re.sub(r"^(\d\S*\s+)+", "", words)
    has_register = _HAS_REGISTER.search(words) and not words.endswith((",", *_SOURCE_ENDINGS))
    return bool(has_register or words in ("ret", "retq")) and is_code(words)


def _add_row(blocks: list[ListedFunction], number: int, parts: re.Match[str]) -> None:
    row = _row(number, parts["address"], bytes.fromhex(parts["code"]), parts["text"])
    if not row.text and blocks[-1].rows:  # the rest of a long instruction's bytes
        blocks[-1].rows[-1].code += row.code
    elif row.text and not row.text.endswith(_SOURCE_ENDINGS) and "file format" not in row.text:
        place = parts["place"] or parts["prefixed"]
        if place and not re.search(rf"[-+](0x{HEX}|\d+)$", place):  # a function starts here
            blocks.append(ListedFunction(place))
        blocks[-1].rows.append(row)


def _sampled_blocks(lines: list[str], file: str) -> list[ListedFunction]:
    """perf's own layout: only jump targets have addresses, and source lines stand further left."""
    lines = [line.rstrip(_SCROLL_BAR).rstrip() for line in lines]
    margins = [_SAMPLED_MARGIN.match(line) for line in lines]
    columns = (each.end() for each in margins if each and is_code(each.string[each.end() :]))
    column = min(columns, default=0)
    blocks = [ListedFunction(None)]
    for number, (line, margin) in enumerate(zip(lines, margins, strict=True), 1):
        if header := _HEADER.fullmatch(line):
            blocks.append(ListedFunction(header[1]))
        elif margin and margin.end() >= column and not _is_source(line[margin.end() :]):
            row = _row(number, margin[1], b"", line[margin.end() :])
            if "%" in row.text:
                row.text = _BARE_SYMBOL.sub(_through_rip, row.text)
            blocks[-1].rows.append(row)
        elif not margin and _HAS_ATT_REGISTER.search(line):  # it must not be lost as source
            raise InputError(f"{file}:{number}: this line's margin is not one that perf writes")
    return blocks


def _is_source(text: str) -> bool:
    return text.endswith(_SOURCE_ENDINGS) or bool(_STATEMENT.match(text))


def _through_rip(symbol: re.Match[str]) -> str:
    return f"{symbol[2]}+{symbol[1]}(%rip)" if symbol[2] else f"{symbol[1]}(%rip)"


def _row(number: int, address: str | None, code: bytes, rest: str) -> Row:
    text, comment, *_ = [*_COMMENT.split(rest, maxsplit=1), ""]
    return Row(number, int(address, 16) if address else None, code, " ".join(text.split()), comment)


def _with_ends(block: ListedFunction, file: str) -> ListedFunction:
    """Finds where each instruction ends, and that none is missing."""
    block.rows.sort(key=lambda row: row.address or 0)  # `disassemble /m` goes by source line
    starts = [row.address or 0 for row in block.rows]
    for row, start, following in zip(block.rows, starts, [*starts[1:], None], strict=True):
        row.end = start + len(row.code) if row.code else following
        if following is None or _NO_FALL_THROUGH.search(row.text):
            continue
        if row.end != following or not start < following <= start + _LONGEST_INSTRUCTION:
            raise InputError(
                f"{file}:{row.line}: the listing goes from {start:#x} to {following:#x}, "
                "so a line is missing or repeated, or has the wrong number of bytes"
            )
    return block
