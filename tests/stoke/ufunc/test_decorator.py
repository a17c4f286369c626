"""`@stoke.superoptimize`, and the ufunc that it makes."""

import gc
import itertools
import pickle
import shutil

import numpy as np
import pytest

import stoke
from stoke.isa.cache import cache_folder
from stoke.isa.code.abi import ABIS, SYSV
from stoke.isa.code.signature import Signature
from stoke.isa.forms.features import LEVELS, host_features
from stoke.read.python.definitions import Definition
from stoke.read.python.kernel import Kernel
from stoke.read.python.llvm import object_code, switches
from stoke.read.python.source import KernelSource
from stoke.read.source import ReadOptions
from stoke.ufunc import bodies, build, decorator, native
from stoke.ufunc.bodies import VectorLayout
from stoke.ufunc.build import LoopBody
from stoke.ufunc.loop import loop_text
from stoke.ufunc.native import ufunc_of
from support.hackers_delight import KERNELS, inputs_for, p14, p23, signature_of
from support.reading import on_x86_linux, text_target

pytestmark = on_x86_linux
needs_v3 = pytest.mark.skipif(not LEVELS["x86-64-v3"] <= host_features(), reason="needs x86-64-v3")

QUICK = {"iterations": 100, "jobs": 1, "measure": False}
SHIFT = 3


@pytest.fixture(autouse=True)
def searches(monkeypatch, tmp_path):
    """The names of the functions searched so far, with a cache of this test's own."""
    names, search, cached = [], build._search, build.cached

    def counted(kernel, *rest):
        names.append(kernel.name)
        return search(kernel, *rest)

    def cached_here(name, key, make):
        def make_with_shared_engine():
            with monkeypatch.context() as patch:
                patch.setenv("STOKE_CACHE", shared)
                return make()

        with monkeypatch.context() as patch:
            patch.setenv("STOKE_CACHE", str(tmp_path / "cache"))
            return cached(name, key, make_with_shared_engine)

    shared = str(cache_folder())
    monkeypatch.setattr(build, "_search", counted)
    monkeypatch.setattr(build, "cached", cached_here)
    return names


def quickly(signature, function, **options):
    return stoke.superoptimize(signature, **QUICK | options)(function)


def lowered(signature, function):
    return Kernel.lower(Definition.of(function), Signature.parse(signature), function)


def loop_around(kernel, scalar=None, vector_program=None):
    """What is not given is LLVM's code, for the baseline."""
    scalar = scalar or KernelSource(kernel, "t.py", ReadOptions()).target().program
    vector = VectorLayout.of(kernel, 128) if bodies.can_vectorize(kernel) else None
    texts = [bodies.proved_scalar(scalar, kernel, SYSV)]
    if vector_program:
        texts.append(bodies.proved_vector(vector_program, kernel, vector))
    elif vector:
        texts.append(bodies.compiled_vector(kernel, vector))
    texts.append(loop_text([each.itemsize * 8 for each in kernel.dtypes], 1, vector))
    return ufunc_of(object_code("\n".join(texts), switches(LEVELS["x86-64"])), kernel)


def add_five(x):
    return x + 5


@needs_v3
def test_it_finds_popcnt_and_shows_it():
    count = quickly("u32(u32)", p23, march="x86-64-v3", iterations=400_000)
    assert count.result.status == "improved"
    assert count.asm == "popcnt eax, edi\nret\n"
    assert "p23: improved" in count.report and "u32(u32)" in count.report
    assert repr(count(0xF0F0)) == "np.uint32(8)"
    (values,) = inputs_for(p23, 1_000_000)
    assert np.array_equal(count(values), np.bitwise_count(values))


@pytest.mark.parametrize("function", KERNELS, ids=lambda each: each.__name__)
def test_the_papers_kernels_equal_numpy_on_a_million_inputs(function):
    """Without a search, which tests/benchmarks/ufuncs.py adds."""
    ufunc = loop_around(lowered(signature_of(function), function))
    inputs = inputs_for(function, 1_000_000)
    with np.errstate(all="ignore"):
        assert np.array_equal(ufunc(*inputs), function(*inputs))


def test_shapes_strides_broadcasting_and_out():
    mean = quickly("u32(u32,u32)", p14)
    x, y = (each.reshape(30, 37) for each in inputs_for(p14, 30 * 37))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.uint32, offset=1).reshape(x.shape)
    pairs = [(x, y), (x.T, y.T), (x[::-2, 1::3], y[::2, 1::3]), (x[:, :1], y[0]), (x, y[0, 0])]
    pairs += [(x[:0], y[:0]), (x.astype(">u4"), y), (unaligned, y), (x.astype(np.uint8), y)]
    for a, b in [*pairs, *((x[0, :n], y[0, :n]) for n in range(18))]:
        assert mean(a, b).dtype == np.uint32
        assert np.array_equal(mean(a, b), p14(a, b))

    assert isinstance(mean.ufunc, np.ufunc) and mean.types == ["II->I"]
    wide = np.zeros(x.shape, np.uint64)
    assert mean(x, y, out=wide, where=x > y) is wide
    assert np.array_equal(wide, np.where(x > y, p14(x, y), 0))
    row = x[0].copy()
    mean(row[:-1], row[1:], row[1:])
    assert np.array_equal(row[1:], p14(x[0, :-1], x[0, 1:]))
    running = list(itertools.accumulate(x[0], p14))
    assert mean.accumulate(x[0]).tolist() == running and mean.reduce(x[0]) == running[-1]
    assert np.array_equal(mean.outer(x[0], y[0]), p14(x[0, :, None], y[0]))


def test_no_value_is_cut_unless_asked():
    mean = quickly("u32(u32,u32)", p14)
    assert mean(2**32 - 1, 1) == 2**31
    assert mean([[2, 4]], range(2)).tolist() == [[1, 2]]
    for too_large in (2**32, -1, [2**32]):
        with pytest.raises(OverflowError):
            mean(too_large, 1)
    for other_type in (1.5, [1.5], np.arange(3), np.zeros(3, np.uint64)):
        with pytest.raises(TypeError):
            mean(other_type, 1)
    assert mean(np.array([2**32 + 4]), 2, casting="unsafe") == 3


def test_narrow_types_do_not_widen():
    halved = quickly("i16(u8,i8)", lambda a, b: ((a + 200) >> 1) * (b // -1))
    a, b = np.arange(256, dtype=np.uint8)[:, None], np.arange(-128, 128, dtype=np.int8)
    with np.errstate(all="ignore"):
        assert np.array_equal(halved(a, b), ((a + 200) >> 1) * (b // -1))


@pytest.mark.parametrize("abi", ABIS)
def test_arguments_on_the_stack(abi):
    function = lambda a, b, c, d, e, f, g, h: a - b + c - d + e - f + g * h  # noqa: E731
    fast = quickly(f"i64({'i64,' * 7}i8)", function, abi=abi)
    rng = np.random.default_rng(0)
    inputs = [*rng.integers(-(2**62), 2**62, (7, 50)), rng.integers(-128, 128, 50, np.int8)]
    assert np.array_equal(fast(*inputs), function(*inputs))


@pytest.mark.parametrize(
    "text",
    [
        "f: cmp edi, 9; jb small; lea eax, [rdi+5]; ret; small: mov eax, 5; add eax, edi; ret",
        "f: movd xmm1, edi; movd eax, xmm1; add eax, 5; ret",
        "f: push rbx; lea ebx, [rdi+5]; mov eax, ebx; pop rbx; ret",
        "f: mov [rsp-8], edi; mov eax, 5; add eax, [rsp-8]; ret",
        "f: mov r11, rbp; lea ebp, [rdi+5]; mov eax, ebp; mov rbp, r11; xor edi, edi; ret",
        "f: mov eax, edi; add eax, [rip+five]; ret\n.section .rodata\nfive: .long 5",
    ],
)
def test_the_loop_takes_any_program(text):
    values = np.arange(21, dtype=np.uint32)
    ufunc = loop_around(lowered("u32(u32)", add_five), text_target(text).program)
    gc.collect()
    for start in range(4):  # so that some elements come before the vectors
        assert np.array_equal(
            ufunc(values[start:], out=np.empty_like(values)[start:]), values[start:] + 5
        )


@pytest.mark.parametrize(
    "text",
    [
        "f: paddd xmm0, [rip+five]; ret",
        "f: pshufd xmm9, [rip+five+16], 0x55; psubd xmm0, xmm9; ret",
        "f: movaps [rsp-24], xmm0; movaps xmm0, [rip+five]; paddd xmm0, [rsp-24]; ret",
    ],
)
def test_the_loop_takes_any_vector_program(text):
    data = "\n.section .rodata\n.balign 16\nfive: .long 5, 5, 5, 5, 0, -5, 0, 0"
    kernel, values = lowered("u32(u32)", add_five), np.arange(50, dtype=np.uint32)
    ufunc = loop_around(kernel, vector_program=text_target(text + data).program)
    assert np.array_equal(ufunc(values), values + 5)


def test_contiguous_arrays_go_through_the_vector_body():
    """Here it is wrong, so it shows."""
    kernel = lowered("u32(u32,u32)", lambda a, b: a + b)
    ufunc = loop_around(kernel, vector_program=text_target("f: pxor xmm0, xmm0; ret").program)
    ones = np.ones(1000, np.uint32)
    assert np.count_nonzero(ufunc(ones, ones)) < 12
    assert np.count_nonzero(ufunc(ones, ones[0])) < 12
    assert np.count_nonzero(ufunc(ones[::2], ones[::2])) == 500
    assert np.count_nonzero(ufunc(ones, ones, out=ones)) < 12


@pytest.mark.parametrize("signature", ["u32(u32,u32)", "u8(u8,u8)", "i64(i8,u16)", "u8(u64,u32)"])
def test_every_loop_at_any_length_alignment_and_overlap(signature):
    def function(a, b):
        return (a ^ 21) - (b >> 1)

    made = quickly(signature, function, measure=True)
    assert {each.body for each in made.loops} == {*LoopBody}
    kernel, rng = lowered(signature, function), np.random.default_rng(0)
    x, y, out = (rng.integers(0, 2**63, 600).astype(each) for each in kernel.dtypes)
    expected = lambda a, b: function(a, b).astype(out.dtype)  # noqa: E731
    for loop in made.loops:
        ufunc = ufunc_of(loop.image, kernel)
        for start, count in zip(itertools.cycle(range(67)), range(0, 500, 3), strict=False):
            part, before = slice(start, start + count), out.copy()
            for b in (y[:count], y[start]):
                before[part] = expected(x[:count], b)
                ufunc(x[:count], b, out=out[part])
                assert np.array_equal(out, before)
        if len({*kernel.dtypes}) == 1:
            for shift in (-70, -1, 0, 1, 70):
                both, given = x.copy(), slice(70 + shift, 500 + shift)
                ufunc(both[given], both[100:101], out=both[70:500])
                assert np.array_equal(both[70:500], expected(x[given], x[100]))
            with np.errstate(all="ignore"):
                running = list(itertools.accumulate(x, function))
            assert ufunc.accumulate(x).tolist() == running and ufunc.reduce(x) == running[-1]


@pytest.mark.parametrize("fastest", LoopBody)
def test_the_clock_chooses_and_the_report_says_what_is_proved(fastest, monkeypatch):
    times = [1.0 if each is fastest else 2.0 for each in LoopBody]
    monkeypatch.setattr(build, "nanoseconds", lambda *_: times)
    made = quickly("u32(u32)", add_five, measure=True)
    trust = "tested, not proved" if fastest is LoopBody.COMPILED else "proved"
    assert made.loops[0].body is fastest
    assert f"loop        {fastest} ({trust})" in made.report


def test_without_the_clock_only_proved_loops_are_made():
    assert [each.body for each in quickly("u32(u32)", add_five).loops] == [
        LoopBody.VECTOR,
        LoopBody.SCALAR,
    ]


def test_the_cache_goes_by_meaning_and_options(searches, monkeypatch):
    def made(offset, **options):
        def helper(x):
            return x + offset

        def shifted(x):
            return helper(x) << SHIFT

        return quickly("u32(u32)", shifted, **options)

    assert (made(1)(1), made(1)(1), len(searches)) == (16, 16, 1)
    assert (made(2)(1), len(searches)) == (24, 2)
    monkeypatch.setitem(globals(), "SHIFT", 4)
    assert (made(1)(1), len(searches)) == (32, 3)
    assert (made(1, goal="bytes").result.goal, len(searches)) == ("bytes", 4)


def test_a_damaged_or_unwritable_cache_only_costs_time(searches, tmp_path):
    quickly("u32(u32,u32)", p14)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"ret", b"rep"))
    assert quickly("u32(u32,u32)", p14)(3, 5) == 4
    shutil.rmtree(entry.parent)
    entry.parent.write_text("a file where the folder should be")
    assert quickly("u32(u32,u32)", p14)(3, 5) == 4
    assert len(searches) == 3


def test_code_that_the_host_lacks_is_shown_but_not_run(monkeypatch):
    for module in (decorator, native):
        monkeypatch.setattr(module, "host_features", lambda: LEVELS["x86-64"])
    lowest_cleared = quickly("u32(u32)", lambda x: x & (x - 1), march="x86-64-v3")
    assert "blsr" in lowest_cleared.asm
    with pytest.raises(stoke.UnsupportedError, match=r"cannot run here.*bmi"):
        lowest_cleared(6)


def test_outside_its_assumptions_it_is_still_right():
    quotient = quickly("u32(u32,u32)", lambda a, b: a // b, assume="esi != 0", iterations=20_000)
    assert quotient([7, 9], 2).tolist() == [3, 4]
    assert quotient([7, 9], [0, 3]).tolist() == [0, 3]


def test_one_may_call_another_and_is_pickled_by_name(monkeypatch):
    mean = quickly("u32(u32,u32)", p14)
    assert quickly("u32(u8)", lambda x: mean(x, 1000) + 1)(10) == 506
    monkeypatch.setattr("support.hackers_delight.p14", mean)
    assert pickle.loads(pickle.dumps(mean)) is mean


def test_lambdas_on_one_line_are_told_apart():
    up, down = lambda x: x + 1, lambda x: x - 1
    assert [quickly("u8(u8)", each)(5) for each in (up, down)] == [6, 4]


def test_code_that_disagrees_with_python_is_refused():
    def add_one(x):
        return x + 1

    add_one.__code__ = add_one.__code__.replace(co_consts=(None, 2))  # as if the file had changed
    with pytest.raises(stoke.UnsupportedError, match="in Python, but the compiled code gives"):
        quickly("u32(u32)", add_one)


def test_misuse():
    with pytest.raises(stoke.InputError, match="needs a signature"):
        stoke.superoptimize(p14)
    with pytest.raises(stoke.InputError, match="does not fit p14"):
        quickly("u32(u32)", p14)
    with pytest.raises(stoke.InputError, match="the types of a Python function are"):
        quickly("f32(f32,f32)", p14)
    with pytest.raises(stoke.InputError, match="unknown --march"):
        quickly("u32(u32,u32)", p14, march="z80")
    with pytest.raises(stoke.InputError, match="define it in a file"):
        quickly("u32(u32)", eval("lambda x: x"))
