"""A pointer keeps its object, and an address that a table holds stays true."""

import re
from contextlib import suppress

import pytest

import stoke
from stoke import Options
from stoke.pipeline.plan import plan_for
from stoke.read.source import read_source
from support.linking import FORMS, built, printed, written
from support.reading import CLANG, COMPILERS, file_target, needs, on_x86_linux, run
from support.regions import in_order, vandalized

pytestmark = [on_x86_linux, needs("gcc", "readelf")]

QUICK = Options(iterations=1000, jobs=1, measure=False, goal="instructions")
TABLES = """{kind} int a[4] = {{1, 2, 3, 4}}, b[4] = {{5, 6, 7, 8}}, c[4] = {{9, 10, 11, 12}};
const int *get(int i) {{ return i == 0 ? a : i == 1 ? b : c; }}
int f(long i) {{ const int *p = {pointer}; __asm__("" : "+r"(p)); return p[i + {back}]; }}
"""
POINTERS = [("b + 4", -4), ("a + 4", -4), ("b - 4", 4), ("c - 9", 9)]
CALLS = 'int f(long); int main() { for (int i = 0; i < 4; i++) printf("%d ", f(i)); }'


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["static const", "const"])
@pytest.mark.parametrize(("pointer", "back"), POINTERS)
def test_a_pointer_beside_a_table_reads_that_table(pointer, back, kind, form, tmp_path):
    original = built(tmp_path, TABLES.format(kind=kind, pointer=pointer, back=back), form)
    first = 1 + 4 * "abc".index(pointer[0])
    tables = ["-Wl,--allow-multiple-definition", "t.c"] * ((kind, form) == ("const", "shared"))
    shown = printed(tmp_path, CALLS, written(original), *tables)
    assert shown.split() == [str(first + i) for i in range(4)]


@pytest.mark.parametrize("form", FORMS)
def test_tables_that_differ_are_not_proved_equal(form, tmp_path):
    source = TABLES.format(kind="static const", pointer="b + 4", back=-4)
    one = built(tmp_path, source, form)
    other = built(tmp_path, source.replace("7, 8", "7, 41"), form, name="u")
    assert stoke.verify(one, one, QUICK, function="f").status == "proved"
    assert stoke.verify(one, other, QUICK, function="f").status == "differs"


NAMES = 'const char *const n[] = {"abc", "def", "ghi", "jkl"};'
INDIRECT = {
    "strings": f"static {NAMES} int f(long i) {{ return n[i & 3][1]; }}",
    "global": f"{NAMES} const char *f(long i) {{ return n[i]; }}",
    "nested": f"static {NAMES} static const void *const m[] = {{n, n + 1, 0}};"
    "const void *f(long i) { return m[i]; }",
    "large": 'const char n[70000] = "ghi"; int f(long i) { return n[i]; }',
}


@pytest.mark.parametrize(
    ("kind", "form", "compiler"),
    [
        *(("strings", form, "gcc") for form in [*FORMS, "stripped"]),
        pytest.param("strings", "object", CLANG, marks=needs(CLANG)),
        ("global", "shared", "gcc"),
        ("nested", "object", "gcc"),
        ("large", "pie", "gcc"),
    ],
)
def test_tables_that_a_program_does_not_carry_are_compared_too(kind, form, compiler, tmp_path):
    texts = [INDIRECT[kind], INDIRECT[kind], INDIRECT[kind].replace("ghi", "gxi")]
    one, same, other = (
        built(tmp_path, text, form, "-fPIC", compiler, name)
        for text, name in zip(texts, "tuv", strict=True)
    )
    assert stoke.verify(one, same, QUICK, function="f").status == "proved"
    assert stoke.verify(one, other, QUICK, function="f").status == "differs"


def test_a_table_of_pointers_is_the_same_in_a_source_and_in_its_program(tmp_path):
    linked = built(tmp_path, INDIRECT["strings"], "pie")
    assert stoke.verify(tmp_path / "t.c", linked, QUICK, function="f").status == "proved"


def test_a_fixed_address_means_other_data_in_another_program(tmp_path):
    texts = {"t": INDIRECT["strings"], "u": INDIRECT["strings"].replace("ghi", "gxi")}
    one, other = (built(tmp_path, texts[n], "pie", "-fno-pie -no-pie", name=n) for n in texts)
    assert stoke.verify(one, one, QUICK, function="f").status == "proved"
    with pytest.raises(stoke.UnsupportedError, match="differs from that of"):
        stoke.verify(one, other, QUICK, function="f")


@pytest.mark.parametrize(
    ("flags", "back"),
    [("-no-pie -fno-pie", 100), ("-no-pie -fno-pie", 100_000), ("", 960), ("", 1500)],
)
def test_a_pointer_far_before_its_table_is_still_for_it(flags, back, tmp_path):
    source = f"static const int b[] = {{5, 6, 7, 8}}; int f(long i) {{ return (b - {back})[i]; }}"
    one = built(tmp_path, source, "pie", flags)
    other = built(tmp_path, source.replace("7, 8", "7, 41"), "pie", flags, name="u")
    assert stoke.verify(one, one, QUICK, function="f").proved
    with suppress(stoke.UnsupportedError):
        assert not stoke.verify(one, other, QUICK, function="f").proved
    with pytest.raises(stoke.UnsupportedError, match="cannot be written on its own"):
        written(one)


def test_a_table_among_code_is_compared(tmp_path):
    code = r"""__asm__(".text; .type t, @object; t: .long 1, 2; .size t, 8");
    extern const int t[] __attribute__((visibility("hidden"))); int f(long i) { return t[i]; }"""
    one = built(tmp_path, code, "shared")
    other = built(tmp_path, code.replace("1, 2", "1, 3"), "shared", name="u")
    assert stoke.verify(one, other, QUICK, function="f").status == "differs"


@needs("g++")
@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize("flags", ["-c", "-c -fno-pic", "-shared -fPIC", "-shared -fPIC -s"])
def test_handlers_of_other_types_are_not_proved_equal(flags, cc, tmp_path):
    text = """struct A {}; void g();
    extern "C" int f() { try { g(); } catch (T) { return 1; } return 0; }"""
    for name, caught in {"t": "int", "same": "int", "u": "long", "v": "A"}.items():
        (tmp_path / "t.cpp").write_text(text.replace("T", caught))
        run(cc, "-O2", *flags.split(), "t.cpp", "-o", name, cwd=tmp_path)
    stoke.verify(tmp_path / "t", tmp_path / "same", QUICK, function="f")
    for name in "uv":
        with pytest.raises(stoke.UnsupportedError, match="types to catch"):
            stoke.verify(tmp_path / "t", tmp_path / name, QUICK, function="f")


def test_a_load_that_a_global_label_names_stays_under_it(tmp_path):
    source = """int f(int *p, int k) { int r; k = k * 5 + 1;
    __asm__ volatile(".globl site; site: mov (%1), %0" : "=r"(r) : "r"(p)); return r + k; }"""
    assert re.search(r"site:\s+mov", written(built(tmp_path, source, "source")).read_text())
    plan = plan_for(read_source(built(tmp_path, source, "shared"), QUICK.reading), "f", QUICK)
    assert not any(each.effect.load for part in plan.parts for each in part.original)


@needs(CLANG)
def test_a_function_is_not_parted_from_the_hash_of_its_type(tmp_path):
    original = built(tmp_path, "int f(int x) { return x + 1; }", "object", "-fsanitize=kcfi", CLANG)
    with pytest.raises(stoke.UnsupportedError, match="hash of its type"):
        written(original)


def test_a_whole_section_may_stand_in_for_the_table_that_the_source_names(tmp_path):
    source = TABLES.format(kind="static const", pointer="b + 4", back=-4)
    linked = built(tmp_path, source, "pie")
    options = Options(cflags="-O2", iterations=1000, measure=False)
    assert stoke.verify(tmp_path / "t.c", linked, options, function="f").status == "proved"


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_bounded_index_shows_the_table_in_a_linked_file(level, tmp_path):
    source = TABLES.format(kind="const", pointer="b", back=0).replace("i + 0", "i & 3")
    (symbol,) = file_target(built(tmp_path, source, "pie", level), "f").program.symbols
    assert (symbol.name, symbol.data[::4]) == ("b", bytes([5, 6, 7, 8]))


def test_a_pointer_among_variables_is_refused_unless_its_accesses_show_which(tmp_path):
    source = "int a[4], b[4]; int f(long i) { return b[INDEX]; }"
    with pytest.raises(stoke.UnsupportedError, match="may belong to a variable beside that"):
        written(built(tmp_path, source.replace("INDEX", "i"), "pie"))
    assert "b(%rip)" in written(
        built(tmp_path, source.replace("INDEX", "i & 3"), "pie")
    ).read_text().replace("[rip+b]", "b(%rip)")


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("form", FORMS)
def test_a_table_whose_address_is_handed_out_is_not_copied(form, level, tmp_path):
    source = """static const int a[4] = {1, 2, 3, 4}, b[4] = {5, 6, 7, 8};
    const int *begin(int i) { return i ? b : a; }
    const int *f(void) { const int *p = b + 4; return p; }"""
    original = built(tmp_path, source, form, level)
    if form != "source":
        with pytest.raises(stoke.UnsupportedError, match="would not have the address"):
            written(original)
        return
    main = 'const int *begin(int), *f(void); int main() { printf("%td", f() - begin(1)); }'
    assert printed(tmp_path, main, written(original, ".o", cflags=level)) == "4"


@pytest.mark.parametrize("form", [*FORMS, "stripped"])
@pytest.mark.parametrize("attribute", ['__attribute__((ifunc("pick")));', "{ return 7; }"])
def test_the_address_of_a_static_function_is_not_copied_as_data(attribute, form, tmp_path):
    source = f"""static int seven(void) {{ return 7; }} static void *pick(void) {{ return seven; }}
    static int g(void) {attribute}
    void *f(void) {{ return g; }}"""
    original = built(tmp_path, source, form)
    if form != "source":
        with pytest.raises(stoke.UnsupportedError, match=r"private to its file|has no name"):
            written(original)
        return
    main = 'int (*f(void))(void); int main() { printf("%d", f()()); }'
    assert printed(tmp_path, main, written(original)) == "7"


@needs(CLANG)
def test_relocations_of_an_unknown_form_are_refused(tmp_path):
    flags = "-fno-pic -Wa,--crel,--allow-experimental-crel"
    original = built(
        tmp_path, "extern char x[]; long f(void) { return (long)x; }", "object", flags, CLANG
    )
    with pytest.raises(stoke.InputError, match=r"\.crel\S+ may hold relocations"):
        file_target(original)


@pytest.mark.parametrize("kind", [0x60000002, 0x6ABCDEF0])
def test_a_loaded_table_of_an_unknown_kind_is_refused(kind, tmp_path):
    path = built(tmp_path, "int x; int f(void) { return x; }", "shared")
    elf, image = read_source(path, QUICK.reading).elf, bytearray(path.read_bytes())
    at = int.from_bytes(image[0x28:0x30], "little") + 64 * elf.section_named(".rela.dyn").index + 4
    image[at : at + 4] = kind.to_bytes(4, "little")
    path.write_bytes(image)
    with pytest.raises(stoke.InputError, match=r"\.rela\.dyn may hold relocations"):
        file_target(path, "f")


def test_packed_relative_relocations_are_read(tmp_path):
    text = (
        "f: mov p(%rip), %rax\nret\n.globl f\n.section .rodata\n.balign 8\n.quad f, f\np: .quad f"
    )
    (tmp_path / "t.s").write_text(f"{text}\n.size p, 8\n.size f, 8\n.hidden f\n")
    run("gcc", "-shared", "-nostdlib", "-Wl,-z,pack-relative-relocs,-z,notext", "t.s", cwd=tmp_path)
    assert ".relr.dyn" in run("readelf", "-S", tmp_path / "a.out")
    (symbol,) = file_target(tmp_path / "a.out", "f").program.symbols
    assert (symbol.name, symbol.data) == ("p", None)


PROBED = r"""unsigned f(unsigned x) { unsigned y = (x & 9) + (x | 9);
    __asm__ volatile("1: nop\n.pushsection TABLE\n.balign 8\nENTRY\n.popsection" :: "d"(y));
    return (x ^ 5) + 2 * (x & 5); }"""
NOTE = r".4byte 8, 8, 3\n.asciz \"stapsdt\"\n.8byte 1b"
TABLES_OF_PLACES = [
    (r".note.stapsdt,\"\",@note", NOTE),
    (r"__ex_table,\"a\"", ".long 1b - ."),
    (r"__jump_table,\"aw\"", ".quad 1b"),
    (r".data,\"aw\"", ".quad 1b"),
]


def probed(table, entry):
    return PROBED.replace("TABLE", table).replace("ENTRY", entry)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("table", "entry"), TABLES_OF_PLACES)
def test_an_instruction_that_a_table_names_stays_with_all_registers(table, entry, form, tmp_path):
    original = built(tmp_path, probed(table, entry), form)
    plan = plan_for(read_source(original, QUICK.reading), "f", QUICK, is_patch=form != "source")
    (pinned,) = (index for index, step in enumerate(plan.cfg.steps) if step.is_pinned)
    (before,) = (each for each in in_order(plan) if each.steps.stop == pinned)
    assert plan.cfg.steps[pinned].mnemonic == "nop"
    assert vandalized(before) == before.program
    if form == "source":
        assert table.partition(",")[0] in written(original).read_text()
    else:
        with pytest.raises(stoke.UnsupportedError, match="names an address in it"):
            written(original)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("table", [r"my_sites,\"aw\"", r".note.mine,\"\",@note"])
def test_a_table_that_we_do_not_know_is_refused_by_name(table, form, tmp_path):
    original = built(tmp_path, probed(table, NOTE), form)
    with pytest.raises(stoke.UnsupportedError, match=re.escape(table.partition(",")[0])):
        written(original)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("form", FORMS)
def test_a_patchable_entry_keeps_its_nops_and_its_record(form, compiler, tmp_path):
    flags = "-O1 -fpatchable-function-entry=3"
    original = built(tmp_path, "int f(int x) { return x * x + 9; }", form, flags, compiler)
    main = """int f(int); extern unsigned char *__start___patchable_function_entries[];
    int main() { unsigned char *site = __start___patchable_function_entries[0];
        printf("%d %d %02x%02x%02x", f(2), site == (void *)f, site[0], site[1], site[2]); }"""
    shown = printed(tmp_path, main, written(original, cc=compiler, cflags=flags))
    assert shown in ("13 1 909090", "13 1 0f1f00")


def test_nops_before_a_function_keep_it_in_its_file(tmp_path):
    source, flags = "int f(int x) { return x * x * x + 9; }", "-fpatchable-function-entry=3,2"
    with pytest.raises(stoke.UnsupportedError, match="entries names an address in it"):
        written(built(tmp_path, source, "object", flags))


@pytest.mark.parametrize("form", FORMS)
def test_a_constructor_is_not_parted_from_its_entry(form, tmp_path):
    original = built(tmp_path, "int n; __attribute__((constructor)) void f(void) { n = 9; }", form)
    if form == "source":
        main = 'extern int n; int main() { printf("%d", n); }'
        assert printed(tmp_path, main, written(original)) == "9"
    else:
        with pytest.raises(stoke.UnsupportedError, match="has it run at the start"):
            written(original)


def test_a_table_of_function_pointers_pins_nothing(tmp_path):
    source = 'int f(int x) { return x * 9; } __attribute__((section("hooks"))) void *hook = f;'
    for form in FORMS:
        assert file_target(built(tmp_path, source, form), "f").program.instruction_count == 1


def test_a_header_holds_the_table_of_a_switch(tmp_path):
    cases = "".join(f"case {n}: return x {op} 5;" for n, op in enumerate("+-*^|&"))
    original = built(
        tmp_path, f"int f(int i, int x) {{ switch (i) {{ {cases} }} }}", "object", "-g"
    )
    main = f'#include "{written(original, ".h").name}"\n'
    main += 'int main() { for (int i = 0; i < 6; i++) printf("%d ", f(i, 6)); }'
    assert printed(tmp_path, main).split() == ["11", "1", "30", "3", "7", "4"]
