"""`python -m stoke.isa.compiled.build MODULE` writes the module's `EXPORTS` as an object file."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

from llvmlite import binding

from stoke.isa.compiled.host import host_machine
from stoke.isa.compiled.jit import RARELY_RUN


def _compilation(function: Any) -> Any:
    (only,) = function.overloads.values()
    return only


def _symbol(function: Any) -> str:
    return str(_compilation(function).fndesc.mangled_name)


def _optimized_together(exports: Sequence[Any]) -> bytes:
    module = binding.parse_assembly("")
    for function in exports:
        module.link_in(binding.parse_assembly(_compilation(function).library.get_llvm_str()))
    names = {_symbol(function): f"stoke_{function.__name__}" for function in exports}
    rarely_run = set(map(_symbol, RARELY_RUN))
    for each in (*module.functions, *module.global_variables):
        if each.name in rarely_run:
            each.add_function_attribute("noinline")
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
    sys.stdout.buffer.write(_optimized_together(importlib.import_module(sys.argv[1]).EXPORTS))
