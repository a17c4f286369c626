"""A disassembler's listing as assembler text.

Addresses become labels and symbols. Where a listing shows bytes they are used, except in an
instruction whose meaning depends on where it stands.
"""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence

from stoke.isa.code.decode import disassemble
from stoke.isa.errors import InputError, UnsupportedError
from stoke.read.asm.listing_rows import HEX, ListedFunction, Row, blocks_of
from stoke.read.asm.statements import Statement, quoted
from stoke.read.elf.references import DOUBT_MARK, RIP_RELATIVE

_BRANCH = re.compile(
    rf"(?:(?:bnd|[cd]s|addr32) )?(j\w+|callq?|loop\w*)(?:,p[nt])? (?:0x)?({HEX})(?: ?<(.*)>)?",
    re.IGNORECASE,
)
_RIP = re.compile(
    rf"(?<![\w-])(-?0x{HEX}|-?\d{{1,12}})?\(%rip\)|\[rip ?([-+] ?(?:0x{HEX}|\d{{1,12}}))?\]",
    re.IGNORECASE,
)
_REACHED = re.compile(rf"\s*(?:0x)?({HEX})(?: <(.*?)([-+](?:0x{HEX}|\d+))?>)?\s*")
_PADDING = re.compile(r"((data16|cs) )*nop[wlq]?\b.*", re.IGNORECASE)
_SCALING = re.compile(r"lea.*(\(,|\[\w+\*)")
# A displacement of zero that an assembler would not have written, had it known the value.
_ZERO_FIELD = re.compile(
    r"[ ,]0x0(\((?!%rbp|%r13)|,%)|%\w+,0x0$|:0x0\b|\[(?!rbp\b|r13\b)[^\[\]]*\+0x0\]"
)
_MOVES_ZERO = re.compile(r"mov +(\$0x0,%[er]\w+|[er]\w+,0x0)")
_MAY_MOVE_ADDRESS = re.compile(rf"{_MOVES_ZERO.pattern}|movq +\$0x0,.*|mov +QWORD .*,0x0")
# An immediate of 32 or 64 bits that is zero, where the instruction has a shorter form.
_LONG_ZERO = re.compile(
    rb"[\x40-\x4f]?([\x05\x0d\x25\x2d\x35\x3d\x68]|[\x69\x81].+)\0{4}|[\x48\x49][\xb8-\xbf]\0{8}",
    re.DOTALL,
)
_OBJECT = re.compile(r"\.o:\s+file format|\A(?!(?s:.*)file format)(?s:.*)^0{13}\w{3} <", re.M)
_KEEPS_FLAGS = re.compile(r"mov|lea|push|pop|nop")
_READS_FLAGS = re.compile(r"cmov|set|adc|sbb|j(?!mp)")
_LIBRARY = re.compile(r"\.so[.\d]*:\s+file format")
_VERSIONED = re.compile(r"([^@]+)@([\w.]+)")
_STORE = re.compile(r"v?mov\w* +(.*\(%rip\)$|[^,]*\[rip)", re.IGNORECASE)
# Only these may be for a literal constant or for a slot of the GOT, neither of which has a name.
_WIDE = re.compile(r"^(lea|f|\w+q |call|jmp|push)|mm\d|\br([abcd]x|[sd]i|bp|\d+)\b|qword", re.I)
_UNSHOWN = "a symbol that only objdump -dr or the object itself shows"
_LOWEST_LINKED_ADDRESS = 0x1000
_SHORT_JUMP = 2


def from_listing(text: str, file: str) -> list[Statement]:
    blocks = blocks_of(text, file)
    counts = Counter(_symbol(block.name or "") for block in blocks)
    is_object, shows_relocations = bool(_OBJECT.search(text)), "R_X86_64" in text
    statements, is_library = [Statement(0, ".text")], bool(_LIBRARY.search(text))
    has_addresses = any(_LONG_ZERO.fullmatch(row.code or b"") for b in blocks for row in b.rows)
    for number, block in enumerate(blocks):
        start = block.rows[0].address
        is_low = start is not None and start < _LOWEST_LINKED_ADDRESS
        hides_relocations = (is_object or is_low) and not shows_relocations
        for row in block.rows:
            if not _jump_agrees(row):
                raise InputError(
                    f"{file}:{row.line}: the bytes are one jump, but the text is another: "
                    "make them agree, or delete the column of bytes"
                )
        is_in_doubt = is_object and hides_relocations
        addresses = _hidden_addresses(block.rows, has_addresses) if is_in_doubt else set()
        body = _Writer(block, number, hides_relocations, is_library, addresses).statements()
        if block.name is None:
            statements += body
            continue
        name = _symbol(block.name)
        label = quoted(name if counts[name] == 1 else f"{name}.{number}")
        heading = f".globl {label}", f".type {label}, @function", f"{label}:"
        statements += [Statement(block.rows[0].line, each) for each in heading]
        statements += [*body, Statement(0, f".size {label}, .-{label}")]
    return statements


class _Writer:
    def __init__(
        self,
        block: ListedFunction,
        number: int,
        hides_relocations: bool,
        is_library: bool,
        hidden: set[int],
    ) -> None:
        self._is_library = is_library
        self._rows, self._hides_relocations = block.rows, hides_relocations
        self._addresses = hidden
        self._end = None if block.name else block.rows[-1].end  # a snippet may jump to its end
        addresses = [*(row.address for row in block.rows), self._end]
        self._labels = {at: f".L{number}_{at:x}" for at in addresses if at is not None}

    def statements(self) -> Iterator[Statement]:
        for row in self._rows:
            if row.address is not None:
                yield Statement(row.line, f"{self._labels[row.address]}:")
            if branch := _BRANCH.fullmatch(row.text):
                yield Statement(row.line, f"{branch[1]} {self._destination(row, branch)}")
            else:
                yield from self._instruction(row)
        if self._end is not None:
            yield Statement(0, f"{self._labels[self._end]}:")

    def _destination(self, row: Row, branch: re.Match[str]) -> str:
        address = int(branch[2], 16)
        if row.relocations:
            return _operand(row.relocations[0].symbol)
        is_zero = address == row.end and address - (row.address or 0) > _SHORT_JUMP
        if is_zero and self._hides_relocations:
            return _operand(_UNSHOWN)
        name = (branch[3] or f"{address:#x}").removesuffix("@plt")  # a linker makes its own stub
        return self._labels.get(address) or _operand(name)

    def _instruction(self, row: Row) -> Iterator[Statement]:
        text = "nop" if _PADDING.fullmatch(row.text) else row.text.removeprefix("bnd ")
        rip = _RIP.search(text)
        symbol = _reached(row, rip) if rip else None
        if symbol and not row.relocations and (comment := _REACHED.fullmatch(row.comment)):
            symbol = yield from self._declared(row, symbol, comment[2] or "", comment[3] or "")
        # A relocation at the start of an instruction has it refused, should it be reached.
        for each in row.relocations:
            if not (symbol and each.kind in RIP_RELATIVE):
                yield Statement(row.line, f".reloc ., {each.kind}, {_operand(each.symbol)}")
        is_suspect = self._hides_relocations and bool(_ZERO_FIELD.search(text))
        is_suspect |= row.line in self._addresses
        if (is_suspect and not _SCALING.match(text)) or (rip and not symbol):
            yield Statement(row.line, f".reloc ., R_X86_64_32, {_operand(_UNSHOWN)}")
        if rip and symbol:
            operand = f"{symbol}(%rip)" if "%" in rip[0] else f"[rip+{symbol}]"
            yield Statement(row.line, text.replace(rip[0], operand))
        else:
            yield Statement(row.line, text, row.code)

    def _declared(
        self, row: Row, operand: str, name: str, offset: str
    ) -> Generator[Statement, None, str]:
        """Yields what the disassembler's name for an address implies, and returns the operand.

        objdump counts from the nearest symbol, in hex, even to an address that is not that
        symbol's. And it calls a slot of the GOT by the name of what the slot points to.
        """
        is_wide = bool(_WIDE.search(row.text)) and not _STORE.match(row.text)
        is_doubtful = "x" in offset and (is_wide or "@" in name)
        if versioned := _VERSIONED.fullmatch(name):
            plain, version = versioned.groups()
            if version == "Base":  # it has none, and is defined elsewhere
                return f"{_operand(plain)}@GOTPCREL"
            yield Statement(row.line, f".symver {quoted(_symbol(name))}, {name}")
            if self._is_library and not offset:
                return f"{operand}@GOTPCREL"
            is_doubtful = is_doubtful or (is_wide and not row.text.startswith("lea"))
        if is_doubtful:
            yield Statement(row.line, f".set {quoted(DOUBT_MARK + name.partition('@')[0])}, 0")
        return operand


def _hidden_addresses(rows: Sequence[Row], has_addresses: bool) -> set[int]:
    """The lines with a zero that may be an address.

    Any may in an object that `has_addresses` as immediates. In another, it is those that move a
    zero where optimized code would use `xor`, had it known the value.
    """
    if has_addresses:
        return {
            row.line
            for row in rows
            if _LONG_ZERO.fullmatch(row.code or b"") or _MAY_MOVE_ADDRESS.fullmatch(row.text)
        }
    if any(re.fullmatch(r"mov +(%rsp,%rbp|rbp,rsp)", row.text) for row in rows):
        return set()
    lines, are_flags_live = set(), False
    for row in reversed(rows):
        if _MOVES_ZERO.fullmatch(row.text) and not are_flags_live:
            lines.add(row.line)
        elif not _KEEPS_FLAGS.match(row.text):
            are_flags_live = bool(_READS_FLAGS.match(row.text))
    return lines


def _jump_agrees(row: Row) -> bool:
    branch = _BRANCH.fullmatch(row.text) if row.code and not row.relocations else None
    if not branch:
        return True
    try:
        raw = disassemble(row.code, (row.address or 0) % 2**64)
    except UnsupportedError:
        return False
    is_same_jump = branch[1].lower().removesuffix("q") == raw.mnemonic.rpartition(" ")[2]
    return is_same_jump and raw.op_str in (hex(int(branch[2], 16)), branch[2].lstrip("0") or "0")


def _reached(row: Row, rip: re.Match[str]) -> str | None:
    """The symbol and offset for a displacement from rip, if the listing shows them."""
    for each in row.relocations:
        if each.kind in RIP_RELATIVE and row.end is not None:
            offset = each.addend + row.end - each.address
            return f"{_operand(each.symbol)}{RIP_RELATIVE[each.kind]}{offset:+}"
    written = (rip[1] or rip[2] or "0").replace(" ", "").lower()
    displacement = int(written, 16 if "x" in written else 10)
    if not displacement:
        return None
    if comment := _REACHED.fullmatch(row.comment):
        if comment[2]:
            return _operand(comment[2]) + (comment[3] or "")
        return _unnamed(int(comment[1], 16))
    return None if row.end is None else _unnamed((row.end + displacement) % 2**64)


def _symbol(name: str) -> str:
    """Without a default version, and safe from the meanings that `@` and `.` have in assembly."""
    name = re.sub(r"@@[\w.]+$", "", name).replace("@", ".")
    return f"unnamed{name}" if name.startswith((".", "_GLOBAL_OFFSET_TABLE_")) else name


def _unnamed(address: int) -> str:
    """Neighbours share a symbol, which keeps what is known: which accesses overlap."""
    offset = address % (1 << 30)
    return f"unnamed.{address - offset:x}+{offset}"


def _operand(name: str) -> str:
    """Always in quotes, so that Intel syntax cannot take it for a register or an operator."""
    return '"' + quoted(_symbol(name)).strip('"') + '"'
