"""Small C programs in each form of input, and running what stoke writes of them."""

from stoke.options import Options
from stoke.pipeline.outputs import output_for
from stoke.pipeline.plan import Whole, plan_for
from stoke.read.source import read_source
from support.reading import run

_BUILDS = {"object": "-c", "pie": "-pie -fPIE", "shared": "-shared -fPIC"}
FORMS = ["source", *_BUILDS]


def built(folder, source, form, flags="", compiler="gcc", name="t"):
    """A program gets an empty `main`. The form `stripped` is a shared library."""
    path, output = folder / f"{name}.c", folder / f"{name}.{form}"
    path.write_text(source)
    if form == "source":
        return path
    (folder / "empty.c").write_text("int main(void) { return 0; }")
    words = _BUILDS.get(form, "-shared -fPIC -s").split() + ["empty.c"] * (form == "pie")
    run(compiler, "-O2", "-w", *words, path, *flags.split(), "-o", output, cwd=folder)
    return output


def written(path, suffix=".s", function="f", **options):
    """The function as its own rewrite, so that it passes through all that a real one does."""
    options = Options(**options)
    plan = plan_for(read_source(path, options.reading), function, options)
    winners = {None: plan.part.original} if isinstance(plan, Whole) else {}
    output = path.with_name(f"out{suffix}")
    output_for(plan, suffix, winners).save(output)
    return output


def printed(folder, main, *words, compiler="gcc"):
    (folder / "main.c").write_text(f"#include <stdio.h>\n{main}")
    run(compiler, "-w", "-Wl,--fatal-warnings", "main.c", *words, "-o", "app", cwd=folder)
    return run(folder / "app")
