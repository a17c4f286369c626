"""What a user can say about how a file is to be read."""

from dataclasses import dataclass

from stoke.isa.code.syntax import Syntax


@dataclass(frozen=True)
class ReadOptions:
    cc: str | None = None  # else $CC, or $CXX for C++
    cflags: str | None = None  # else -O3
    march: str | None = None
    syntax: Syntax | None = None  # else as the text shows
    abi: str | None = None  # the name that --abi gave
    sig: str | None = None  # a Python function has no meaning without one
    directory: str | None = None  # in which the compiler runs
    is_written_whole: bool = False  # so a function's callers in the file stay its callers
    is_verified: bool = False  # against a rewrite of the user's own, and not searched
