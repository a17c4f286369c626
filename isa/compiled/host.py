"""LLVM's view of the CPU that we run on."""

from llvmlite import binding, ir


def host_description() -> tuple[str, str, str]:
    """The triple, the CPU's name and its features."""
    features = binding.get_host_cpu_features().flatten()
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def host_machine(optimization: int) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, cpu, features = host_description()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=optimization, reloc="pic", codemodel="small", jit=True
    )


def declare(module: ir.Module, name: str, result: ir.Type, *arguments: ir.Type) -> ir.Function:
    known = module.globals.get(name)
    return known or ir.Function(module, ir.FunctionType(result, arguments), name)
