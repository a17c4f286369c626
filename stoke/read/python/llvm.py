"""An expression as a function in LLVM IR, and that as an x86-64 object."""

from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import binding, ir

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.compiled.host import declare
from stoke.isa.forms.features import Features

CONVENTIONS = {"sysv": "ccc", "win64": "win64cc"}

_TRIPLE = "x86_64-unknown-linux-gnu"
_Value = Any  # an llvmlite value
# Unlike the algebra's, LLVM's divisions are not total: nothing here gives them a bad divisor.
_BINARY = {
    Op.AND: "and_",
    Op.OR: "or_",
    Op.XOR: "xor",
    Op.ADD: "add",
    Op.SUB: "sub",
    Op.MUL: "mul",
    Op.UDIV: "udiv",
    Op.UREM: "urem",
    Op.SDIV: "sdiv",
    Op.SREM: "srem",
}


def ir_text(
    name: str, inputs: Sequence[Expr], result: Expr, abi: str = "sysv", lanes: int = 1
) -> str:
    """Narrow arguments have no `zeroext`: as everywhere, their upper bits may hold anything.

    With several `lanes`, it computes on vectors of that length.
    """
    module = ir.Module()
    returned, *arguments = (_type(each.width, lanes) for each in (result, *inputs))
    function = ir.Function(module, ir.FunctionType(returned, arguments), name)
    function.calling_convention = CONVENTIONS[abi]
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    values = dict(zip(inputs, function.args, strict=True))
    for node in walk([result], skip=values.__contains__):
        values[node] = _emit(builder, node, lanes, *(values[each] for each in node.args))
    builder.ret(values[result])
    return "".join(map(str, module.functions))


def object_code(text: str, features: Iterable[str], cpu: str = "generic") -> bytes:
    """Optimized as by -O3, but with no vectors that `text` lacks. `features` have their signs."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    machine = binding.Target.from_triple(_TRIPLE).create_target_machine(
        cpu, ",".join(features), opt=3, reloc="pic", codemodel="small"
    )
    module = binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(3)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def switches(features: Features, *, has_vectors: bool = True) -> list[str]:
    without = [] if has_vectors else ["-sse"]  # which takes AVX with it
    return [*(f"+{each}" for each in sorted(features)), *without]


def _type(width: int, lanes: int) -> Any:
    return ir.VectorType(ir.IntType(width), lanes) if lanes > 1 else ir.IntType(width)


def _emit(builder: ir.IRBuilder, node: Expr, lanes: int, *args: _Value) -> _Value:
    result = _type(node.width, lanes)
    if node.op is Op.CONST:
        return result(node.value)
    if node.op in _BINARY:
        return getattr(builder, _BINARY[node.op])(*args)
    first, last = args[0], args[-1]
    match node.op:
        case Op.NOT:
            return builder.not_(first)
        case Op.EQ | Op.ULT:
            return builder.icmp_unsigned("==" if node.op is Op.EQ else "<", first, last)
        case Op.SLT:
            return builder.icmp_signed("<", first, last)
        case Op.SHL | Op.LSHR:
            shifted = (builder.shl if node.op is Op.SHL else builder.lshr)(first, last)
            is_within = builder.icmp_unsigned("<", last, result(node.width))
            return builder.select(is_within, shifted, result(0))
        case Op.ASHR:
            most = result(node.width - 1)
            count = builder.select(builder.icmp_unsigned("<", last, most), last, most)
            return builder.ashr(first, count)
        case Op.POPCOUNT:
            return _intrinsic(builder, "ctpop", first)
        case Op.CLZ:
            return _intrinsic(builder, "ctlz", first, ir.IntType(1)(0))
        case Op.ITE:
            return builder.select(*args)
        case Op.EXTRACT:
            return builder.trunc(builder.lshr(first, first.type(node.value)), result)
        case Op.ZEXT:
            return builder.zext(first, result)
        case Op.SEXT:
            return builder.sext(first, result)
        case Op.CONCAT:
            high = builder.shl(builder.zext(first, result), result(node.args[-1].width))
            return builder.or_(high, builder.zext(last, result))
    raise AssertionError(f"{node.op.name} comes only from instructions")


def _intrinsic(builder: ir.IRBuilder, name: str, *args: _Value) -> _Value:
    """llvmlite's own take no vectors."""
    result = args[0].type
    suffix = f"v{result.count}{result.element}" if isinstance(result, ir.VectorType) else result
    types = (each.type for each in args)
    return builder.call(declare(builder.module, f"llvm.{name}.{suffix}", result, *types), args)
