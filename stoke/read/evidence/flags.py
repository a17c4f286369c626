"""What the flags and attributes of gcc and clang mean for a rewrite.

Each is either understood, or listed as harmless, or else taken to change the calling convention.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stoke.isa.errors import InputError
from stoke.isa.forms.features import Feature, Features, features_of
from stoke.isa.forms.registers import ALL_REGISTERS, REGISTERS
from stoke.read.evidence.findings import Finding, Reliance

_FLAGS = {
    Reliance.NO_RED_ZONE: r"-mno-red-zone",
    Reliance.UNALIGNED_STACK: r"""
        -m(preferred|incoming)-stack-boundary=[23] | -mstack-alignment=[48] | -mstackrealign""",
    Reliance.NO_VECTORS: r"-m(no-sse2?|general-regs-only|no-implicit-float|soft-float)",
    Reliance.SPARED_REGISTERS: r"-f(fixed|call-saved)-.+",
    Reliance.FRAME_POINTER: r"-fno-omit-frame-pointer | -mno-omit-leaf-frame-pointer",
    Reliance.WIPED_REGISTERS: r"-fzero-call-used-regs=(?!skip).*",
    Reliance.FAULTS: r"-f(non-call|async)-exceptions",
    Reliance.FLOAT_ENVIRONMENT: r"""
        -f(rounding-math|signaling-nans|trapping-math|fp-model=strict|fpe-trap=.*)
        | -ffp-exception-behavior=(strict|maytrap) | -fdenormal-fp-math=(?!ieee).* | -mdaz-ftz""",
    Reliance.FRAME: r"""
        -pg? | -m(nop-mcount|record-mcount|instrument-return=(?!none).*)
        | -f(patchable-function-entry=(?!0).*|ms-hotpatch|xray-instrument|split-stack)
        | -mharden-sls=(all|return) | -mfunction-return=(?!keep).*
        | -fsanitize=.*(kcfi|function).*""",
    Reliance.REDUNDANCY: r"""
        -fharden-(compares|conditional-branches|control-flow-redundancy)
        | -m(speculative-load-hardening|seses|lvi-hardening)""",
}

# How the harmless flags start. They choose what is compiled, or among equivalent code, or they add
# calls, which stay anyway.
_HARMLESS_M = """
    3dnow 64 80387 abi=ms abi=sysv abm accumulate- adx aes align amx apx arch= asm= avx bmi branch
    cet- cldemote clflush clwb clzero cmodel= cmov cmpccxadd cpu= crc32 cx16 cx8 direct-extern
    enqcmd evex f16c fentry fma fp-ret-in-387 fpmath= fsgsbase function-return= fxsr gfni glibc
    hard-float harden-sls= hle hreset ieee-fp incoming-stack indirect-branch inline-
    instrument-return= invpcid kl large-data long-double-80 lvi-cfi lwp lzcnt manual-endbr memcpy-
    memset- mmx movbe movdir move-max movrs ms-bitfields musl mwait no- omit-leaf pclmul pconfig pku
    popcnt prefer- preferred-stack prefetch prfchw ptwrite push-args raoint rdpid rdpru rdrnd rdseed
    recip red-zone relax retpoline rtm sahf serialize sgx sha shstk skip-rax sm3 sm4 sse ssse stack
    store-max stringop tbm tls- tsxldtrk tune uintr usermsr vaes vpclmul vzeroupper waitpkg wbnoinvd
    widekl x87 xop xsave
"""
_HARMLESS_F = """
    PIC PIE abi- addrsig aggressive- align allocation-dce allow-store analyzer approx-func
    associative- assume- asynchronous-unwind auto- avoid-store bit-tests branch- builtin
    caller-saves canon- cf-protection char8_t code-hoist color- combine- common compare- concepts
    conserve- constexpr coroutines coverage cprop- crossjump cse- cx- cxx-exceptions data-sections
    dce debug defer-pop delete- denormal-fp dep-fusion devirtualize diagnostics direct-access
    dollars- dse dump dwarf early-inlin elide- eliminate- emulated-tls error-limit exceptions
    excess-prec exec- expensive- ext-dce fast-math fat-lto file-prefix finite- float-store fold-
    forward- fp- freestanding function- gcse gnu graphite guess- hardened hoist- honor- hosted ident
    if-conv indirect-inlin inlin input- instrument-functions integrated- intrinsic-mod ipa- ira-
    isolate- ivopts jump- keep- late- lax- lifetime- limit-function- linker- live- loop- lra- lto
    ltrans macro- malloc-dce math-errno max-errors merge- message- min-function- modules
    modulo-sched move- ms-ext no- offload omit-frame openacc openmp opt-info optimize- pack-struct
    partial-inlin patchable- peel- peephole permissive pic pie plan9 plt pre-include predictive-
    prefetch- preprocessed printf- profile random-seed reciprocal- record- ree reg-struct rename-
    reorder- rerun- resched resolution rtti sanitize sched section-anch sel-sched selective-sched
    semantic- short- shrink- signed- simd- single-precision sized- slp- speculatively-call split-
    ssa- stack- standalone-debug stdarg- store- strict- template test-coverage thread-jumps
    threadsafe- time- tls-model toplevel- tracer trapv tree- trivial-auto unconstrained- unique-
    unit-at- unroll unsafe-math unsigned- unswitch- unwind-tables use- var-track variable- veclib
    vect verbose version- visibility web whole-program wide-exec working-dir wpa wrapv xray- zero-
"""
_HARMLESS_FLAGS = (
    *(f"-m{each}" for each in _HARMLESS_M.split()),
    *(f"-f{each}" for each in _HARMLESS_F.split()),
)

_ATTRIBUTES = {
    Reliance.OWN_CONVENTION: r"interrupt | naked",
    Reliance.UNALIGNED_STACK: r"force_align_arg_pointer",
    Reliance.SPARED_REGISTERS: r"no_caller_saved_registers",
    Reliance.WIPED_REGISTERS: r'zero_call_used_regs\((?!"skip").*',
    Reliance.FRAME: r"""
        patchable_function_entry\((?!0).* | ms_hook_prologue | xray_always_instrument
        | function_return\((?!"keep").*""",
    Reliance.REDUNDANCY: r"speculative_load_hardening",
}
_HARMLESS_ATTRIBUTES = r"""
    abi_tag access alias aligned alloc_align alloc_size always_inline annotate artificial
    assume_aligned cdecl cf_check cold const constructor deprecated destructor disable_\w+ error
    externally_visible fastcall fentry_\w+ flatten format\w* function_return
    gnu_inline hot indirect_branch internal_linkage leaf lifetimebound malloc may_alias maybe_unused
    min_vector_width minsize mode ms_abi no_\w+ nocf_check noclone nodebug nodiscard noescape
    noinline noipa nomerge nonnull noplt noreturn not_tail_called nothrow optnone overloadable
    patchable_function_entry pure regparm reproducible retain returns_nonnull section sentinel simd
    stack_protect stdcall symver sysv_abi target_clones unsequenced unused used vector_size
    visibility warn_unused_result warning weak xray_\w+ zero_call_used_regs
"""


def flag_findings(flags: Iterable[str]) -> Iterator[Finding]:
    for flag in _in_force(flags):
        understood = [each for each, pattern in _FLAGS.items() if _matches(pattern, flag)]
        yield from (Finding(each, flag) for each in understood)
        is_for_code = flag.startswith(("-f", "-m", "-Xclang"))
        if is_for_code and not (understood or flag.startswith(_HARMLESS_FLAGS)):
            yield from unknown_findings(f"{flag}, a flag that stoke does not know")


def attribute_findings(attributes: Iterable[str], *, may_be_on_types: bool) -> Iterator[Finding]:
    """One that is not known matters only if it is certainly the function's."""
    for text in attributes:
        name, _, arguments = text.partition("(")
        understood = [each for each, pattern in _ATTRIBUTES.items() if _matches(pattern, text)]
        yield from (Finding(each, f"the attribute {name}") for each in understood)
        if name in ("optimize", "target"):
            yield from flag_findings(_flags_in(arguments, "-f" if name == "optimize" else "-m"))
        elif not (understood or may_be_on_types or _is_harmless(name)):
            yield from unknown_findings(f"the attribute {name}")


def unknown_findings(cause: str) -> list[Finding]:
    return [Finding(each, cause) for each in (Reliance.OWN_CONVENTION, Reliance.NO_RED_ZONE)]


def fixed_registers(flags: Iterable[str]) -> list[str]:
    return [each.removeprefix("-ffixed-") for each in flags if each.startswith("-ffixed-")]


def location_named(name: str) -> str | None:
    """As gcc names registers: `r10`, `%rbx`, `bx`, `xmm7`."""
    register = REGISTERS.get(name.lstrip("%"))
    return register.location if register and register.location in ALL_REGISTERS else None


def stated_abi(flags: Iterable[str]) -> str | None:
    names = {"-mabi=ms": "win64", "-mabi=sysv": "sysv"}
    return next((names[each] for each in _in_force(flags) if each in names), None)


def stated_vector_size(flags: Iterable[str]) -> int:
    """The bytes in the widest vector register that they allow."""
    features: Features = frozenset()
    for each in _in_force(flags):
        with suppress(InputError):
            if each.startswith(("-march=", "-mavx")):
                features |= features_of(each.removeprefix("-march=").replace("-mavx", "x86-64+avx"))
    return 64 if Feature.AVX512F in features else 32 if Feature.AVX in features else 16


def _in_force(flags: Iterable[str]) -> list[str]:
    """A flag overrides an earlier one of the same name, be it negated or of another value."""
    last: dict[str, str] = {}
    for flag in flags:
        stem = re.sub(r"^(-[fm])no-", r"\1", flag)
        last[stem if stem.startswith("-fsanitize") else stem.partition("=")[0]] = flag
    return list(last.values())


def _flags_in(arguments: str, prefix: str) -> list[str]:
    words = [word for text in re.findall(r'"([^"]*)"', arguments) for word in text.split(",")]
    words = [each.strip() for each in words if not re.fullmatch(r"\s*(O.*|\d*|default)", each)]
    return [each if each.startswith("-") else prefix + each for each in words]


def _is_harmless(attribute: str) -> bool:
    return any(_matches(each, attribute) for each in _HARMLESS_ATTRIBUTES.split())


def _matches(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(pattern, text, re.VERBOSE))
