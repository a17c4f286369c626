"""How a header declares its function, and moves C's values into registers and out of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stoke.isa.code.abi import WIN64
from stoke.isa.code.contract import Contract
from stoke.isa.code.signature import TYPE_WIDTHS, Prototype, SourceType, pieces_of
from stoke.isa.errors import InputError

TYPES = {f"u{width}": f"uint{width}_t" for width in (8, 16, 32, 64)}
TYPES |= {f"i{width}": f"int{width}_t" for width in (8, 16, 32, 64)}
TYPES |= {"u128": "__uint128_t", "i128": "__int128_t", "f32": "float", "f64": "double"}
TYPES |= {"v128": "__m128i", "v256": "__m256i", "v512": "__m512i", "ptr": "void *", "void": "void"}

# The keywords of C and C++, and what a compiler or the header's includes define.
_TAKEN = re.compile(
    r"""alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char(\d+_t)?|class
    |co_(await|return|yield)|compl|concept|const(eval|expr|init)?|\w+_cast|continue|decltype|default
    |delete|do|double|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long
    |mutable|namespace|new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|public
    |register|requires|restrict|return|short|(un)?signed|sizeof|static(_assert)?|struct|switch
    |template|this|thread_local|throw|true|try|type(def|id|name|of|of_unqual)|union|using|virtual
    |void|volatile|while|xor|xor_eq|main|linux|unix|NULL|u?int\w+_t|(size|wchar)_t
    |_(Align(as|of)|Atomic|BitInt|Bool|Complex|Generic|Noreturn|Static_assert|Thread_local)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Conversion:
    """The C expressions that a value is made of, after the `statements` that they need."""

    values: Sequence[str]
    statements: Sequence[str] = ()


def c_name(symbol: str) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", symbol, flags=re.ASCII)
    return f"{name}_" if not name or _TAKEN.fullmatch(name) else name


def declared_for(contract: Contract, *, stores: bool) -> Prototype:
    """The source's own prototype, if there is one. Raises `InputError` if C can spell none."""
    prototype, signature = contract.prototype, contract.signature
    if prototype is None:
        if signature is None:
            raise InputError("a C header needs the function's types: give --sig, as in 'u32(u32)'")
        spelled = TYPES if stores else TYPES | {"ptr": "const void *"}
        prototype = Prototype(
            None,
            SourceType(TYPES.get(signature.result, "")),
            tuple(SourceType(spelled.get(each, "")) for each in signature.arguments),
            preamble=("#include <immintrin.h>",) * bool(re.search(r"v\d", str(signature))),
            convention="ms_abi" if contract.abi.name == WIN64.name else None,
        )
    if not all(each.text for each in (prototype.result, *prototype.parameters)):
        raise InputError("a C header cannot spell the function's types: use -o with .s or .o")
    return prototype


def register_types(passed: str) -> list[str]:
    """For the pieces of a type. Narrow integers are widened, as clang expects of a caller."""
    pieces = pieces_of(passed)
    widened = (f"{e[0]}32" if TYPE_WIDTHS[e] < 32 else e for e in pieces)
    return [TYPES[each] for each in widened]


def taken_apart(name: str, passed: str, declared: SourceType) -> Conversion:
    """A parameter as one value for each of its registers."""
    if declared.is_by_address:
        return Conversion([f"(void *)__builtin_addressof({name})"])
    if passed in ("u128", "i128"):
        return Conversion([f"(uint64_t){name}", f"(uint64_t)((__uint128_t){name} >> 64)"])
    if _is_plain(passed, declared):
        cast = "" if register_types(passed) == [declared.text] else f"({register_types(passed)[0]})"
        return Conversion([cast + name])
    members = f"{declaration(declared.text, 'whole')}; {_pieces(passed)}"
    values = [f"{name}_as.pieces.p{index}" for index in range(len(pieces_of(passed)))]
    return Conversion(values, [f"union {{ {members} }} {name}_as = {{{name}}};"] if values else [])


def returned(values: Sequence[str], passed: str, declared: SourceType) -> Iterator[str]:
    """The statements that make the result of the values of its registers."""
    text = declared.text
    if declared.is_by_address:
        yield f"return ({text})*({text.rstrip('&')}*){values[0]};"
    elif passed in ("u128", "i128") and len(values) == 2:
        yield f"return ({text})((__uint128_t){values[1]} << 64 | {values[0]});"
    elif _is_plain(passed, declared):
        yield f"return {'' if text == TYPES[passed] else f'({text})'}{values[0]};"
    else:
        members = f"{_pieces(passed)} {declaration(text, 'whole')};"
        yield f"union {{ {members} }} result = {{{{{', '.join(values)}}}}};"
        yield "return result.whole;"


def declaration(c_type: str, name: str) -> str:
    return f"{c_type}{'' if c_type.endswith(('*', '&')) else ' '}{name}"


def _is_plain(passed: str, declared: SourceType) -> bool:
    """Whether a cast between the two keeps the bits."""
    return passed in TYPES and (passed[0] in "uip" or TYPES[passed] == declared.text)


def _pieces(passed: str) -> str:
    """A struct with a member for each register. Each starts an eightbyte."""
    members = (
        f"{declaration(TYPES[each], f'p{index}')}{' __attribute__((aligned(8)))' * narrow};"
        for index, each in enumerate(pieces_of(passed))
        for narrow in [index > 0 and TYPE_WIDTHS[each] < 64]
    )
    return f"struct {{ {' '.join(members)} }} pieces;"
