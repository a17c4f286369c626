"""C and C++ to an object, by the user's own compiler."""

import os
import re
import shlex
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from stoke.isa.errors import InputError
from stoke.isa.forms.features import parse_march
from stoke.read import limits
from stoke.read.options import ReadOptions
from stoke.read.processes import run_in_group

LANGUAGES = {".c": "c", ".h": "c", ".i": "c"}
LANGUAGES |= dict.fromkeys((".C", ".cc", ".cpp", ".cxx", ".c++", ".hpp", ".ii"), "c++")

_COMPILERS = {"c": ("CC", "cc", "gcc", "clang"), "c++": ("CXX", "c++", "g++", "clang++")}
_PREPROCESSED = {"c": "cpp-output", "c++": "c++-cpp-output"}
# Debug information in the object itself, and machine code rather than the compiler's own IR.
# With a section for each variable, a pointer past one cannot be taken for the next.
# The recorded flags include those that a response file or a wrapper adds.
_READABLE = ("-g", "-gno-split-dwarf", "-fno-lto", "-fdata-sections", "-grecord-gcc-switches")
# clang has no -mabi=ms, but it can put code for Windows in an ELF file.
_CLANG_FOR_WINDOWS = ["--target=x86_64-pc-windows-elf", "-ffreestanding"]
_CLANG_FOR_COFF = ["--target=x86_64-pc-windows-gnu", "-fasynchronous-unwind-tables"]
_DIRECTIVE = re.compile(r'^[ \t]*#[ \t]*(include *[<"]|endif\b)|^[ \t]*#define ', re.MULTILINE)
_SHOWN_ERRORS = 3


@dataclass(frozen=True)
class Compilation:
    """One source text, and the command that compiles it as the user asked."""

    text: str
    name: str
    language: str
    options: ReadOptions
    edited: str | None = None  # preprocessed text, to compile in its place

    def object_code(self) -> bytes:
        return self._compile("-c", *_READABLE)

    def assembly(self) -> str:
        coff = _CLANG_FOR_COFF if self.is_for_windows else []
        text = self._compile("-S", "-gno-split-dwarf", "-fno-lto", "-fno-verbose-asm", *coff)
        return text.decode(errors="replace")

    @property
    def preprocessed(self) -> str:
        return self._preprocessing[0]

    @property
    def included_files(self) -> list[str]:
        return [str(Path(self.options.directory or "", each)) for each in self._preprocessing[1]]

    @cached_property
    def _preprocessing(self) -> tuple[str, list[str]]:
        with tempfile.TemporaryDirectory() as scratch:
            rule = Path(scratch, "rule")
            text = self._run(
                self.text,
                self.language,
                "-E",
                "-MD",
                "-MF",
                str(rule),
                "-Wno-unused-command-line-argument",
            )
            included = prerequisites(os.fsdecode(rule.read_bytes()))[1:] if rule.exists() else []
        return text.decode("utf-8", "surrogateescape"), included

    def _compile(self, *flags: str) -> bytes:
        if self.edited is None:
            return self._run(self.text, self.language, *flags)
        return self._run(self.edited, _PREPROCESSED[self.language], *flags, "-w")

    def _run(self, text: str, language: str, *flags: str) -> bytes:
        """What the compiler writes when `flags` follow the user's."""
        folder = str(Path(self.name).parent)
        command = [*self.command, *flags, "-iquote", folder, "-x", language]
        quoted = re.sub(r'["\\]', r"\\\g<0>", self.name).replace("\n", r"\n")
        marker = "#" if language in _PREPROCESSED.values() else "#line"
        text = f'{marker} 1 "{quoted}"\n{text}\n'
        with tempfile.TemporaryDirectory() as scratch:
            source, output = Path(scratch, "source"), Path(scratch, "output")
            source.write_text(text, "utf-8", "surrogateescape")
            command += [f"-ffile-prefix-map={source}={self.name}"] * ("=" not in self.name)
            command += [str(source), "-o", str(output)]
            run_compiler(command, self.name, Path(scratch, "log"), self.options.directory)
            if not output.exists():
                raise InputError(f"{self.name}: {command[0]} wrote nothing: check --cflags")
            return output.read_bytes()

    @property
    def command(self) -> list[str]:
        flags = words_of("-O3" if self.options.cflags is None else self.options.cflags, "--cflags")
        march = parse_march(self.options.march).compiler_flags if self.options.march else ()
        abi = []
        if self.options.abi == "win64":
            abi = _CLANG_FOR_WINDOWS if self._is_clang else ["-mabi=ms"]
        return [*self._compiler(), *march, *abi, *flags]

    @property
    def is_for_windows(self) -> bool:
        """gcc takes only the calling convention from `--abi win64`."""
        return self.options.abi == "win64" and self._is_clang

    @cached_property
    def _is_clang(self) -> bool:
        probe = replace(self, text="__clang__", options=ReadOptions(self.options.cc, cflags=""))
        return "__clang__" not in probe.preprocessed.split()

    def _compiler(self) -> list[str]:
        variable, *usual = _COMPILERS.get(self.language, _COMPILERS["c"])
        chosen = words_of(self.options.cc or os.environ.get(variable, ""), f"${variable}")
        for words in [chosen] if chosen else [[name] for name in usual]:
            if shutil.which(words[0]):
                return words
        raise InputError(
            f"{self.name}: the compiler {(chosen or usual)[0]} was not found: "
            f"install one and name it in ${variable}, or give assembly or an object file"
        )


def run_compiler(command: list[str], name: str, log: Path, directory: str | None = None) -> None:
    """Within the limits. `name` is the source's, for the message of an `InputError`."""
    # The shell sets the limits: Python cannot, safely, between fork and exec beside threads.
    memory, output = limits.COMPILER_MEMORY // 1024, limits.COMPILED_BYTES // 512
    script = f'ulimit -v {memory} 2>&-; ulimit -f {output} 2>&-; exec "$@"'
    limited, seconds = ["/bin/sh", "-c", script, "sh", *command], limits.COMPILER_SECONDS
    with log.open("wb") as said:
        status = run_in_group(limited, seconds, stdout=said, stderr=said, directory=directory)
    if status is None:
        raise InputError(f"{name}: compiling passed the limit of {seconds} s")
    if status:
        lines = log.read_text("utf-8", "replace").strip().splitlines() or [f"status {status}"]
        shown = "\n".join(([x for x in lines if "error" in x.lower()] or lines)[:_SHOWN_ERRORS])
        raise InputError(
            shown if shown.startswith(name) else f"{name}: {command[0]} failed: {shown}"
        )


def needs_preprocessor(assembly: str) -> bool:
    """To an assembler, `#ifdef` and `#define` are comments, and the code would be misread."""
    return bool(_DIRECTIVE.search(assembly))


def preprocess_assembly(text: str, name: str, options: ReadOptions) -> tuple[str, list[str]]:
    """A preprocessed `.S` file, with each line where it was, and the files that it includes."""
    if not name.endswith(".S"):
        raise InputError(f"{name}: it has directives for the C preprocessor: name it *.S")
    compilation = Compilation(text, name, "assembler-with-cpp", replace(options, abi=None))
    lines: list[list[str]] = [[] for _ in text.split("\n")]
    number = depth = 0
    for line in compilation.preprocessed.split("\n"):
        if marker := re.fullmatch(r'# (\d+) ".*"( [12])?[ 34]*', line):
            depth += {" 1": 1, " 2": -1}.get(marker[2], 0)
            number = number if depth else int(marker[1]) - 1
            continue
        if line.strip() and not line.lstrip().startswith("#"):
            lines[max(0, min(number, len(lines) - 1))].append(line.strip() if depth else line)
        number += not depth
    return "\n".join("; ".join(pieces) for pieces in lines), compilation.included_files


def prerequisites(rule: str) -> list[str]:
    """The files that the first rule of a makefile depends on."""
    listed = rule.replace("\\\n", " ").partition("\n")[0].partition(": ")[2]
    words = re.findall(r"(?:\\ |[^ ])+", listed)
    return [re.sub(r"\\([ #])", r"\1", each).replace("$$", "$") for each in words]


def words_of(text: str, origin: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"{origin}: {str(error).lower()}") from None
