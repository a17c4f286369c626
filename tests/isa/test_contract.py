import pytest

from stoke.isa.code.abi import SYSV
from stoke.isa.code.contract import contract_for, parse_live_out
from stoke.isa.code.signature import Signature
from stoke.isa.errors import InputError
from stoke.isa.forms.registers import ALL_REGISTERS, FLAGS, VECTOR
from support.instructions import assembled

FUNCTION, SNIPPET = assembled("ret"), assembled("nop")
PRESERVED = dict.fromkeys(("rbx", "rbp", "r12", "r13", "r14", "r15", "rsp"), 2**64 - 1)


@pytest.mark.parametrize(
    ("signature", "results"),
    [
        ("void()", {}),
        ("i8(u64)", {"rax": 0xFF}),
        ("u128()", {"rax": 2**64 - 1, "rdx": 2**64 - 1}),
        ("f32()", {"zmm0": 2**32 - 1}),
        ("{f64,u8}()", {"zmm0": 2**64 - 1, "rax": 0xFF}),
        ("m24()", {"rax": 2**64 - 1}),
        ("f80()", {}),
    ],
)
def test_a_signature_makes_its_result_live_at_its_width(signature, results):
    assert contract_for(FUNCTION, Signature.parse(signature)).live_out == results | PRESERVED


def test_the_defaults_are_cautious():
    assert contract_for(FUNCTION).live_out.keys() == {"rax", "rdx", *VECTOR[:4], *PRESERVED}
    assert contract_for(SNIPPET).live_out.keys() == {*ALL_REGISTERS, *FLAGS}


def test_named_outputs_replace_the_results_but_not_what_the_caller_keeps():
    named, masks = parse_live_out("{ %AH, al cf }"), {"rax": 0xFFFF, "cf": 1}
    assert contract_for(FUNCTION, live_out=named).live_out == masks | PRESERVED
    assert contract_for(SNIPPET, live_out=named).live_out == masks | {"rsp": 2**64 - 1}


def test_the_red_zone_is_dead_only_after_a_function():
    assert contract_for(FUNCTION).dead_stack(2**30).stop == 2**30
    assert contract_for(SNIPPET).dead_stack(2**30).stop == 2**30 - 128


@pytest.mark.parametrize(
    ("arguments", "places"),
    [
        ("ptr,f64,u8,v128", ["rdi", "zmm0", "rsi", "zmm1"]),
        ("u8,u8,u8,u8,u8,u8,u8,u32", ["rdi", "rsi", "rdx", "rcx", "r8", "r9", 8, 16]),
        ("u128,u128,u64,u128,u64", ["rdi", "rsi", "rdx", "rcx", "r8", 8, 16, "r9"]),
        ("{ptr,f32},{},m24,f80,m32@32,u8", ["rdi", "zmm0", 8, 40, 72, "rsi"]),
        ("u8,u8,u8,u8,u8,{u64,u8},u8", ["rdi", "rsi", "rdx", "rcx", "r8", 8, 16, "r9"]),
        ("u128,u128,u128,u8,u128", ["rdi", "rsi", "rdx", "rcx", "r8", "r9", 8, 24, 32]),
    ],
)
def test_where_system_v_passes_arguments(arguments, places):
    assert [each.place for each in SYSV.arguments(Signature.parse(f"void({arguments})"))] == places


def test_a_signature_may_be_typed_loosely():
    assert str(Signature.parse(" U32 ( ptr, i8 ) ")) == "u32(ptr,i8)"
    assert Signature.parse("void(void)").arguments == ()


@pytest.mark.parametrize(
    "text", ["u32", "int(u32)", "u32(u32,)", "u32(void,u8)", "{u8,u8,u8}()", "m0()", "{m8}()"]
)
def test_a_bad_signature_is_refused(text):
    with pytest.raises(InputError):
        Signature.parse(text)


@pytest.mark.parametrize("text", ["eax,foo", "has_bmi"])
def test_an_unknown_output_is_refused(text):
    with pytest.raises(InputError, match="not a register or a flag"):
        parse_live_out(text)
