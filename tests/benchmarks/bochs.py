"""Puts the Tiger Lake that Bochs emulates in the place of a host without AVX-512.

It needs Debian's bochs, bochs-term and vgabios, in version 3.0: 2.7 has more faults. It shares no
code with stoke, but it is one more reading of Intel's manual, and no CPU.
"""

import os
import struct
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from stoke.isa.forms.features import features_of
from stoke.isa.machine import native
from stoke.isa.machine.harness import BODY, HARNESS, RECORDS, SAVE
from stoke.isa.machine.layout import CODE, PAGE_SIZE, can_hold_data
from support import extended, witnesses

END, MAP, WRITE, RUN = range(4)
GUEST, COMMANDS, COMMANDS_END, OWN_MEMORY = 1 << 20, 1 << 25, 1 << 27, 1 << 30
SECONDS_TO_HANG = 10
# By how the mnemonic starts. The first seven are plainly not what the manual says.
KNOWN_DIFFERENCES = {
    "vpconflict": "it compares the wrong lanes",
    "vpshufbitqmb": "it leaves out every eighth bit",
    "vpbroadcastm": "it does not clear the upper lanes",
    ("vgf2p8affine", "vpmultishiftqb"): "it masks quadwords, and not bytes",
    ("vpexpandb", "vpexpandw", "vpcompressb", "vpcompressw"): "it accesses the wrong lanes",
    "vpsrlq": "it shifts by 64 as if by 0",
    "vscalef": "it rounds a tiny negative result down to zero",
    ("vmovap", "vmovdqa"): "it checks the alignment under an empty mask too",
    ("vbroadcastf", "vbroadcasti"): "it reads all lanes under a mask that is not empty",
}
MACHINE = f"""
megs: 256
cpu: model=tigerlake, reset_on_triple_fault=0
romimage: file=reset.bin, address=0xffff0000
vgaromimage: file=/usr/share/vgabios/vgabios.bin
optramimage1: file=guest.bin, address={GUEST:#x}
optramimage2: file=commands.bin, address={COMMANDS:#x}
display_library: term
port_e9_hack: enabled=1
sound: driver=dummy
speaker: enabled=0
log: /dev/null
panic: action=fatal
"""


@contextmanager
def as_host():
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        _build(folder := Path(scratch))
        for module in (native, extended, witnesses):
            stack.enter_context(patch.object(module, "host_features", _features))
        stack.enter_context(patch.object(native, "_ask_child", lambda jobs, _: _run(folder, jobs)))
        yield


def known_difference(line):
    mnemonic = line.lstrip("`")
    return next(
        (why for start, why in KNOWN_DIFFERENCES.items() if mnemonic.startswith(start)), None
    )


def _features():
    return features_of("tigerlake")


def _build(folder):
    values = {"COMMANDS": COMMANDS, "ARENA": CODE.start, "ARENA_SIZE": len(CODE), "ENTRY": HARNESS}
    values |= {"SAVE": SAVE, "STOPPED_AT": native._STOPPED_AT, "COMMANDS_END": COMMANDS_END}
    flags = "-O2 -ffreestanding -nostdlib -static -fno-pie -mgeneral-regs-only -mno-red-zone"
    layout = f"-Wl,-N,-e0,-Ttext={GUEST:#x},--section-start=.reset=0,--build-id=none"
    source, defined = (
        Path(__file__).with_name("bochs_guest.c"),
        (f"-D{k}={v}" for k, v in values.items()),
    )
    for command in (
        [
            "gcc",
            *flags.split(),
            layout,
            "-Wl,--no-warn-rwx-segments",
            *defined,
            source,
            "-o",
            "guest",
        ],
        ["objcopy", "-O", "binary", "-j", ".reset", "guest", "reset.bin"],
        ["objcopy", "-O", "binary", "-R", ".reset", "guest", "guest.bin"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    (folder / "machine").write_text(MACHINE)
    (folder / "debugger").write_text("continue\nquit\n")


def _command(kind, address=0, data=b""):
    return struct.pack("<3Q", kind, address, len(data)) + data + bytes(-len(data) % 8)


def _commands(code, record, memory):
    yield from (_command(MAP, page) for page in {at & -PAGE_SIZE for at in memory})
    yield from (_command(WRITE, at, bytes([byte])) for at, byte in memory.items())
    for address, data in ((BODY, code), (RECORDS, record), (native._STOPPED_AT, bytes(8))):
        yield _command(WRITE, address, data)
    yield _command(RUN)


def _run(folder, jobs):
    fits = [all(at >= OWN_MEMORY and can_hold_data(at) for at in memory) for *_, memory in jobs]
    commands = [_command(WRITE, *each) for each in native._harness().items()]
    commands += (x for job, is_so in zip(jobs, fits, strict=True) if is_so for x in _commands(*job))
    (folder / "commands.bin").write_bytes(b"".join([*commands, _command(END)]))
    output = subprocess.run(
        ["bochs-bin", "-q", "-f", "machine", "-rc", "debugger"],
        cwd=folder,
        env=os.environ | {"TERM": "dumb"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=SECONDS_TO_HANG,
    )
    lines = [each[1:] for each in output.stdout.splitlines() if each.startswith(b"@")]
    assert len(lines) == sum(fits), (output.stdout[-1000:], output.stderr[-1000:])
    left = iter(lines)
    return [
        _result(*job[1:], next(left)) if is_so else None
        for job, is_so in zip(jobs, fits, strict=True)
    ]


def _result(record, memory, line):
    numbers = [int(each, 16) for each in line.split()]
    words, after, written = (
        dict(zip(numbers[::2], numbers[1::2], strict=True)),
        bytearray(record),
        {},
    )
    for address, word in words.items():
        data = word.to_bytes(8, "little")
        if address not in CODE:
            written |= {at: x for at, x in enumerate(data, address) if x != memory.get(at, 0)}
        elif address >= RECORDS:
            after[address - RECORDS : address - RECORDS + 8] = data
    return bytes(after), words.get(native._STOPPED_AT, 0), written
