"""The evidence and the contract of a function, from its source and from what it compiles to."""

import stoke
from stoke.options import Options
from stoke.pipeline.plan import plan_for
from stoke.read.source import read_source
from support.reading import run

FORMS = {"source": [], "object": ["-g", "-c"], "stripped": ["-c"], "assembly": ["-S"]}
FORMS |= {"library": ["-g", "-shared", "-fPIC"], "annotated assembly": ["-g", "-S"]}


class Built:
    """The function `f` of a text, as one of `FORMS`."""

    def __init__(self, folder, text, flags="", form="source", cc="gcc", suffix=".c", **options):
        self.path, flags = folder / f"t{suffix}", f"-O2 -w {flags}"
        self.path.write_text(text)
        if form == "source":
            options |= {"cc": cc, "cflags": flags}
        else:
            output = folder / ("t.s" if "assembly" in form else "t.o")
            run(cc, *flags.split(), *FORMS[form], self.path, "-o", output)
            self.path = output
        self.options = Options(iterations=2000, jobs=1, measure=False, **options)
        self.source = read_source(self.path, self.options.reading)

    @property
    def evidence(self):
        return self.source.evidence(self.source.function("f"))

    @property
    def reliances(self):
        return {each.reliance for each in self.evidence.findings}

    @property
    def plan(self):
        return plan_for(self.source, "f", self.options)

    def verify(self, body):
        rewrite = stoke.Code("f: " + body.replace("; ", "\n"))
        return stoke.verify(self.path, rewrite, self.options, function="f")
