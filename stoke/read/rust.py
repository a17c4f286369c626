"""The functions of a Rust file, by rustc."""

import os
import shlex
import shutil
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from stoke.isa.errors import InputError
from stoke.isa.forms.features import parse_march
from stoke.read.c.compiler import prerequisites, run_compiler, words_of
from stoke.read.c.source import CompilerOutput
from stoke.read.elf.file import Elf
from stoke.read.formats import decode_text
from stoke.read.function import Function
from stoke.read.options import ReadOptions

_USUAL_FLAGS = "-C opt-level=3"
_RUSTS_OWN_NAMES = {"bmi": "bmi1", "pclmul": "pclmulqdq", "cx16": "cmpxchg16b"}


class RustSource(CompilerOutput):
    """`--cflags` are rustc's. The file is compiled where it is, so that it finds its modules."""

    def __init__(self, text: str, name: str, options: ReadOptions) -> None:
        self._text, self._name, self._options = text, name, options
        super().__init__(Elf(self._emit("obj"), name), options)

    def built_from(self, output: Path | None = None) -> list[str]:
        return prerequisites(os.fsdecode(self._emit("dep-info")))

    def function(self, name: str | None = None) -> Function:
        return replace(super().function(name), has_source=True)

    @cached_property
    def assembly_text(self) -> str:
        return self._emit("asm").decode(errors="replace")

    def _emit(self, kind: str) -> bytes:
        compiler = words_of(os.environ.get("RUSTC", "rustc"), "$RUSTC") or ["rustc"]
        if not shutil.which(compiler[0]):
            cause = f"the compiler {compiler[0]} was not found: install it, or name it in $RUSTC"
            raise InputError(f"{self._name}: {cause}")
        given = self._options.cflags
        flags = words_of(_USUAL_FLAGS if given is None else given, "--cflags")
        defaults = {"--crate-type": "lib", "--edition": "2021", "--crate-name": self._crate}
        flags += (f"{k}={value}" for k, value in defaults.items() if k not in shlex.join(flags))
        with tempfile.TemporaryDirectory() as scratch:
            source, output = Path(self._name), Path(scratch, "output")
            if not (source.is_file() and _words_in(source) == self._text.split()):
                source = Path(scratch, source.name)
                source.write_text(self._text, "utf-8", "surrogateescape")
            # Only an incremental build keeps the small functions that other crates could inline.
            readable = ["-Ccodegen-units=1", f"-Cincremental={scratch}", f"--out-dir={scratch}"]
            command = [*compiler, *self._march(), *flags, *readable, f"--emit={kind}={output}"]
            run_compiler([*command, "--", str(source)], self._name, Path(scratch, "log"))
            return output.read_bytes()

    @property
    def _crate(self) -> str:
        return "".join(each if each.isalnum() else "_" for each in Path(self._name).stem)

    def _march(self) -> list[str]:
        """From gcc's spelling."""
        flags = []
        for flag in parse_march(self._options.march).compiler_flags if self._options.march else ():
            if flag.startswith("-march="):
                flags.append(f"-Ctarget-cpu={flag.removeprefix('-march=')}")
            else:
                sign, name = ("-", flag[5:]) if flag.startswith("-mno-") else ("+", flag[2:])
                flags.append(f"-Ctarget-feature={sign}{_RUSTS_OWN_NAMES.get(name, name)}")
        return flags


def _words_in(path: Path) -> list[str]:
    return decode_text(path.read_bytes()).removeprefix("\ufeff").split()
