"""The files that a search ends in. Each is read back before it takes its name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stoke.cfg.graph import Cfg, Rewrites
from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.code.syntax import Syntax
from stoke.isa.errors import InputError, UnsupportedError
from stoke.read.asm.assembler import AssemblyError, assemble
from stoke.read.asm.assembly import assemble_text
from stoke.read.c.source import CompilerOutput
from stoke.read.elf.file import Elf
from stoke.read.elf.source import AssemblySource, ElfSource
from stoke.read.formats import HEADERS
from stoke.read.function import Function, Platform
from stoke.read.source import ReadOptions, Source, read_bytes, read_text
from stoke.write.assembly import assembly_text, constant_lines
from stoke.write.atomic import ReadBackError, write_atomically
from stoke.write.disassembly import Disassembly
from stoke.write.header import Header, assembly_in, label_prefix
from stoke.write.moving import check_movable, immovable
from stoke.write.patch.image import Patch, patched
from stoke.write.patch.read_back import check_patches
from stoke.write.read_back import check_cfg, check_program
from stoke.write.splice import spliced_text, whole_text

OBJECT = ".o"


@dataclass(frozen=True)
class Draft:
    """`check` gets the bytes as they are on disk, and raises `InputError` to reject them."""

    content: bytes
    check: Callable[[bytes], None]

    def save(self, path: Path, mode: int = 0o666) -> None:
        write_atomically(path, self.content, lambda draft: self.check(draft.read_bytes()), mode)


def program_file(
    suffix: str,
    name: str,
    program: Program,
    syntax: Syntax,
    contract: Contract,
    origin: Function | None = None,
) -> Draft:
    """Raises `UnsupportedError` if the function `origin` cannot be taken out of its file."""
    is_header = suffix.lower() in HEADERS
    if origin:
        check_movable(origin, program.symbols, contract, joins_file=is_header and origin.has_source)
    if is_header:
        header = Header(name, program, contract, origin)
        return _header(header, contract, lambda source: check_program(source, None, header.code))
    text = assembly_text(name, program, syntax, contract.abi, origin, _platform(suffix, origin))

    def check(source: Source) -> None:
        check_program(source, name if len(source.names) > 1 else None, program)

    return _assembly(suffix, text, contract, check)


def cfg_file(
    suffix: str,
    cfg: Cfg,
    rewrites: Rewrites,
    syntax: Syntax,
    contract: Contract,
    *,
    is_alone: bool = False,
) -> Draft:
    """With the rest of its text, unless `is_alone`.

    Raises `UnsupportedError` if the function cannot be taken out of its file.
    """
    function, is_header = cfg.function, suffix.lower() in HEADERS

    def check(source: Source) -> None:
        is_named = len(source.names) > 1 and not is_header
        check_cfg(source, function.name if is_named else None, cfg, rewrites)

    if cfg.text and is_header:
        name = function.name
        raise InputError(
            f"{name} is cut into regions, and a C header of those needs C or ELF input"
        )
    if cfg.text and not is_alone:
        text = spliced_text(Patch(cfg, rewrites, contract.abi), _platform(suffix, function))
        return _unit(suffix, text, contract, check)
    spelling = (Syntax.ATT, label_prefix(function.name)) if is_header else (syntax, ".L")
    disassembly = Disassembly(cfg, rewrites, *spelling)
    joins_file = is_header and function.has_source
    try:
        text = disassembly.file(_platform(suffix, function))
    except UnsupportedError as error:
        check_movable(function, (), contract, joins_file=joins_file)  # it may name the cause better
        raise immovable(function, error) from None
    check_movable(function, disassembly.symbols, contract, joins_file=joins_file)
    if is_header:
        return _header(Header(function.name, disassembly, contract, function), contract, check)
    return _assembly(suffix, text, contract, check)


def patched_file(elf: Elf, patches: list[Patch]) -> Draft:
    return Draft(patched(elf, patches), lambda data: check_patches(Elf(data, "written"), patches))


def has_text(source: Source) -> bool:
    """Whether `whole_file` gives assembly for it."""
    is_assembly = isinstance(source, AssemblySource) and not source.assembly.is_listing
    return is_assembly or isinstance(source, CompilerOutput)


def whole_file(source: Source, patches: list[Patch]) -> Draft:
    """The input with these rewrites: as assembly if it `has_text`, and else as a patched copy."""
    if not has_text(source):
        assert isinstance(source, ElfSource)
        return patched_file(source.elf, patches)
    if isinstance(source, CompilerOutput) and not patches:
        return Draft(source.assembly_text.encode(), lambda _: None)
    text = source.as_assembly()
    assert isinstance(text, AssemblySource)

    def check(data: bytes) -> None:
        options = ReadOptions(abi=source.options.abi)
        written = AssemblySource(assemble_text(data.decode(), "written.s", options), options)
        for each in patches:
            name = each.cfg.function.name if len(written.names) > 1 else None
            check_cfg(written, name, each.cfg, each.rewrites)

    return Draft(whole_text(text, patches).encode(), check)


def mode_for(source: Source) -> int:
    """Of its `whole_file`. Without set-user-ID, which changed code should not inherit."""
    if has_text(source):
        return 0o666
    path = Path(source.file)
    return path.stat().st_mode & 0o777 if path.is_file() else 0o777


def _platform(suffix: str, origin: Function | None) -> Platform:
    return origin.platform if origin and suffix.lower() != OBJECT else Platform.ELF


def _assembly(suffix: str, text: str, contract: Contract, check: Callable[[Source], None]) -> Draft:
    try:
        content = assemble(text) if suffix.lower() == OBJECT else text.encode()
    except AssemblyError as error:
        raise InputError(f"no object could be made of its assembly: {error}") from None
    return Draft(content, lambda data: check(_read(data, contract)))


def _unit(suffix: str, text: str, contract: Contract, check: Callable[[Source], None]) -> Draft:
    """Its object is checked through its text, which alone says which table a pointer is for."""
    draft = _assembly(suffix, text, contract, check)

    def check_file(data: bytes) -> None:
        if data != draft.content:
            raise ReadBackError("its bytes read back as others")
        draft.check(text.encode())

    return Draft(draft.content, check_file)


def _header(header: Header, contract: Contract, check: Callable[[Source], None]) -> Draft:
    def read(data: bytes) -> Source:
        lines = [assembly_in(data.decode()), *constant_lines(header.shared_tables)]
        return read_text("\n".join(lines), "written.s", _reading(contract))

    return Draft(header.text().encode(), lambda data: check(read(data)))


def _read(data: bytes, contract: Contract) -> Source:
    return read_bytes(data, "written.s", _reading(contract))


def _reading(contract: Contract) -> ReadOptions:
    return ReadOptions(abi=contract.abi.name)
