"""The directives and labels of NASM and MASM, as those of GNU as. Their macros are not read."""

import re
from collections.abc import Iterator

from stoke.isa.errors import InputError
from stoke.read import limits
from stoke.read.asm.statements import REGISTER, Statement, outside_quotes, quoted, split_labels

_NAME = r"[\w.$@?]+"
_STORAGE = "d[bwdq]|res[bwdq]|equ"
_SIGNS = re.compile(
    r"^[ \t]*+(\[?(bits +\d|(section|segment) +\.|global +\w|default +(rel|abs))|use64\b|%[a-z]"
    rf"|\.code[ \t]*$|({_NAME}:?[ \t]+)?({_STORAGE})[ \t]+\S|[^#;\n]{{1,300}}\sproc[ \t]*(;|$))",
    re.IGNORECASE | re.MULTILINE,
)
_UP_TO = r"""(?:"[^"]*"|'[^']*'|[^{}])+"""
# A name that needs no colon, for the word that follows it.
_NAMED = re.compile(
    rf"({_NAME}|\S.*\))(?::?\s++)({_STORAGE}|times|segment|ends|proc|endp)\b(.*)", re.IGNORECASE
)
_ADDRESS = re.compile(r"\[\s*+(?:(rel|abs)\s++)?([^\[\]]*)\]", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?\d+\.\d*(e[-+]?\d+)?", re.IGNORECASE)
_MSVC_CONSTANT = re.compile(r"(?:^|(?<=PTR ))__(real|[xy]mm)@(\w+)")
_MSVC_FLOAT = re.compile(r"(?<=D[DQ] )(0[0-9a-f]{8,16})r\b")
_WITH_RESPECT_TO = re.compile(r"\swrt\s+\.\.(\w+)", re.IGNORECASE)

_WIDTHS = {"b": 1, "w": 2, "d": 4, "q": 8}
_INTEGERS = {"db": ".byte", "dw": ".short", "dd": ".long", "dq": ".quad"}
_FLOATS = {"dd": ".float", "dq": ".double"}
_IGNORED = {"extern", "extrn", "cpu", "use64", "end", "option", "npad", "includelib"}
_DIRECTIVES = {"bits": ".code{}", "use32": ".code32", "align": ".balign {}", "alignb": ".balign {}"}
_SECTIONS = {".code": ".text", "_text": ".text", ".const": ".rodata", "const": ".rodata"}
_SECTIONS |= {"_data": ".data", "_bss": ".bss"}


def is_nasm(text: str) -> bool:
    return bool(_SIGNS.search(text))


def from_nasm(text: str, name: str) -> list[Statement]:
    translator = _Translator()
    statements: list[Statement] = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            texts = translator.translate(_MSVC_FLOAT.sub(r"0x\1", line))
            statements += [Statement(number, _with_local_constant(each)) for each in texts if each]
        except InputError as error:
            raise InputError(f"{name}:{number}: {error}") from None
    return statements


def _with_local_constant(text: str) -> str:
    """MSVC's `__real@3f800000` is read-only, and is reached through rip without saying so."""
    return _MSVC_CONSTANT.sub(r".L\1.\2" if text.endswith(":") else r"[rip+.L\1.\2]", text)


class _Translator:
    def __init__(self) -> None:
        self._scope, self._is_relative = "", False
        self._definitions: dict[str, str] = {}

    def translate(self, line: str) -> Iterator[str]:
        uncommented = re.match(_UP_TO.format(";#"), line)
        code = re.sub(r"^\[(.*)\]$", r"\1", uncommented[0].strip() if uncommented else "")
        if code.startswith("%"):
            self._define(code)
            return
        code = self._substituted(code)
        if named := _NAMED.fullmatch(code):
            name, word, rest = named[1], named[2].lower(), named[3]
            code = {
                "equ": f".set {name}, {rest}",
                "proc": f"{quoted(name)}:",
                "segment": f"section {name}",
                "ends": "",
                "endp": "",
            }.get(word, f"{name}: {word} {rest}")
        for statement in split_labels(0, code):
            if statement.label:
                self._scope = self._scope if statement.label[0] == "." else statement.label
                yield f"{self._scoped(statement.label)}:"
            else:
                yield from self._statement(statement.operation, statement.operands)

    def _define(self, code: str) -> None:
        definition = re.fullmatch(r"%(?:define|xdefine)\s+(\w+)(?:\s+(.*))?", code)
        if not definition:
            raise InputError(
                "of NASM's preprocessor only a plain %define is read: give the object file instead"
            )
        self._definitions[definition[1]] = self._substituted(definition[2] or "")

    def _substituted(self, code: str) -> str:
        def defined(text: str) -> str:
            return re.sub(r"\w+", lambda word: self._definitions.get(word[0], word[0]), text)

        expanded = outside_quotes(defined, code) if self._definitions else code
        if len(expanded) > len(code) + limits.DEFINE_GROWTH:
            most = f"the limit of {limits.DEFINE_GROWTH:,} characters"
            raise InputError(f"%define makes this line longer by more than {most}")
        return expanded

    def _statement(self, word: str, operands: str) -> list[str]:
        if word in _IGNORED:
            return []
        if word == "default":
            self._is_relative = operands.lower() == "rel"
            return []
        if word in ("global", "public"):
            return [f".globl {each.partition(':')[0]}" for each in operands.split(",")]
        if word in ("section", "segment", ".code", ".const"):
            section = (operands.split() or [word])[0].lower()
            return [f".section {_SECTIONS.get(section, section)}"]
        if word == "times" and (parts := re.fullmatch(r"(\S+)\s+(?!times)(\w+)(.*)", operands)):
            repeated = self._statement(parts[2].lower(), parts[3].strip())
            return [f".rept {self._expand(parts[1])}", *repeated, ".endr"]
        if word in _INTEGERS:
            values = re.findall(_UP_TO.format(","), operands)
            return [self._datum(word, value.strip()) for value in values]
        if re.fullmatch("res[bwdq]", word):
            return [f".zero {_WIDTHS[word[3]]} * ({self._expand(operands)})"]
        if (word, operands) == ("ret", "0"):  # as MSVC prints it
            return ["ret"]
        if word in _DIRECTIVES:
            return [_DIRECTIVES[word].format(self._expand(operands))]
        return [f"{word} {self._expand(operands)}".strip()]

    def _datum(self, word: str, value: str) -> str:
        if word == "db" and value[:1] in ("'", '"'):
            return ".byte " + ", ".join(map(str, value[1:-1].encode()))
        if word in _FLOATS and _FLOAT.fullmatch(value):
            return f"{_FLOATS[word]} {value}"
        return f"{_INTEGERS[word]} {self._expand(value)}"

    def _expand(self, operands: str) -> str:
        return outside_quotes(self._expression, operands).strip()

    def _expression(self, text: str) -> str:
        text = re.sub(_NAME, lambda word: self._word(word[0]), text)
        text = _WITH_RESPECT_TO.sub(lambda found: f"@{found[1].upper()}", text)
        return _ADDRESS.sub(self._address, re.sub(r"@GOT\b", "@GOTPCREL", text))

    def _word(self, word: str) -> str:
        if not word[0].isdigit():
            return "." if word == "$" else self._scoped(word)
        digits = word.replace("_", "").lower()
        if re.fullmatch(r"[01]+b", digits):
            return f"0b{digits[:-1]}"
        if re.fullmatch(r"\d[0-9a-f]*h", digits):
            return f"0x{digits[:-1]}"
        return (digits.lstrip("0") or "0") if digits.isdigit() else digits

    def _scoped(self, label: str) -> str:
        """A name with a dot belongs to the last label without one; `$LN3@f` is MSVC's."""
        if label.startswith("$L"):
            return ".L" + re.sub(r"\W", "_", label)
        if label.startswith(".") and not label.startswith(".."):
            return ".L" + re.sub(r"\W", "_", self._scope) + label
        return label

    def _address(self, found: re.Match[str]) -> str:
        mode, inner = found[1], found[2]
        has_name = re.search(r"(?<!\w)[a-z_.]", inner, re.IGNORECASE)
        has_register = re.search(rf"\b({REGISTER}\b|[fg]s:)", inner, re.IGNORECASE)
        is_relative = mode.lower() == "rel" if mode else self._is_relative
        return f"[rip+{inner}]" if is_relative and has_name and not has_register else f"[{inner}]"
