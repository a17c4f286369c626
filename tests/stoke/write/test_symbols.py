"""What a linker is told of a function, and of what it names, is what the input told it."""

import re

import pytest

import stoke
from stoke import Options
from stoke.isa.code.admission import objection
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import REGISTERS
from support.linking import FORMS, built, printed, written
from support.reading import CLANG, COMPILERS, file_target, needs, on_x86_linux, run
from support.regions import plan_of

pytestmark = [on_x86_linux, needs("gcc", "readelf", "objdump")]

SUFFIXES = [".s", ".o"]
LOW = "unsigned f(unsigned x) { return x & (x - 1); }"


def as_object(path, compiler="gcc"):
    if path.suffix == ".s":
        run(compiler, "-c", path, "-o", path.with_suffix(".o"))
    return path.with_suffix(".o")


def symbols_of(path):
    """The binding and the visibility, by name."""
    rows = (line.split() for line in run("readelf", "-sW", as_object(path)).splitlines())
    return {row[7]: (row[4], row[5]) for row in rows if len(row) == 8}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("form", ["source", "object"])
@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("weak", ("WEAK", "DEFAULT")),
        ('visibility("hidden")', ("GLOBAL", "HIDDEN")),
        ('visibility("protected"), weak', ("WEAK", "PROTECTED")),
        ('visibility("internal")', ("GLOBAL", "INTERNAL")),
    ],
)
def test_binding_and_visibility_stay(attribute, expected, form, suffix, tmp_path):
    original = built(tmp_path, f"__attribute__(({attribute})) {LOW}", form)
    assert symbols_of(written(original, suffix))["f"] == expected


def test_aliases_the_section_and_the_alignment_stay(tmp_path):
    source = f'__attribute__((section("hot"), aligned(128))) {LOW}'
    source += 'unsigned g(unsigned) __attribute__((weak, alias("f")));'
    output = written(built(tmp_path, source, "object"))
    assert symbols_of(output)["g"] == ("WEAK", "DEFAULT")
    assert re.search(r" hot .* AX .* 128\n", run("readelf", "-SW", as_object(output)))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_retained_function_outlasts_garbage_collection(suffix, tmp_path):
    output = written(built(tmp_path, f"__attribute__((retain)) {LOW}", "object"), suffix)
    printed(tmp_path, "int main() {}", output, "-Wl,--gc-sections")
    assert " T f\n" in run("nm", tmp_path / "app")


def test_a_static_function_stays_static_in_its_translation_unit(tmp_path):
    source = "int g(int); __attribute__((noinline)) static int f(int x) { return g(x) * 9; }"
    output = written(built(tmp_path, f"{source} int h(int x) {{ return f(x) + f(2); }}", "source"))
    assert [symbols_of(output)[each][0] for each in "fh"] == ["LOCAL", "GLOBAL"]


@needs("g++")
def test_an_inline_function_keeps_its_group(tmp_path):
    (tmp_path / "t.cpp").write_text(f"inline {LOW} auto p = f;")
    output = as_object(written(tmp_path / "t.cpp"))
    assert "COMDAT group section [    1] `.group' [_Z1fj]" in run("readelf", "-g", output)
    assert symbols_of(output)["_Z1fj"][0] == "WEAK"


@needs("g++")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_unique_table_stays_unique(suffix, tmp_path):
    table = "inline const int *t() { static const int v[] = {1, 2, 3, 5}; return v; }"
    (tmp_path / "t.cpp").write_text(f"{table} const int *f(int i) {{ return t() + i; }}")
    output = written(tmp_path / "t.cpp", suffix, cc="g++")
    assert symbols_of(output)["_ZZ1tvE1v"] == ("UNIQUE", "DEFAULT")


def test_a_function_that_a_library_hides_is_not_exported(tmp_path):
    original = built(tmp_path, f'__attribute__((visibility("hidden"))) {LOW}', "shared")
    assert symbols_of(written(original))["f"] == ("GLOBAL", "HIDDEN")


def test_what_a_linker_made_local_is_not_taken_for_static(tmp_path):
    source = '__attribute__((visibility("hidden"))) int x = 7; int f(void) { return ++x; }'
    source += "static int y; int g(void) { return ++y; }"
    library = built(tmp_path, source, "shared")
    assert symbols_of(written(library))["x"] == ("GLOBAL", "HIDDEN")
    with pytest.raises(stoke.UnsupportedError, match="`y` is private"):
        written(library, function="g")


@pytest.mark.parametrize("form", ["source", "object", "shared"])
def test_a_weak_reference_stays_weak(form, tmp_path):
    original = built(
        tmp_path, "extern int x __attribute__((weak)); int f(void) { return !&x; }", form
    )
    assert printed(tmp_path, 'int main() { printf("%d", f()); }', written(original)) == "1"


@pytest.mark.parametrize("definition", ["int x[2] = {1, 2};", "const int x[2] = {1, 2};"])
def test_a_hidden_variable_stays_hidden(definition, tmp_path):
    source = f'__attribute__((visibility("hidden"))) {definition} int f(int i) {{ return x[i]; }}'
    assert symbols_of(written(built(tmp_path, source, "object", "-fPIC")))["x"][1] == "HIDDEN"


def versioned_library(folder):
    text = "int one = 1, two = 2; int first(void) { return 10; } int second(void) { return 20; }\n"
    pairs = ("one", "value@V1"), ("two", "value@@V2"), ("first", "g@V1"), ("second", "g@@V2")
    text += "".join(f'__asm__(".symver {own}, {name}");\n' for own, name in pairs)
    (folder / "v.map").write_text(
        "V1 { global: value; g; local: *; }; V2 { global: value; g; } V1;"
    )
    return built(folder, text, "shared", "-Wl,--version-script=v.map", name="v")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("body", "expected"), [("old + 4 * value", "9"), ("old_g() + g()", "30")])
def test_a_reference_keeps_its_version(body, expected, form, suffix, tmp_path):
    library = versioned_library(tmp_path)
    source = f"""extern int old, value; int old_g(void), g(void); int f(void) {{ return {body}; }}
    __asm__(".symver old, value@V1\\n.symver old_g, g@V1");"""
    original = built(tmp_path, source, form, str(library) * (form != "object"))
    main = 'int main() { printf("%d", f()); }'
    assert printed(tmp_path, main, written(original, suffix), library) == expected


def test_two_versions_are_not_proved_equal(tmp_path):
    library = str(versioned_library(tmp_path))
    source = 'extern int x; __asm__(".symver x, value@V1"); int f(void) { return x; }'
    one = built(tmp_path, source, "shared", library)
    other = built(tmp_path, source.replace("V1", "V2"), "shared", library, name="u")
    options = Options(iterations=1000, measure=False)
    assert stoke.verify(one, other, options, function="f").status == "differs"


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("name", "version"), [("first", "g@V1"), ("second", "g@@V2")])
def test_a_definition_keeps_its_version(name, version, suffix, tmp_path):
    library = versioned_library(tmp_path)
    assert version in symbols_of(written(tmp_path / "v.c", suffix, name))
    address = re.search(
        rf"(\w+) +\d+ FUNC.* {version}", run("readelf", "-W", "--dyn-syms", library)
    )
    run("strip", library)
    assert version in symbols_of(written(library, suffix, f"0x{address[1]}"))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("form", ["source", "object"])
@pytest.mark.parametrize("source", [LOW, "int g(int); int f(int x) { return g(x) * 9; }"])
@pytest.mark.parametrize(("level", "expected"), [("full", "IBT, SHSTK"), ("return", "SHSTK")])
def test_the_note_of_control_flow_protection_stays(level, expected, source, form, suffix, tmp_path):
    flags = f"-O2 -fcf-protection={level}"
    output = written(built(tmp_path, source, form, flags), suffix, cflags=flags)
    assert f"feature: {expected}\n" in run("readelf", "-n", as_object(output))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("form", "flags"),
    [
        *((form, "-fPIC") for form in ("source", "object", "shared")),
        *((form, "-fPIC -fno-plt") for form in ("object", "shared")),
        *((form, "-fPIC -mtls-dialect=gnu2") for form in ("source", "object")),
        *((form, "-fPIC -ftls-model=initial-exec") for form in ("object", "shared")),
        ("object", "-ftls-model=local-exec"),
    ],
)
def test_a_thread_local_sequence_still_links(form, flags, suffix, tmp_path):
    source = "extern __thread long x; long f(long a) { return (x += a) * 9 + a; }"
    output = written(built(tmp_path, source, form, flags), suffix, cflags=f"-O2 {flags}")
    main = '__thread long y = 1, x = 3; long f(long); int main() { printf("%ld", f(2)); }'
    assert printed(tmp_path, main, output) == "47"


def test_a_rewrite_keeps_a_thread_local_offset_where_the_linker_can_rewrite_it():
    text = "f: movq x@gottpoff(%rip), %rcx\nmovq %rdi, %rax\naddq %rcx, %rax\nret"
    job = plan_of(text, sig="u64(u64)").part.job
    slot, rax = job.target.instructions[0].memory, REGISTERS["rax"]

    def objection_to(*body):
        return objection(job, Program((*body, build("ret"))))

    assert objection_to(build("add", rax, slot)) is None
    assert "only in `mov` and `add`" in objection_to(build("sub", rax, slot))
    assert "into a `lea`" in objection_to(build("add", rax, slot), build("adc", rax, rax))


def listed(binary, name):
    path = binary.with_name("listing.txt")
    path.write_text(run("objdump", "-d", f"--disassemble={name}", binary))
    return path


OPTIONS = "extern int opterr; int own = 2; int f(void) { return opterr + BODY; }"


@pytest.mark.parametrize(("form", "body", "expected"), [("pie", "own", "3"), ("shared", "4", "5")])
def test_a_listing_keeps_the_names_of_its_symbols(form, body, expected, tmp_path):
    binary = built(tmp_path, OPTIONS.replace("BODY", body), form)
    output = written(
        listed(binary.rename(binary.with_suffix(f".{form}".replace("shared", "so"))), "f")
    )
    assert any(name.startswith("opterr@GLIBC") for name in symbols_of(output))
    assert printed(tmp_path, 'int own = 2; int main() { printf("%d", f()); }', output) == expected


@pytest.mark.parametrize(
    ("form", "source"),
    [
        ("pie", "double f(double x) { return x * 1.7; }"),
        ("pie", "extern void *stdout; void *f(void) { return stdout; }"),
        ("shared", "int own; int f(void) { return own; }"),
    ],
)
def test_a_name_that_a_listing_only_guesses_is_not_written(form, source, tmp_path):
    with pytest.raises(stoke.UnsupportedError, match="the listing does not show whether"):
        written(listed(built(tmp_path, source, form), "f"))


def assembled_for_windows(path):
    run(CLANG, "--target=x86_64-pc-windows-msvc", "-c", path, "-o", path.with_suffix(".obj"))
    return path.read_text()


@needs(CLANG)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_leaf_for_windows_assembles_there_and_here(compiler, tmp_path):
    original = built(tmp_path, "float f(float x) { return x * 1.5f; }", "source")
    output = written(original, cc=compiler, abi="win64")
    assembled_for_windows(output)
    main = '__attribute__((ms_abi)) float f(float); int main() { printf("%g", f(4)); }'
    assert printed(tmp_path, main, output) == "6"


@needs(CLANG)
@pytest.mark.parametrize("via_text", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "int f(int x) { return x * 9; }",
        "static int n = 1; int f(int x) { return n += x; }",
        "double g(double); double f(double x) { return g(x) * x + 1.5; }",
    ],
)
def test_directives_for_windows_stay(source, via_text, tmp_path):
    original, options = built(tmp_path, source, "source"), {"cc": CLANG, "cflags": "-O0"}
    if via_text:
        run(CLANG, "--target=x86_64-pc-windows-gnu", "-S", "t.c", cwd=tmp_path)
        original, options = tmp_path / "t.s", {}
    text = assembled_for_windows(written(original, abi="win64", **options))
    assert re.search(r"\.def\s+f\b.*\.seh_proc f.*\.seh_stackalloc.*\.seh_endprologue", text, re.S)
    assert "f" in symbols_of(written(original, ".o", abi="win64", **options))


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("before", "body", "after"),
    [
        ("static int n = 4;", "return n += x;", "n"),
        ("extern int n __attribute__((weak));", "return x + !&n;", "0"),
        ("const int t[4] = {1, 2, 3, 5};", "return t[x & 3];", "t[1]"),
        ("const int t[4] = {1, 2, 3, 5}, *p;", "p = t + x; return 0;", "(int)(p - t)"),
        ("int n = 4; int g(int x) { return x + 1; }", "return g(n += x) * 9;", "n"),
    ],
)
def test_a_header_links_in_the_place_of_its_function(before, body, after, compiler, tmp_path):
    function = f"int f(int x) {{ {body} }}"
    main = f'int main() {{ printf("%d ", f(3)); printf("%d", {after}); }}'
    original = built(
        tmp_path, f"{before} {function} int other(void) {{ return {after}; }}", "source"
    )
    options = Options(cc=compiler, cflags="-O1 -fPIC", iterations=500, jobs=1, measure=False)
    stoke.optimize(original, options, function="f", output=tmp_path / "f.h")
    old, new = (
        printed(tmp_path, f"{before}\n{each}\n{main}", "-O2", compiler=compiler)
        for each in (function, '#include "f.h"')
    )
    assert new == old


@needs("g++")
@pytest.mark.parametrize("suffix", [".s", ".h"])
def test_an_exception_passes_through_a_function_with_a_call(suffix, tmp_path):
    original = built(tmp_path, "int g(int); int f(int x) { return g(x) * 9 + x; }", "object", "-g")
    output = tmp_path / f"f{suffix}"
    stoke.optimize(original, Options(iterations=500, jobs=1, measure=False), output=output)
    use = '#include "f.h"' if suffix == ".h" else 'extern "C" int f(int);'
    main = f"""extern "C" int g(int x) {{ throw x; }}\n{use}
    int main() {{ try {{ f(7); }} catch (int x) {{ printf("%d", x); }} }}"""
    assert printed(tmp_path, main, *[output] * (suffix == ".s"), compiler="g++") == "7"


@pytest.mark.parametrize(("name", "value"), [("g@V1", 10), ("g@@V2", 20), ("g", 20)])
def test_a_version_is_chosen_by_its_name(name, value, tmp_path):
    library = versioned_library(tmp_path)
    run("strip", library)
    assert file_target(library, name).program.body[0].operands[1].value == value
