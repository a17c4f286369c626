"""The grammar of the command line."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path

from stoke import __version__
from stoke.isa.code.abi import ABIS
from stoke.isa.code.contract import MemoryModel
from stoke.isa.code.goal import Goal
from stoke.isa.code.syntax import Syntax
from stoke.isa.cost.cpu import CPUS
from stoke.llm.settings import DEFAULT_REQUESTS, DEFAULT_TOKENS
from stoke.options import DEFAULT_SECONDS, ENGINES, Options

_EXIT_STATUS = (
    "exit status: 0 done (for verify, proved); 1 not equivalent; 2 bad or unsupported input; "
    "3 undecided; 130 interrupted"
)
_INPUT = (
    "C, C++, Rust, Python, assembly, a disassembly, hex bytes or an ELF file; - for standard input"
)
_MANY = ("batch", "compare")
_SUMMARIES = {
    "optimize": "search for a better program, and prove it equivalent",
    "verify": "prove two programs equivalent, or show an input on which they differ",
    "batch": "optimize every function of some files or folders, and write a report",
    "compare": "optimize C, and set the results beside the compilers' own code",
}
_SCAN = "find the missed optimizations in all the code of some files or folders, and rank them"


def parse(words: Sequence[str]) -> Namespace:
    parser = ArgumentParser(
        prog="stoke",
        description="A superoptimizer for x86-64: stochastic search, with every rewrite proved.",
        epilog=_EXIT_STATUS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"stoke {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parsers = {
        name: commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_STATUS, allow_abbrev=False
        )
        for name, summary in _SUMMARIES.items()
    }
    _add_optimize(parsers["optimize"])
    _add_verify(parsers["verify"])
    for name, each in parsers.items():
        if name in _MANY:
            _add_batch(each, name)
        else:
            each.add_argument("--listing", action="store_true", help="list long code too")
        each.add_argument("--json", action="store_true", help="print the result as JSON")
        text = "log each step to standard error; -vv logs more"
        each.add_argument("-v", "--verbose", action="count", default=0, help=text)
        _add_input(each, name)
        _add_contract(each)
        _add_search(each, is_search=name != "verify")
        if name != "verify":
            _add_proposers(each)
    _add_scan(
        commands.add_parser(
            "scan", help=_SCAN, description=_SCAN, epilog=_EXIT_STATUS, allow_abbrev=False
        )
    )
    return parser.parse_args(list(_with_cflags_joined(words)) or ["--help"])


def options_of(arguments: Namespace) -> Options:
    given = {each.name: getattr(arguments, each.name, None) for each in fields(Options)}
    return Options(**{name: value for name, value in given.items() if value is not None})


def _add_optimize(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [-o OUT] [--patch NEW] [options]"
    parser.add_argument("file", metavar="FILE", help=_INPUT)
    text = "write assembly (.s, or - for standard output), an object (.o) or a C header (.h)"
    parser.add_argument("-o", "--output", metavar="OUT", help=text)
    text = "write a copy of the ELF file, with the rewrite in place"
    parser.add_argument("--patch", metavar="NEW", help=text)


def _add_verify(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s TARGET REWRITE [options]"
    parser.add_argument("file", metavar="TARGET", help=_INPUT)
    parser.add_argument("rewrite", metavar="REWRITE", help="the program to stand in for it")
    parser.add_argument(
        "--smt", metavar="DIR", type=Path, help="save the solver's queries there, as SMT-LIB"
    )


def _add_batch(parser: ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s [PATH...] --out DIR [options]"
    add = parser.add_argument
    text = "a file, a folder or compile_commands.json (default: the bundled corpus)"
    add("paths", metavar="PATH", nargs="*", type=Path, help=text)
    text = "the folder for the results; the same command resumes there"
    add("--out", metavar="DIR", required=True, type=Path, help=text)
    if command == "batch":
        text = "write each ELF file, with all of its rewrites, to DIR/files"
        add("--patch", action="store_true", help=text)
        text = "time this on each old and new file, which stand in for {}, and keep what holds up"
        add("--bench", metavar="COMMAND", help=text)
    else:
        parser.set_defaults(patch=False, bench=None)


def _add_scan(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s PATH... --out DIR [options]"
    add = parser.add_argument
    text = "a program, library, object, archive or source file, or a folder of them"
    add("paths", metavar="PATH", nargs="+", type=Path, help=text)
    add("--out", metavar="DIR", required=True, type=Path, help="for report.html and findings.json")
    add("--time", metavar="S", type=float, help="seconds for the whole run (default: 600)")
    add("--iterations", metavar="N", type=int, help="a budget of work, in place of --time")
    add("--profile", metavar="FILE", type=Path, help="from perf: search and rank by its samples")
    add("--goal", metavar=_either(Goal), help="what to make least (default: speed)")
    add(
        "--march", metavar="NAME", help="what a rewrite may use (default: baseline and the slice's)"
    )
    add("--cpu", metavar=_either(CPUS), help="the timing model (default: by --march, or generic)")
    add("--memory", metavar=_either(MemoryModel), help="as for optimize")
    add("--abi", metavar=_either(ABIS), help="the calling convention (default: sysv)")
    add("--cc", metavar="COMPILER", help="what compiles C (default: $CC, else cc)")
    add("--cflags", metavar="FLAGS", help="how C is compiled, in place of the default: -O3")
    add("--syntax", metavar=_either(Syntax), help="of assembly text, and of the findings")
    add("-j", "--jobs", metavar="N", type=int, help="cores to use (default: all)")
    add("--scheduler", metavar="ADDRESS", help="search on this Dask cluster")
    add("--seed", metavar="N", type=int, help="the seed of every random choice (default: 0)")
    add("--json", action="store_true", help="print findings.json too")
    add("-v", "--verbose", action="count", default=0, help="log each step to standard error")


def _add_input(parser: ArgumentParser, command: str) -> None:
    add = parser.add_argument_group("input").add_argument
    text = "which function: a name, a glob, an address, or a range 0xSTART-0xEND; may be repeated"
    text += " (default: all)" if command in _MANY else " (default: the only one)"
    add("-f", "--function", metavar="NAME", action="append", default=[], help=text)
    if command != "verify":
        text = "search what is hot in this perf.data, or in this output of `perf script`"
        add("--profile", metavar="FILE", type=Path, help=text)
    if command == "compare":
        text = "a compiler to compare with, besides gcc; may be repeated"
        add("--cc", metavar="COMPILER", dest="compilers", action="append", default=[], help=text)
    else:
        add("--cc", metavar="COMPILER", help="what compiles C (default: $CC, else cc)")
    add("--cflags", metavar="FLAGS", help="how C is compiled, in place of the default: -O3")
    text = "the syntax of assembly text (default: told from the text)"
    add("--syntax", metavar=_either(Syntax), help=text)


def _add_contract(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what a rewrite must preserve, and may use").add_argument
    add(
        "--sig",
        help="the signature, as in 'u32(ptr,u32)', of u8..u128, i8..i128, ptr, f32, f64, v128, "
        "v256, v512 and void (default: from C or debug information)",
    )
    add("--live-out", metavar="REGS", help="the outputs that matter, as in 'eax,cf'")
    add("--live_out", help=SUPPRESS)
    add(
        "--assume",
        metavar="FACT",
        action="append",
        help="what holds on entry, as in 'esi < 32' or 'aligned(rdi, 16)'; may be repeated",
    )
    add("--abi", metavar=_either(ABIS), help="the calling convention (default: sysv)")
    add(
        "--memory",
        metavar=_either(MemoryModel),
        help="whether accesses must keep their order and width "
        "(default: ordinary for Python, and for C with nothing volatile or atomic, else ordered)",
    )
    add(
        "--march",
        metavar="NAME[+FEATURE][-FEATURE]",
        help="the instructions that a rewrite may use: a level such as x86-64-v3, a CPU such as "
        "broadwell or znver4, or native (default: baseline and the target's)",
    )


def _add_search(parser: ArgumentParser, *, is_search: bool) -> None:
    """`verify` takes them all, so that one set of options serves both commands."""
    add = parser.add_argument_group("search" if is_search else "effort and costs").add_argument

    def for_search(text: str) -> str:
        return text if is_search else SUPPRESS

    add(
        "--goal",
        metavar=_either(Goal),
        help=for_search("what to make least (default: speed, latency times cycles per call)"),
    )
    add(
        "--time",
        metavar="S",
        type=float,
        help=f"seconds for each function, proofs included (default: {DEFAULT_SECONDS:g})",
    )
    add("--iterations", metavar="N", type=int, help="a budget of work, in place of --time")
    add("-j", "--jobs", metavar="N", type=int, help=for_search("cores to use (default: all)"))
    add("--seed", metavar="N", type=int, help="the seed of every random choice (default: 0)")
    add(
        "--engine",
        metavar=_either(ENGINES),
        help=for_search("what scores each proposal (default: jit)"),
    )
    add("--scheduler", metavar="ADDRESS", help=for_search("search on this Dask cluster"))
    add(
        "--timeout",
        metavar="S",
        type=float,
        help=for_search("when a worker counts as hung (default: twice --time, plus 30 s)"),
    )
    add("--cpu", metavar=_either(CPUS), help="the timing model (default: by --march, or generic)")
    add("--no-measure", dest="measure", action="store_false", help="time nothing on this CPU")


def _add_proposers(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "other proposers, whose attempts are proved like any"
    ).add_argument
    add("--start", metavar="FILE", help="your own attempt: proved or repaired, and improved on")
    add("--model", metavar="NAME", help="a language model to ask; the code is sent to its server")
    add(
        "--endpoint",
        metavar="URL",
        help="an OpenAI-compatible server, as in http://127.0.0.1:8080/v1 (default: "
        "$OPENAI_BASE_URL, else OpenAI's; only that one is sent $OPENAI_API_KEY)",
    )
    text = f"the most requests for each function (default: {DEFAULT_REQUESTS})"
    add("--model-requests", metavar="N", type=int, help=text)
    text = f"the most tokens in each answer (default: {DEFAULT_TOKENS})"
    add("--model-tokens", metavar="N", type=int, help=text)


def _either(choices: Iterable[str]) -> str:
    return "{" + ",".join(choices) + "}"


def _with_cflags_joined(words: Sequence[str]) -> Iterator[str]:
    """argparse would take the `-O2` of `--cflags -O2` for an option."""
    remaining = iter(words)
    for word in remaining:
        value = next(remaining, None) if word == "--cflags" else None
        yield word if value is None else f"{word}={value}"
