"""Builds generated C, puts each function through stoke, and runs the old code beside the new.

A case is one function and one kind of output. The new program is made as a user would make it:
the function leaves the source, and the output is linked or included in its place.
"""

import random
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import stoke
from stoke.read.elf.names import is_clone
from stoke.read.source import read_source
from support.c_units import PRELUDE, Unit, random_unit
from support.reading import CLANG

FORMS = ("source", "object", "pie", "shared")
LEVELS = ("-O0", "-O1", "-O1", "-O2", "-O2", "-Os")
# With the share of builds that have it.
HARDENING = {
    "-fcf-protection=full": 0.3,
    "-fstack-protector-strong": 0.2,
    "-fstack-clash-protection": 0.2,
    "-fno-plt": 0.15,
    "-fno-omit-frame-pointer": 0.15,
    "-mno-red-zone": 0.1,
    "-ftrivial-auto-var-init=zero": 0.1,
    "-fzero-call-used-regs=used-gpr": 0.05,
    "-mharden-sls=all": 0.05,
    "-fpatchable-function-entry=2": 0.02,
}
LINKING = {"-Wl,-z,now": 0.3, "-Wl,-z,pack-relative-relocs": 0.2}
FAILURES = ("differs", "does not link", "error")

MAIN = """#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
typedef unsigned long word;
static word seed = 1, hash;
word next(void) {
    static const word edges[8] = {0, 1, -1, 127, 128, 0x7fffffff, 0x80000000, 1ul << 63};
    seed = seed * 6364136223846793005 + 1442695040888963407;
    return seed >> 61 ? seed ^ seed >> 29 : edges[seed >> 40 & 7];
}
void record(word value) { hash = (hash ^ hash >> 31 ^ value) * 0x9e3779b97f4a7c15; }
void record_real(double value) { word bits; memcpy(&bits, &value, 8); record(bits); }
word helper(word x) { return x * 5 + 1; }
static void run(void test(void)) {
    int status;
    if (!fork()) { alarm(20); test(); printf("%lx", hash); fflush(stdout); _exit(0); }
    wait(&status);
    printf(" status %d\\n", status);
    fflush(stdout);
}
"""


class BuildError(Exception):
    pass


@dataclass(frozen=True)
class Case:
    """`outcome` is `same`, `refused` or one of `FAILURES`.

    If a refusal advises `--patch`, that is tried too, and `outcome` is of the patch.
    """

    unit: Unit
    output: str
    outcome: str = "same"
    is_rewritten: bool = False
    detail: str = ""
    refusal: str = ""  # of the output that was asked for first


class Build:
    """One compiler, one set of flags, one form of input, and `count` functions."""

    def __init__(self, seed, count, folder: Path):
        rng = random.Random(seed)
        self.seed, self.folder = seed, folder
        self.compiler, self.form = ("gcc", CLANG)[seed % 2], FORMS[seed // 2 % len(FORMS)]
        self.flags = [rng.choice(LEVELS), "-w", "-Wno-psabi", "-ffp-contract=off"]
        self.flags += ["-fPIC" if self.form == "shared" else "-fPIE"]
        self.flags += ["-g"] * (rng.random() < 0.85)
        self.flags += [flag for flag, share in HARDENING.items() if rng.random() < share]
        self.flags += ["-mavx2"] * (rng.random() < 0.25 and _host_has_avx2())
        self._linking = [flag for flag, share in LINKING.items() if rng.random() < share]
        outputs = [".s", ".o", *(["patch"] if self.form != "source" else [])]
        outputs += [".h"] * (self.form == "source" or "-g" in self.flags)  # it needs the types
        self.cases = [
            Case(random_unit(number, rng, is_clang=self.compiler != "gcc"), rng.choice(outputs))
            for number in range(count)
        ]

    def run(self, iterations, tamper=None):
        """The cases with their outcomes. `tamper` gets the path of each file that stoke wrote."""
        calls = "".join(f"void test{n}(void); run(test{n});\n" for n in range(len(self.cases)))
        (self.folder / "main.c").write_text(f"{MAIN}int main(void) {{\n{calls}}}\n")
        self._compile("main.c", "-c", "-o", "main.o", flags=["-O1"])
        original = self._built("old", PRELUDE + "".join(each.unit.text() for each in self.cases))
        self._expected = self._printed(original)
        assert all(line.endswith("status 0") for line in self._expected), self._expected

        options = stoke.Options(iterations=iterations, jobs=1, measure=False, goal="instructions")
        if self.form == "source":
            options = replace(options, cc=self.compiler, cflags=" ".join(self.flags))
        binary = None if self.form == "source" else read_source(original, options.reading)
        latest, cases = original, []
        for case in self.cases:
            case = self._optimized(case, latest if case.output == "patch" else binary, options)
            if binary and case.outcome == "refused" and "use --patch" in case.refusal:
                case = self._optimized(replace(case, output="patch"), latest, options)
            cases.append(case)
            if case.outcome == "same":
                (tamper or Path.exists)(self._path(case))
                latest = self._path(case) if case.output == "patch" else latest
        written = [each for each in cases if each.outcome == "same"]
        judged = self._judged([each for each in written if each.output == "patch"], lambda: latest)
        judged += self._relinked([each for each in written if each.output != "patch"])
        return [next((new for new in judged if new.unit is old.unit), old) for old in cases]

    def _path(self, case):
        return self.folder / (case.unit.name + case.output.replace("patch", ".patched"))

    def _optimized(self, case, source, options):
        if source is None:
            source = self.folder / f"unit{case.unit.number}.c"
            source.write_text(PRELUDE + case.unit.text())
        where = {"patch" if case.output == "patch" else "output": self._path(case)}
        try:
            opened = read_source(source, options.reading) if isinstance(source, Path) else source
            names = (each for each in opened.names if re.search(rf"{case.unit.name}\b", each))
            named = (each for each in names if self.form != "source" or not is_clone(each))
            name = next(named, case.unit.name)
            result = stoke.optimize(opened, options, function=name, **where)
        except stoke.InputError as error:
            is_ours = "reads back" in str(error) or "could be made of its assembly" in str(error)
            if is_ours:
                return replace(case, outcome="error", detail=str(error))
            return replace(case, outcome="refused", refusal=case.refusal or str(error))
        except Exception as error:
            return replace(case, outcome="error", detail=repr(error))
        return replace(case, outcome="same", is_rewritten=result.status == "improved")

    def _relinked(self, cases):
        """Together, or one by one if that does not link."""
        judged = self._judged(cases, lambda: self._with_outputs(cases))
        if len(cases) > 1 and judged[0].outcome == "does not link":
            alone = [new for each in cases for new in self._relinked([each])]
            return alone if any(each.outcome == "does not link" for each in alone) else judged
        return judged

    def _judged(self, cases, build):
        try:
            printed = self._printed(build()) if cases else []
        except BuildError as error:
            return [replace(each, outcome="does not link", detail=str(error)) for each in cases]
        pairs = (
            (each, self._expected[each.unit.number], printed[each.unit.number]) for each in cases
        )
        return [
            each if old == new else replace(each, outcome="differs", detail=f"{new}, not {old}")
            for each, old, new in pairs
        ]

    def _with_outputs(self, cases):
        texts, files = {each.unit: each.unit.text() for each in self.cases}, []
        for case in cases:
            path, unit = self._path(case), case.unit
            if case.output == ".h":
                texts[unit] = unit.text(f'#include "{path.name}"')
                continue
            files.append(path.name)
            is_whole_unit = f"test{unit.number}".encode() in path.read_bytes()
            texts[unit] = "" if is_whole_unit else unit.text(unit.declaration)
        return self._built("new", PRELUDE + "".join(texts.values()), files)

    def _built(self, name, text, files=()):
        """In the form of this build."""
        (self.folder / f"{name}.c").write_text(text)
        inputs, output = [f"{name}.c", *files], f"{name}.built"
        if self.form == "pie":
            self._link("-pie", "main.o", *inputs, "-o", output)
        elif self.form == "shared":
            self._link("-shared", *inputs, "-o", output)
        else:
            self._compile(*inputs, *(["-r", "-nostdlib"] if files else ["-c"]), "-o", output)
        return self.folder / output

    def _printed(self, built):
        program = self.folder / "program"
        if self.form == "pie":
            shutil.copy(built, program)
            program.chmod(0o755)
        else:
            shutil.copy(built, self.folder / "part")
            self._link("main.o", str(self.folder / "part"), "-o", program)
        return subprocess.run([program], capture_output=True, text=True).stdout.splitlines()

    def _link(self, *words):
        self._compile(*words, *self._linking, "-Wl,--fatal-warnings")

    def _compile(self, *words, flags=None):
        command = [self.compiler, *(flags or self.flags), *words]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise BuildError(" ".join(done.stderr.split())[:400])


def _host_has_avx2():
    return " avx2 " in Path("/proc/cpuinfo").read_text()
