"""Every ordinary form of one function gives the same program."""

import pytest

from stoke.isa.code.contract import MemoryModel, contract_for
from stoke.isa.code.signature import Signature
from stoke.isa.code.syntax import Syntax
from stoke.read.source import ReadOptions, read_bytes
from stoke.validate.validator import Validator
from stoke.validate.verdict import Budget, Proved, Refuted
from support.reading import INPUTS, file_target, needs, on_x86_linux, run, text_target

pytestmark = on_x86_linux

GCC = (INPUTS / "gcc.s").read_text()
FILES = [
    pytest.param(path, id=path.name, marks=[needs("cc")] if path.suffix == ".c" else [])
    for path in sorted(INPUTS.iterdir())
]


def blend():
    return text_target(GCC).program


def verdict(target, rewrite):
    contract = contract_for(target, Signature.parse("u32(ptr,u32)"), memory=MemoryModel.ORDINARY)
    return Validator(target, contract).check(rewrite, Budget(work=50_000_000))


def assert_is_blend(program):
    changed = text_target(GCC.replace("10(%rsi)", "11(%rsi)")).program
    assert isinstance(verdict(blend(), program), Proved)
    assert isinstance(verdict(changed, program), Refuted)


@pytest.mark.parametrize("path", FILES)
def test_each_form_is_proved_equal_to_gcc_and_differs_from_a_changed_copy(path):
    assert_is_blend(file_target(path).program)


@pytest.mark.parametrize("path", FILES)
def test_a_change_to_each_form_is_seen(path):
    data = path.read_bytes()
    for old, new in (b"46 0a", b"46 0b"), (b"0xa", b"0xb"), (b"10(", b"11("), (b"10[", b"11["):
        data = data.replace(old, new)
    for old in b"+10]", b"$10,", b"+ 10":
        data = data.replace(old, old.replace(b"10", b"11"))
    changed = read_bytes(data, path.name, ReadOptions()).target().program
    assert isinstance(verdict(blend(), changed), Refuted)


@needs("gcc")
@pytest.mark.parametrize("flags", [["-c"], ["-shared"], ["-shared", "-s"]], ids=" ".join)
def test_its_object_and_library(flags, tmp_path):
    run("gcc", *flags, INPUTS / "gcc.s", "-o", tmp_path / "built")
    target = file_target(tmp_path / "built")
    assert target.name == "blend"
    assert_is_blend(target.program)


@pytest.mark.parametrize(
    ("file", "syntax"),
    [("gcc.s", "att"), ("gdb.txt", "att"), ("gcc-intel.s", "intel"), ("explorer.txt", "intel")],
)
def test_name_and_syntax_are_the_inputs(file, syntax):
    target = file_target(INPUTS / file)
    assert (target.name, target.syntax) == ("blend", Syntax(syntax))


SAVED = {
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1 comment": lambda text: ("# größe\n" + text).encode("latin-1"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "crlf twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "web page": lambda text: text.replace("\t", "\u00a0" * 4).encode(),
    "chat": lambda text: f"```asm\n{text}\n```\n".encode(),
    "indented": lambda text: text.replace("\n", "  \n    ").encode(),
    "coloured": lambda text: text.replace("ret", "\x1b[32mret\x1b[m").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved(way):
    for file in "gcc.s", "bytes.hex", "explorer.txt", "nasm.asm", "objdump.txt", "gdb.txt":
        data = SAVED[way]((INPUTS / file).read_text())
        assert read_bytes(data, "<stdin>", ReadOptions()).target().program == blend(), file


PERF_STDIO = """\
 Percent |	Source code & Disassembly of m for cpu-clock (216 samples, percent: local period)
-------------------------------------------------------------------------------------------------
         :
         : 3    Disassembly of section .text:
         : 5    00000000000011c0 <blend>:
         : 6    blend():
         : 4    #include <stdint.h>
         : 7    uint32_t blend(const uint32_t *p, uint32_t x) {
   20.37 :   11c0:   lea    0xa(%rsi),%eax
    4.17 :   11c3:   test   %rdi,%rdi
    0.93 :   11c6:   je     11d4 <blend+0x14>
    0.00 :   11c8:   mov    (%rdi),%edx
   56.48 :   11ca:   mov    %edx,%eax // blend.c:4
    0.00 :   11cc:   and    %esi,%edx
   11.57 :   11ce:   xor    %esi,%eax
    0.00 :   11d0:   shr    %eax
    6.02 :   11d2:   add    %edx,%eax
         : 5    }
    0.46 :   11d4:   ret
"""
PERF_STDIO2 = """\
Samples: 216  of event 'cpu-clock', 4000 Hz, Event count (approx.): 54000000
blend() /tmp/m
Percent
            Disassembly of section .text:

            00000000000011c0 <blend>:
            blend():
            #include <stdint.h>
            return p ? (*p & x) + ((*p ^ x) >> 1) : x + 10;
 20.37        lea  0xa(%rsi),%eax
  4.17        test %rdi,%rdi
  0.93      ↓ je   14
              mov  (%rdi),%edx
 56.48        mov  %edx,%eax
              and  %esi,%edx
 11.57        xor  %esi,%eax
              shr  %eax
  6.02        add  %edx,%eax
  0.46  14: ← ret
"""
PERF_SCREEN = """\
Percent│      lea  0xa(%rsi),%eax
  4.17 │      test %rdi,%rdi
  0.93 │   ┌──je   14
       │   │  mov  (%rdi),%edx
 56.48 │   │  mov  %edx,%eax
       │   │  and  %esi,%edx
 11.57 │   │  xor  %esi,%eax
       │   │  shr  %eax
  6.02 │   │  add  %edx,%eax
  0.46 │14:└─←ret
"""
MSVC = """\
x$ = 16
unsigned int blend(unsigned int const *,unsigned int) PROC ; blend, COMDAT
        lea     eax, DWORD PTR [rsi+10]
        test    rdi, rdi
        je      SHORT $LN3@blend
        mov     edx, DWORD PTR [rdi]
        mov     eax, edx
        and     edx, esi
        xor     eax, esi
        shr     eax, 1
        add     eax, edx
$LN3@blend:
        ret     0
unsigned int blend(unsigned int const *,unsigned int) ENDP ; blend
"""
EXPLORER = (INPUTS / "explorer.txt").read_text()
OTHER_FORMS = {
    "perf --stdio": PERF_STDIO,
    "perf --stdio2": PERF_STDIO2,
    "perf's screen": PERF_SCREEN,
    "demangled": EXPLORER.replace('"', "").replace("):", "):  # @blend(unsigned int const*)"),
    "capitals": EXPLORER.upper(),
    "running gdb": (INPUTS / "gdb.txt")
    .read_text()
    .replace("0x000000000000", "0x000055555555")
    .replace("0x1114", "0x555555551114")
    .replace("   0x0000555555551103", "=> 0x0000555555551103"),
    "objdump, in part": (INPUTS / "objdump.txt").read_text().partition("<blend>:\n")[2],
    "C array": "{0x8d,0x46,0xa,0x48,0x85,0xff,0x74,0xc,0x8b,0x17,0x89,0xd0,0x21,0xf2,0x31,0xf0,"
    "0xd1,0xe8,0x1,0xd0,0xc3};",
    "escapes": '"\\x' + (INPUTS / "bytes.hex").read_text().strip().replace(" ", "\\x") + '"',
    "macOS": GCC.replace("\t.text", "\t.section __TEXT,__text,regular,pure_instructions"),
}


@pytest.mark.parametrize("form", OTHER_FORMS)
def test_other_forms(form):
    assert text_target(OTHER_FORMS[form], "<stdin>").program == blend()


def test_msvc():
    target = text_target(MSVC, abi="win64")
    assert (target.name, target.program) == ("blend", blend())


@needs("gcc", "objdump")
@pytest.mark.parametrize(
    "flags",
    ["-d", "-dSl", "-dw -Mintel", "-d --no-show-raw-insn", "-d --prefix-addresses"],
)
def test_objdump_of_a_whole_library(flags, tmp_path):
    run("gcc", "-g", "-O2", "-shared", INPUTS / "blend.c", "-o", tmp_path / "lib.so")
    text = run("objdump", *flags.split(), tmp_path / "lib.so")
    expected = file_target(tmp_path / "lib.so").program
    assert text_target(text, "dump.txt", "blend").program == expected
