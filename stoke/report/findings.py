"""What a scan found, as findings.json stores it: see docs/scan.md.

It is format 1. A new field needs a default, and none may change its meaning.
"""

import shlex
from dataclasses import dataclass
from pathlib import Path

from stoke.isa.code.goal import Costs
from stoke.report.run import load_stored
from stoke.report.wording import counted, cycles, printable
from stoke.result import FORMAT

FINDINGS = "findings.json"

_PLACES_IN_MARKDOWN = 5


@dataclass(frozen=True, slots=True)
class Occurrence:
    """The addresses are those of its first instruction and its last."""

    file: str
    function: str
    address: int
    last_address: int | None = None
    source: str | None = None  # "file:line"

    def __str__(self) -> str:
        where = f"{self.file}: {self.function} at {self.address:#x}"
        return printable(f"{where} ({self.source})" if self.source else where).replace("\n", " ")


@dataclass(frozen=True)
class GeneralRule:
    """Proved for all values of C1, C2 and so on that fit their instructions and meet these."""

    target: str
    rewrite: str
    conditions: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.target}# =>\n{self.rewrite}" + "".join(
            f"# if {each}\n" for each in self.conditions
        )


@dataclass(frozen=True, kw_only=True)
class MissedOptimization:
    """The texts are those of its commonest variant, whose places come first."""

    target: str
    rewrite: str
    options: tuple[str, ...]
    count: int
    gain: float = 0
    score: float = 0
    samples: int | None = None
    variants: int = 1
    before: Costs | None = None
    after: Costs | None = None
    rule: GeneralRule | None = None
    places: tuple[Occurrence, ...]

    @property
    def command(self) -> str:
        """For bash or zsh."""
        texts = (f"<(echo {shlex.quote(each.strip())})" for each in (self.target, self.rewrite))
        return " ".join(["stoke verify", *texts, shlex.join(self.options)])

    @property
    def costs(self) -> str:
        if not (self.before and self.after):
            return ""
        old, new = self.before, self.after
        sizes = (
            f"instructions {old.instructions} → {new.instructions}, bytes {old.bytes} → {new.bytes}"
        )
        latency = f"latency {cycles(old.latency)} → {cycles(new.latency)}"
        throughput = f"throughput {cycles(old.throughput)} → {cycles(new.throughput)}"
        return f"{sizes}; modelled {latency}, {throughput}"

    @property
    def markdown(self) -> str:
        """For a bug report. Names stand in an indented block, which nothing in them can end."""
        parts = [
            f"This code:\n\n```asm\n{self.target}```",
            f"could be:\n\n```asm\n{self.rewrite}```",
            f"{self.costs.capitalize()}. This proves it, given what is live afterwards:",
            f"```bash\n{self.command}\n```",
        ]
        if self.rule:
            parts.append(f"It is also proved for other constants:\n\n```asm\n{self.rule}```")
        parts.append(f"Found in {counted(self.count, 'place')}, such as:")
        parts.append("\n".join(f"    {each}" for each in self.places[:_PLACES_IN_MARKDOWN]))
        return "\n\n".join(parts) + "\n"


@dataclass(frozen=True)
class ScannedFile:
    """`bytes` are those of its code. They are None if it was not opened."""

    file: str
    bytes: int | None = None
    bytes_read: int = 0
    instructions: int = 0
    searched: int = 0
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScanReport:
    format: int = FORMAT
    version: str = ""
    options: dict[str, object] | None = None
    complete: bool = True
    seconds: float = 0
    instructions: int
    searched: int
    slices: int = 0
    slices_searched: int = 0
    from_store: int
    files: tuple[ScannedFile, ...] = ()
    findings: tuple[MissedOptimization, ...]

    @staticmethod
    def load(path: Path) -> "ScanReport":
        return load_stored(path, ScanReport)

    @property
    def summary(self) -> list[str]:
        size, read = (
            sum(each.bytes or 0 for each in self.files),
            sum(each.bytes_read for each in self.files),
        )
        unopened = sum(each.bytes is None and not each.error for each in self.files)
        places = sum(each.count for each in self.findings)
        return [
            f"{counted(len(self.findings), 'finding')} in {counted(places, 'place')}, each proved",
            f"read {_share(read, size)} of the code: {counted(self.instructions, 'instruction')}"
            + f"; {counted(unopened, 'file')} not opened" * (unopened > 0),
            f"{_share(self.searched, self.instructions)} of those lie in a searched slice",
            f"searched {self.slices_searched:,} of {counted(self.slices, 'distinct slice')}, "
            f"of which the store answered {self.from_store:,}",
        ]


def _share(part: int, whole: int) -> str:
    """Rounded down, so that 100% is all."""
    return f"{1000 * part // max(whole, 1) / 10:g}%"
