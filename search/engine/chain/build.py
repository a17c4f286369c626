"""Writes the compiled chain to standard output, as an object file that needs no Numba to load."""

import sys
from typing import Any

from llvmlite import binding

from stoke.isa.compiled.host import host_machine
from stoke.isa.compiled.jit import RARELY_RUN
from stoke.search.engine.chain.enumeration import explore
from stoke.search.engine.chain.error import first_failure
from stoke.search.engine.chain.execute import run_on
from stoke.search.engine.chain.metropolis import judge, propose, restart, walk
from stoke.search.engine.chain.operands import seal_all
from stoke.search.engine.chain.performance import performance

_EXPORTED: tuple[Any, ...] = (
    *(explore, first_failure, judge, performance, propose),
    *(restart, run_on, seal_all, walk),
)


def _compilation(function: Any) -> Any:
    (only,) = function.overloads.values()
    return only


def object_code() -> bytes:
    module = binding.parse_assembly("")
    names = {}
    for function in _EXPORTED:
        module.link_in(binding.parse_assembly(_compilation(function).library.get_llvm_str()))
        names[_compilation(function).fndesc.mangled_name] = f"stoke_{function.__name__}"
    for function in RARELY_RUN:
        module.get_function(_compilation(function).fndesc.mangled_name).add_function_attribute(
            "noinline"
        )
    for each in (*module.functions, *module.global_variables):
        if each.name in names:
            each.name, each.linkage = names[each.name], "external"
        elif not each.is_declaration:
            each.linkage = "internal"
    machine = host_machine(optimization=2)
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.loop_unrolling = False  # the loops are too short to gain
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    sys.stdout.buffer.write(object_code())
