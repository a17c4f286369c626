"""Machine code in hexadecimal: one snippet in a file, or one in each row of a table."""

import csv
import io
import re

from stoke.isa.errors import InputError
from stoke.read import limits
from stoke.read.asm.text_size import too_large
from stoke.read.elf.names import choose, symbol_for_file
from stoke.read.function import Function
from stoke.read.options import ReadOptions
from stoke.read.target import Source

_COMMENT = re.compile(r"(#|//|;).*")
_NOISE = re.compile(r"""\\x|\b0x|\bb(?=["'])|[\s,{}\[\]"']""", re.IGNORECASE)
_DIGITS = re.compile(r"[0-9a-f]+", re.IGNORECASE)
_CODE_COLUMNS = ("hex", "bytes", "code", "block")
_NAME_COLUMNS = ("name", "function", "program", "id")
_TITLE_ROWS = 10
_ENOUGH_TO_TELL = 1 << 16

Row = tuple[int, list[str]]  # a line number, and the cells


class HexSource(Source):
    """Bare bytes, which go by any name."""

    def __init__(self, text: str, file: str, options: ReadOptions) -> None:
        super().__init__(file, options)
        if len(text) > limits.HEX_BYTES:
            raise too_large(file, limits.HEX_BYTES)
        lines = enumerate(text.split("\n"), 1)
        self._code = b"".join(_parse(line, f"{file}:{number}") for number, line in lines)
        if not self._code:
            raise InputError(f"{file}: there is no code in it")

    @property
    def names(self) -> list[str]:
        return [symbol_for_file(self.file)]

    def function(self, name: str | None = None) -> Function:
        return Function(name or self.names[0], self.file, self._code)


class TableSource(Source):
    """A CSV file. Each row goes by its name, with its line number unless all names differ."""

    def __init__(self, text: str, file: str, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._snippets = _snippets(_rows(text, file), file)

    @property
    def names(self) -> list[str]:
        return list(self._snippets)

    def function(self, name: str | None = None) -> Function:
        if name is None or name not in self._snippets:
            name = choose(name, self.names, self.file)
        line, cell = self._snippets[name]
        place = f"{self.file}:{line}"
        if code := _parse(cell, place):
            return Function(name, place, code)
        raise InputError(f"{place}: there is no code in this row")


def is_hex(text: str) -> bool:
    """Whether it can only be bytes: `add` and `dec` are spelled with hex digits too."""
    words = _COMMENT.sub("", text[:_ENOUGH_TO_TELL])
    is_mnemonic = re.search(r"\b(ad[cd]|dec|d[bd])\s+(0x|\[)", words, re.IGNORECASE)
    return bool(_DIGITS.fullmatch(_NOISE.sub("", words))) and not is_mnemonic


def _parse(line: str, place: str) -> bytes:
    padded = re.sub(r"\b0x([0-9a-f])\b", r"0\1", _COMMENT.sub("", line), flags=re.IGNORECASE)
    words = _NOISE.sub(" ", padded).split()
    for word in words:
        if len(word) % 2 or not _DIGITS.fullmatch(word):
            shown = word if len(word) < 40 else f"{word[:16]}...{word[-16:]}"
            raise InputError(f"{place}: {shown!r} is not whole bytes in hexadecimal")
    return bytes.fromhex("".join(words))


def _snippets(rows: list[Row], file: str) -> dict[str, tuple[int, str]]:
    """The line and the code of each row, by name."""
    for line, cells in rows[:_TITLE_ROWS]:
        titles = [cell.lower() for cell in cells]
        if code := [titles.index(title) for title in _CODE_COLUMNS if title in titles]:
            named = [titles.index(title) for title in _NAME_COLUMNS if title in titles]
            rows = [row for row in rows if row[0] > line and row[1] != cells]
            break
    else:
        code, named = [_code_column(rows, file)], []

    def cell(cells: list[str], columns: list[int]) -> str:
        return cells[columns[0]] if columns and columns[0] < len(cells) else ""

    labels = [" ".join(cell(cells, named).split()) or symbol_for_file(file) for _, cells in rows]
    are_distinct = bool(named) and len(set(labels)) == len(labels)
    return {
        label if are_distinct else f"{label}_{line}": (line, cell(cells, code))
        for label, (line, cells) in zip(labels, rows, strict=True)
    }


def _rows(text: str, file: str) -> list[Row]:
    """The rows that hold anything, with their line numbers."""
    delimiter = max(",;\t|", key=text.count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{file}:{reader.line_num}: this is not CSV: {error}") from None
    return [(line, row) for line, row in rows if any(row) and not row[0].startswith("#")]


def _code_column(rows: list[Row], file: str) -> int:
    """Without a header, the one column whose every cell is whole bytes."""
    whole_bytes = re.compile(r"([0-9a-fA-F]{2} ?)*")
    columns = [
        index
        for index in range(min((len(row) for _, row in rows), default=0))
        if all(whole_bytes.fullmatch(row[index]) for _, row in rows)
    ]
    if len(columns) != 1:
        raise InputError(f"{file}: cannot tell which column holds the code: title it `hex`")
    return columns[0]
