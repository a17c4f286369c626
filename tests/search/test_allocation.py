"""From AVX-512 code to its dataflow graph, and back to registers."""

from dataclasses import replace

import pytest

from stoke.isa.forms.features import features_of
from stoke.isa.ir.lift import lift
from stoke.search.codegen.allocate import allocate
from stoke.validate.verdict import Proved
from support.masked_pairs import EQUIVALENT, function_pair

FEATURES = features_of("znver5")
STORES = "vmovups [rdi], zmm0; kmovw k1, esi; vmovups [rdi]{k1}, zmm1; vmovups zmm0, [rdi]"
CROWDED = "; ".join(
    [
        *(f"vprold zmm{n}, zmm0, {n}" for n in range(1, 30)),
        *(
            f"vpcmpeqd k{n}, zmm{n}, zmm{n + 1}; kmovw eax, k{n}; kmovw k{n}, eax"
            for n in range(1, 8)
        ),
        *(f"vpaddd zmm0{{k{1 + n % 7}}}, zmm0, zmm{n}" for n in range(1, 30)),
    ]
)
PROGRAMS = {name: (rewrite, sig) for name, (_, rewrite, sig) in EQUIVALENT.items()}
PROGRAMS |= {"stores": (STORES, "v512(ptr,u32,v512,v512)"), "crowded": (CROWDED, "v512(v512)")}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_graph_means_what_its_program_does(name):
    text, sig = PROGRAMS[name]
    pair = function_pair(text, text, sig)
    body = allocate(lift(pair.target, pair.contract), pair.contract, FEATURES)
    assert len(body) <= pair.target.instruction_count + 1
    assert isinstance(replace(pair, rewrite=pair.target.with_body(body)).prove(), Proved)
