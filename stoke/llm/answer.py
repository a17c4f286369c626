"""From a model's text to a program. Of that text, only instructions reach the assembler."""

import re
from itertools import groupby

from stoke.isa.code.admission import NO_BRANCH
from stoke.isa.code.program import Program
from stoke.isa.errors import InputError
from stoke.read.asm.assembly import assemble_text
from stoke.read.asm.dialects import parse
from stoke.read.asm.semicolons import is_code
from stoke.read.asm.statements import Statement
from stoke.read.elf.source import AssemblySource
from stoke.read.formats import tidied
from stoke.read.options import ReadOptions
from stoke.write.assembly import constant_lines

MOST_LINES = 1000
LONGEST_LINE = 300

_NAME = "answer"
_FENCE = re.compile(r"(?:```|~~~)[`~]*+(?:[\w+#. -]*+\n)?")
_COMMENT = re.compile(r"#|//|;")
_LABEL = re.compile(r"\s*[\w.$]+:\s*")
# What stands around a function in a file. It is dropped, and any other directive is refused.
_FRAME = re.compile(
    r"\.(text|section|globl|global|type|size|p2align|b?align|file|ident|code64|cfi_\w+"
    r"|intel_syntax|att_syntax)"
)


def code_in(answer: str) -> str:
    """The last block that holds an instruction, since an answer often quotes the target first."""
    thoughts_end = answer.rpartition("</think>")[2].partition("<think>")[0]
    pieces = _FENCE.split(re.sub(r"\r\n?", "\n", thoughts_end))
    fenced, outside = pieces[1::2], pieces[::2]
    blocks = [*(run for piece in outside for run in _runs_of_code(piece)), *fenced]
    for block in reversed(blocks):
        if any(_is_statement(line) for line in block.split("\n")):
            return block.strip("\n")
    raise InputError("there is no assembly in it")


def program_in(code: str, target: Program) -> Program:
    """Raises `InputError`, with a cause that is fit to send back."""
    lines = tidied(code).split("\n")
    if len(lines) > MOST_LINES or max(map(len, lines)) > LONGEST_LINE:
        raise InputError(
            f"it has over {MOST_LINES} lines, or one of over {LONGEST_LINE} characters"
        )
    kept = [""] * len(lines)  # each on its own line, for the assembler's messages
    for statement in filter(_is_kept, parse("\n".join(lines), _NAME, None)):
        kept[statement.line - 1] += f"{statement.text};"
    if not any(kept):
        raise InputError("there is no instruction in it")
    text = "\n".join([*(line.removesuffix(";") for line in kept), *constant_lines(target.symbols)])
    options = ReadOptions()
    source = AssemblySource(assemble_text(text, _NAME, options), options)
    return source.target(next(iter(source.names), None)).program


def _is_kept(statement: Statement) -> bool:
    """Raises `InputError` for what can be neither kept nor dropped."""
    if statement.label is not None or _FRAME.fullmatch(statement.operation):
        return False
    if statement.operation.startswith(("j", "loop")):
        raise InputError(f"{_NAME}:{statement.line}: `{statement}`: {NO_BRANCH}")
    if not statement.is_instruction:
        raise InputError(f"{_NAME}:{statement.line}: `{statement}`: only instructions are taken")
    return True


def _runs_of_code(text: str) -> list[str]:
    """The stretches of unfenced text that have no line of prose."""
    lines = [line.strip().strip("`") for line in text.split("\n")]
    runs = groupby(lines, lambda line: not _bare(line) or _is_statement(line))
    return ["\n".join(run) for is_run_of_code, run in runs if is_run_of_code]


def _is_statement(line: str) -> bool:
    return len(line) <= LONGEST_LINE and is_code(_bare(line))


def _bare(line: str) -> str:
    """Without its label and comment."""
    code = _COMMENT.split(line, maxsplit=1)[0]
    label = _LABEL.match(code)
    return code[label.end() if label else 0 :].strip()
