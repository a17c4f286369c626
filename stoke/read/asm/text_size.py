"""Refusing a text that is past a limit, before any time is spent on it."""

import re

from stoke.isa.errors import InputError, UnsupportedError
from stoke.read import limits

_REPEAT = re.compile(r"\s*+\.(?:(endr)|rept\s++([1-9]\d{0,30})\s*$|rept|irp)", re.IGNORECASE)


def too_large(name: str, limit: int) -> InputError:
    return InputError(f"{name}: it is larger than the limit of {limit // limits.MEBIBYTE} MiB")


def check_line_count(text: str, name: str) -> None:
    if text.count("\n") > limits.LINES:
        raise InputError(f"{name}: it is longer than the limit of {limits.LINES:,} lines")


def check_assembly_size(text: str, name: str) -> None:
    """By the look of each line. What a macro makes of it is left to the assembler's limits."""
    _check_repetitions(text, name)
    total, since_label = text.count(";"), 0
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > limits.LINE_LENGTH:
            most = f"the limit of {limits.LINE_LENGTH:,} characters"
            raise InputError(f"{name}:{number}: this line is longer than {most}")
        if line.lstrip()[:1] not in ".#;":
            total, since_label = total + 1, since_label + 1
        if ":" in line:
            since_label = 0
        elif since_label > limits.INSTRUCTIONS:
            most = f"the limit of {limits.INSTRUCTIONS:,} instructions"
            raise UnsupportedError(f"{name}:{number}: this function is longer than {most}")
    if total > limits.INSTRUCTIONS_IN_TEXT:
        most = f"the limit of {limits.INSTRUCTIONS_IN_TEXT:,} instructions in one text"
        raise InputError(f"{name}: it is past {most}: give the object file, or a part of it")


def _check_repetitions(text: str, name: str) -> None:
    nested = [1]
    for number, line in enumerate(text.split("\n"), 1):
        if not (repeat := _REPEAT.match(line)):
            continue
        if not repeat[1]:
            nested.append(nested[-1] * int(repeat[2] or 1))
        elif len(nested) > 1:
            nested.pop()
        if nested[-1] > limits.REPETITIONS:
            most = f"the limit of {limits.REPETITIONS:,} repetitions"
            raise InputError(f"{name}:{number}: `.rept` is past {most}")
