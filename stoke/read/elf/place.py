"""An address with its section, since in an object file every section starts at 0."""

from dataclasses import dataclass

from stoke.read.elf.file import Section


@dataclass(frozen=True)
class Place:
    """No section means another file, or code that has no file."""

    section: Section | None
    address: int
