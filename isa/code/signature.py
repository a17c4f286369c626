"""A function's types, as `--sig` spells them: `u32(ptr,u32)`."""

import re
from dataclasses import dataclass

from stoke.isa.errors import InputError

TYPE_WIDTHS = {
    **{f"{sign}{width}": width for sign in "ui" for width in (8, 16, 32, 64, 128)},
    "ptr": 64,
    "f32": 32,
    "f64": 64,
    "v128": 128,
    "v256": 256,
}


def in_vector_register(type_name: str) -> bool:
    return type_name[0] in "fv" and type_name != "void"


@dataclass(frozen=True, slots=True)
class Signature:
    result: str
    arguments: tuple[str, ...]

    @staticmethod
    def parse(text: str) -> "Signature":
        parts = re.fullmatch(r"(\w+)\(([\w,]*)\)", "".join(text.lower().split()))
        if not parts:
            raise InputError(f"cannot read the signature {text!r}: write it like u32(ptr,u32)")
        result, arguments = parts[1], () if parts[2] in ("", "void") else tuple(parts[2].split(","))
        for name in arguments if result == "void" else (result, *arguments):
            if name not in TYPE_WIDTHS:
                known = ", ".join([*TYPE_WIDTHS, "void"])
                raise InputError(f"unknown type {name!r} in {text!r}: choose from {known}")
        return Signature(result, arguments)

    def __str__(self) -> str:
        return f"{self.result}({','.join(self.arguments)})"
