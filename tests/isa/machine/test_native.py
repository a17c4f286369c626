import random

import pytest

from stoke.isa.code.program import Program
from stoke.isa.forms.registers import VECTOR
from stoke.isa.machine.layout import CODE, HEAP
from stoke.isa.machine.native import NativeError, can_run_natively, run_natively
from stoke.isa.machine.state import State
from support.instructions import assembled

pytestmark = pytest.mark.skipif(not can_run_natively(), reason="needs Linux on x86-64")


def raw(code):
    """Bytes that we do not model, passed off as a `nop`."""
    return Program(assembled("nop").instructions, bytes.fromhex(code), (0,))


def test_memory_and_fs_are_where_the_state_says():
    state = State({"fs_base": HEAP.start, "rdi": 0xFFF}, {HEAP[0xFFF]: 0xFF, HEAP[0x1000]: 1})
    [outcome] = run_natively([(assembled("inc dword ptr fs:[rdi]"), state)])
    assert outcome.written == {HEAP[0xFFF]: 0, HEAP[0x1000]: 2}


def test_faults_are_reported_and_the_batch_goes_on():
    texts = ["div ebx", "mov eax, [rax]", "push rax", "inc eax", "je on; ret; on: div ebx; ret"]
    runs = [(assembled(text), State()) for text in texts]
    outcomes = run_natively([*runs, (raw("0f0b"), State())])
    assert [each.faulted for each in outcomes] == [True, True, True, False, False, True]
    assert outcomes[3].registers["rax"] == 1


def test_one_run_leaves_no_memory_for_the_next():
    program = assembled("mov eax, [rdi]")
    states = [State({"rdi": HEAP.start}, memory) for memory in ({HEAP.start: 1}, {})]
    assert [each.faulted for each in run_natively([(program, s) for s in states])] == [False, True]


@pytest.mark.parametrize("address", [0, CODE.start, 2**63])
def test_a_state_that_no_process_can_hold_has_no_outcome(address):
    assert run_natively([(assembled("nop"), State(memory={address: 1}))]) == [None]


def test_vector_registers_are_carried():
    before = {name: random.Random(name).getrandbits(128) for name in VECTOR}
    [outcome] = run_natively([(raw("66410fefcf"), State(before))])  # pxor xmm1, xmm15
    after = before | {"zmm1": before["zmm1"] ^ before["zmm15"]}
    assert outcome.registers.items() >= after.items()


@pytest.mark.parametrize(("code", "message"), [("ebfe", "did not finish"), ("cc", "killed")])
def test_a_child_that_hangs_or_dies_is_an_error(code, message):
    with pytest.raises(NativeError, match=message):
        run_natively([(raw(code), State())], timeout=0.5 if code == "ebfe" else 30)
