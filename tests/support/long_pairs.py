"""Long kernels, each a function of a state and an input that do not overlap."""

import re
from functools import cache
from importlib import resources

from stoke.read.source import ReadOptions, read_text
from support.proofs import CASES, pair

P256 = 2**256 - 2**224 + 2**192 + 2**96 - 1

_OTHERS = (CASES / "long_kernels.c").read_text()
_FILES = sorted((resources.files("stoke.corpus") / "long").iterdir(), key=str)
CORPUS = {each.name[:-2]: each.read_text() for each in _FILES if each.name.endswith(".c")}
SOURCES = CORPUS | dict.fromkeys(re.findall(r"^void (\w+)", _OTHERS, re.MULTILINE), _OTHERS)


@cache
def _built(source, compiler, flags):
    return read_text(source, "long.c", ReadOptions(cc=compiler, cflags=flags, march="broadwell"))


def compiled(name, compiler, flags="-O3"):
    return _built(SOURCES[name], compiler, flags).target(name).program


def long_pair(name, target, rewrite, assume=()):
    given = ("restrict(rdi)", "restrict(rsi)", "aligned(rsp + 8, 16)", *assume)
    return pair(target, rewrite, "void(ptr,ptr)", name=name, assume=given)
