"""The members of an archive in the format of GNU and System V `ar`."""

from collections.abc import Iterator

from stoke.isa.errors import InputError

ARCHIVE_MAGIC = b"!<arch>\n"

_HEADER_SIZE = 60
_NAME, _SIZE, _END = slice(16), slice(48, 58), slice(58, 60)


def members_of(image: bytes, file: str) -> Iterator[tuple[str, bytes]]:
    """Each under a name like `libz.a(crc32.o)`. Raises `InputError` where the damage begins."""
    at, long_names = len(ARCHIVE_MAGIC), b""
    while at < len(image):
        header, start = image[at : at + _HEADER_SIZE], at + _HEADER_SIZE
        size = int(header[_SIZE]) if header[_SIZE].strip().isdigit() else len(image)
        if header[_END] != b"`\n" or start + size > len(image):
            raise InputError(f"{file}: this archive is truncated or damaged at byte {at:,}")
        name, contents, at = (
            header[_NAME].strip(),
            image[start : start + size],
            start + size + size % 2,
        )
        if name == b"//":
            long_names = contents
        elif name not in (b"/", b"/SYM64/"):  # the index of symbols
            if name[:1] == b"/" and name[1:].isdigit():
                name = long_names[int(name[1:]) :].partition(b"\n")[0]
            yield f"{file}({name.removesuffix(b'/').decode(errors='replace')})", contents
