"""Vector and floating-point pairs, and the parts of the prover that only they reach."""

import random

import pytest
import z3

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import apply, concat, const, substitution, var
from stoke.isa.bitvector.operators import FLOATING, TO_NEAREST, Op
from stoke.isa.code.constants import constant_operand, private_constant
from stoke.isa.code.instruction import build
from stoke.isa.code.program import Program
from stoke.isa.forms.features import Feature, host_features
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.machine import native
from stoke.isa.machine.expectation import Rule
from stoke.isa.machine.values import Values
from stoke.isa.semantics import VECTOR_FORMS
from stoke.validate.concrete import witness
from stoke.validate.smt.backend import lower
from stoke.validate.symbolic.lanes import by_lane, shape_of
from stoke.validate.symbolic.obligation import Obligation, evaluate
from stoke.validate.tactics import floats
from stoke.validate.verdict import Proved, Refuted, Undecided, Witness
from support.instructions import assembled
from support.proofs import Pair, listed_pairs, pair, pair_from

V1, V2, V3 = "v128(v128)", "v128(v128,v128)", "v128(v128,v128,v128)"
W2, F1, F2, F3 = "v256(v256,v256)", "f32(f32)", "f32(f32,f32)", "f32(f32,f32,f32)"
TWO, HALF, THIRD, THREE = (
    f"mov eax, {bits}; movd xmm1, eax" for bits in (0x40000000, 0x3F000000, 0x3EAAAAAB, 0x40400000)
)
SCALAR_SAXPY = "; ".join(
    [
        *(f"mov r{8 + n}d, [rsi+{4 * n}]; imul r{8 + n}d, edi" for n in range(4)),
        *(f"add r{8 + n}d, [rdx+{4 * n}]" for n in range(4)),
        *(f"mov [rsi+{4 * n}], r{8 + n}d" for n in range(4)),
    ]
)
VECTOR_SAXPY = (
    "vmovd xmm0, edi; vpbroadcastd xmm0, xmm0; vpmulld xmm0, xmm0, [rsi];"
    "vpaddd xmm0, xmm0, [rdx]; vmovdqu [rsi], xmm0"
)
ONES = "vpcmpeqb ymm2, ymm2, ymm2; vpabsb ymm2, ymm2"
TALLY = "vpxor xmm2, xmm2, xmm2; vpcmpgtb ymm1, ymm2, ymm1; vpsubb ymm0, ymm0, ymm1"

needs_avx2 = pytest.mark.skipif(
    not (native.can_run_natively() and Feature.AVX2 in host_features()), reason="needs AVX2"
)

EQUIVALENT = {
    "saxpy": (SCALAR_SAXPY, VECTOR_SAXPY, "void(u32,ptr,ptr)"),
    "tally": (
        f"vpsrlw ymm1, ymm1, 7; {ONES}; vpand ymm1, ymm1, ymm2; vpaddb ymm0, ymm0, ymm1",
        TALLY,
        W2,
    ),
    "tally in an aligned frame": (
        f"push rbp; mov rbp, rsp; and rsp, -32; vmovdqa [rsp-64], ymm1; vmovdqa ymm1, [rsp-64];"
        f"{TALLY}; leave",
        TALLY,
        W2,
    ),
    "absolute value": (
        "movdqa xmm1, xmm0; psrad xmm1, 31; pxor xmm0, xmm1; psubd xmm0, xmm1",
        "pabsd xmm0, xmm0",
        V1,
    ),
    "unsigned maximum": ("psubusw xmm0, xmm1; paddw xmm0, xmm1", "pmaxuw xmm0, xmm1", V2),
    "low products": (
        "movdqa xmm2, xmm0; pmuludq xmm0, xmm1; psrlq xmm2, 32; psrlq xmm1, 32; pmuludq xmm2, xmm1;"
        "pshufd xmm0, xmm0, 8; pshufd xmm2, xmm2, 8; punpckldq xmm0, xmm2",
        "pmulld xmm0, xmm1",
        V2,
    ),
    "a sum across lanes": (
        "phaddd xmm0, xmm0; phaddd xmm0, xmm0; movd eax, xmm0",
        "pshufd xmm1, xmm0, 78; paddd xmm0, xmm1; pshufd xmm1, xmm0, 1; paddd xmm0, xmm1;"
        "movd eax, xmm0",
        "u32(v128)",
    ),
    "all zero": (
        "pxor xmm1, xmm1; pcmpeqb xmm0, xmm1; pmovmskb eax, xmm0; cmp eax, 0xffff; sete al",
        "ptest xmm0, xmm0; sete al",
        "u8(v128)",
    ),
    "a branch is a minimum": (
        "comiss xmm1, xmm0; ja end; movaps xmm0, xmm1; end: nop",
        "minss xmm0, xmm1",
        F2,
    ),
    "doubling": (f"{TWO}; mulss xmm0, xmm1", "addss xmm0, xmm0", F1),
    "halving": (f"{TWO}; divss xmm0, xmm1", f"{HALF}; mulss xmm0, xmm1", F1),
    "one that cannot be a NaN commutes": (
        "cvtsi2ss xmm1, edi; mulss xmm0, xmm1",
        "cvtsi2ss xmm1, edi; mulss xmm1, xmm0; movaps xmm0, xmm1",
        "f32(f32,i32)",
    ),
    "one fused operation in two orders": (
        "vfmadd132ps xmm0, xmm2, xmm1",
        "vfmadd231ps xmm2, xmm0, xmm1; vmovaps xmm0, xmm2",
        V3,
    ),
    "an integer survives a double": (
        "mov eax, edi",
        "cvtsi2sd xmm0, edi; cvttsd2si eax, xmm0",
        "i32(i32)",
    ),
    "alignment that the target needs too": (
        "movaps xmm1, [rdi]; paddd xmm0, xmm1",
        "paddd xmm0, [rdi]",
        "v128(v128,ptr)",
    ),
}

DIFFERENT = {
    "saxpy on buffers that overlap": (
        "; ".join(
            f"mov eax, [rsi+{n}]; imul eax, edi; add eax, [rdx+{n}]; mov [rsi+{n}], eax"
            for n in (0, 4, 8, 12)
        ),
        VECTOR_SAXPY,
        "void(u32,ptr,ptr)",
        Rule.VALUE,
    ),
    "only the last lane": (
        TALLY,
        f"{TALLY}; vextracti128 xmm2, ymm0, 1; vpextrd eax, xmm2, 3; cmp eax, 0x12345678; sete cl;"
        "xor al, cl; vpinsrd xmm2, xmm2, eax, 3; vinserti128 ymm0, ymm0, xmm2, 1",
        W2,
        Rule.VALUE,
    ),
    "a load too wide": (
        "movq xmm0, [rdi]",
        "movups xmm0, [rdi]; movq xmm0, xmm0",
        "v128(ptr)",
        Rule.FOOTPRINT,
    ),
    "a spill that assumes an aligned stack": ("nop", "movaps [rsp-24], xmm0", V1, Rule.FAULT),
    "two NaNs": ("addss xmm0, xmm1", "addss xmm1, xmm0; movaps xmm0, xmm1", F2, Rule.VALUE),
    "reassociation": (
        "addss xmm0, xmm1; addss xmm0, xmm2",
        "addss xmm1, xmm2; addss xmm0, xmm1",
        F3,
        Rule.VALUE,
    ),
    "contraction": (
        "mulss xmm0, xmm1; addss xmm0, xmm2",
        "vfmadd132ss xmm0, xmm2, xmm1",
        F3,
        Rule.VALUE,
    ),
    "a third": (f"{THREE}; divss xmm0, xmm1", f"{THIRD}; mulss xmm0, xmm1", F1, Rule.VALUE),
    "adding zero": ("nop", "xorps xmm1, xmm1; addss xmm0, xmm1", F1, Rule.VALUE),
    "an integer does not survive a float": (
        "mov eax, edi",
        "cvtsi2ss xmm0, edi; cvttss2si eax, xmm0",
        "i32(i32)",
        Rule.VALUE,
    ),
    "an upper half without a signature": (
        "vpaddd ymm0, ymm0, ymm1",
        "vpaddd xmm0, xmm0, xmm1",
        None,
        Rule.VALUE,
    ),
}


def functions(target, rewrite, sig):
    return pair(f"{target}; ret", f"{rewrite}; ret", sig)


@pytest.mark.parametrize("entry", listed_pairs("vector"), ids=lambda each: each["name"])
@pytest.mark.parametrize("method", [Pair.check, Pair.prove])
def test_a_listed_pair_gets_its_verdict(entry, method):
    verdict = method(pair_from(entry))
    assert isinstance(verdict, Proved if entry["expect"] == "proved" else Refuted)


@pytest.mark.parametrize("name", EQUIVALENT)
def test_equivalent_code_is_proved(name):
    assert isinstance(functions(*EQUIVALENT[name]).check(), Proved)


@pytest.mark.parametrize("name", DIFFERENT)
def test_the_solver_alone_refutes_different_code(name):
    *codes, rule = DIFFERENT[name]
    verdict = functions(*codes).prove()
    assert isinstance(verdict, Refuted)
    assert verdict.violation.rule is rule


def test_a_snippet_keeps_the_upper_halves_that_legacy_sse_keeps():
    verdict = pair("paddd xmm0, xmm1", "vpaddd xmm0, xmm0, xmm1").check()
    assert verdict.violation.place == "zmm0"


def test_a_rewrite_may_bring_a_constant_but_must_align_it():
    target = assembled("pslld xmm0, 1; psrld xmm0, 1; ret")
    aligned = constant_operand(int("7fffffff" * 4, 16), 128)
    loose = Memory(128, symbol=private_constant(aligned.symbol.data, is_aligned=False))

    def verdict_with(constant):
        rewrite = Program((build("pand", REGISTERS["xmm0"], constant), build("ret")))
        return pair(target, rewrite, V1).prove()

    assert isinstance(verdict_with(aligned), Proved)
    assert verdict_with(constant_operand(2**127 - 1, 128)).violation.rule is Rule.VALUE
    assert not isinstance(verdict_with(loose), Proved)


@needs_avx2
def test_the_witness_is_unicorn_if_it_can_be_and_else_the_cpu(monkeypatch):
    legacy = functions("paddd xmm0, xmm0", "pslld xmm0, 1", V1)
    vex = functions("paddd xmm0, xmm0", "vmovups [rsp-99], xmm0; vpaddd xmm0, xmm0, [rsp-99]", V1)
    assert (legacy.check().witness, vex.check().witness) == (Witness.UNICORN, Witness.CPU)
    monkeypatch.setattr(witness, "host_features", frozenset)
    assert (legacy.check().witness, vex.check().witness) == (Witness.UNICORN, Witness.NONE)


@needs_avx2
def test_the_cpu_stops_a_proof_that_rests_on_a_wrong_definition(monkeypatch):
    wrong, right = (VECTOR_FORMS[f"{name} v128, v128, v128"] for name in ("vpsubsw", "vpsubw"))
    monkeypatch.setitem(vars(wrong), "effect", right.effect)
    mistaken = functions("vpsubw xmm0, xmm0, xmm13", "vpsubsw xmm0, xmm0, xmm13", V1)
    assert isinstance(mistaken.prove(), Proved)
    verdict = mistaken.check()
    assert isinstance(verdict, Undecided)
    assert "the CPU and stoke's semantics disagree" in verdict.reason


def random_vector_term(rng):
    """What a few instructions leave in ymm0."""
    registers = {f"operand{n}": var(f"zmm{n}", 256) for n in range(4)}
    forms = [form for form in VECTOR_FORMS.values() if form.name.endswith("v256, v256, v256")]
    bitwise = [form for form in forms if form.definition.__module__.endswith(("logic", "shuffles"))]
    for _ in range(3):
        [write] = rng.choice(rng.choice((forms, bitwise))).effect.writes
        sources = rng.choices(list(registers.values()), k=4)
        bind = substitution({var(name, 256): x for name, x in zip(registers, sources, strict=True)})
        registers[f"operand{rng.randrange(2)}"] = last = bind(write.value)
    return last


@pytest.mark.parametrize("seed", range(20))
def test_the_lanes_of_an_obligation_make_up_the_whole(seed):
    rng = random.Random(seed)
    whole = Obligation(random_vector_term(rng), random_vector_term(rng))
    parts = list(by_lane([whole]))
    values = {f"zmm{n}": Values(rng).telling(256) for n in range(4)}
    for side in ("left", "right"):
        joined = concat(*(getattr(part, side) for part in reversed(parts)))
        assert evaluate([joined], values) == evaluate([getattr(whole, side)], values)


def test_only_lanes_that_are_alike_share_a_shape():
    x, y = (var(name, 256).lanes(8) for name in "xy")
    shapes = [shape_of(Obligation(x[n] + x[m], y[n])) for n, m in ((0, 1), (7, 8), (0, 2))]
    assert shapes[0] == shapes[1] != shapes[2]
    assumed = Obligation(x[7] + x[8], y[7], premises=(x[0].eq(0),))
    assert shape_of(assumed) != shape_of(Obligation(x[0] + x[1], y[0], assumed.premises))


def float_terms():
    for op in FLOATING:
        plain = TO_NEAREST.get(op, op)
        count = 3 if plain is Op.FMA else 2 if plain in (Op.FADD, Op.FMUL, Op.FDIV) else 1
        for width in (64,) if plain in (Op.ITOF32, Op.ITOF64) else (32, 64):
            mode = [const(1 + (op + width // 32) % 3, width)] * (op in TO_NEAREST)
            term = apply(op, *(var(name, width) for name in "abc"[:count]), *mode)
            yield pytest.param(term, id=f"{op.name}{width}")


@pytest.mark.parametrize("term", list(float_terms()))
def test_the_circuits_that_z3_solves_compute_what_we_do(term):
    """Z3 evaluates floats by other code than that which turns them into bits."""
    width, goal = term.args[0].width, z3.Goal()
    result = z3.BitVec("result", term.width)
    goal.add(lower([term])[0] == result)
    circuit = z3.Tactic("fpa2bv")(goal)[0][0]  # the rest says that a NaN's bits are some NaN's
    values, compute = Values(random.Random(0), lanes=[width]), evaluator([term])
    for _ in range(25):
        inputs = {name: values.telling(width) for name in "abc"}
        pins = [(z3.BitVec(name, width), z3.BitVecVal(x, width)) for name, x in inputs.items()]
        pins.append((result, z3.BitVecVal(compute(inputs)[0], term.width)))
        agrees = z3.is_true(z3.simplify(z3.substitute(circuit, *pins)))
        assert agrees, inputs


@pytest.mark.parametrize("term", list(float_terms()))
def test_unknown_floats_can_take_their_true_values(term):
    """Or the step would prove what is false. It sees several operations on related arguments."""
    rng, width = random.Random(0), term.args[0].width
    values, (a, b) = Values(rng, lanes=[width]), (var(name, width) for name in "ab")
    count = len(term.args) - (term.op in TO_NEAREST)
    others = [(b, a), (a, a), (a ^ 1 << width - 1, b), (a, const(2 << width - 3, width))]
    terms = [term, *(apply(term.op, *args[:count], *term.args[min(count, 2) :]) for args in others)]
    for _ in range(6):
        inputs = {"a": values.telling(width), "c": values.telling(width)}
        inputs["b"] = values.like(inputs["a"], width)
        [truth] = evaluate([concat(*terms)], inputs)
        is_true = concat(*terms).eq(truth)
        query = floats.encode(Obligation(is_true, const(0, 1)), lambda _: None)
        solver = z3.Solver()
        solver.from_string(query.body)
        solver.add(*(z3.BitVec(name, width) == value for name, value in inputs.items()))
        assert solver.check() == z3.sat, inputs
