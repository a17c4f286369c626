"""Reading texts and building binaries, for the tests of stoke/read and stoke/write."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from stoke.isa.code.syntax import listing
from stoke.read.source import ReadOptions, read_source, read_text

INPUTS = Path(__file__).parent.parent / "stoke" / "read" / "inputs"
CLANG = next(filter(shutil.which, ["clang", *(f"clang-{n}" for n in range(25, 13, -1))]), "clang")

on_x86_linux = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="assembling and compiling need an x86-64 Linux host",
)


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


COMPILERS = [pytest.param(each, marks=needs(each)) for each in ("gcc", CLANG)]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def text_target(text, name="t.s", function=None, **options):
    return read_text(text, name, ReadOptions(**options)).target(function)


def file_target(path, function=None, **options):
    return read_source(path, ReadOptions(**options)).target(function)


def spelled(target):
    return "; ".join(listing(target.program))
