"""An expression as a function in LLVM IR, and that as an x86-64 object."""

from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir

from stoke.isa.bitvector.expr import Expr, walk
from stoke.isa.bitvector.operators import Op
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


def ir_text(name: str, inputs: Sequence[Expr], result: Expr, abi: str = "sysv") -> str:
    """Narrow arguments have no `zeroext`: as everywhere, their upper bits may hold anything."""
    module = ir.Module()
    returned, *arguments = (ir.IntType(each.width) for each in (result, *inputs))
    function = ir.Function(module, ir.FunctionType(returned, arguments), name)
    function.calling_convention = CONVENTIONS[abi]
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    values = dict(zip(inputs, function.args, strict=True))
    for node in walk([result], skip=values.__contains__):
        values[node] = _emit(builder, node, *(values[each] for each in node.args))
    builder.ret(values[result])
    return "".join(map(str, module.functions))


def object_code(text: str, features: Features) -> bytes:
    """Optimized as by -O3, for general registers only."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    flags = [*(f"+{each}" for each in sorted(features)), "-sse"]  # which takes AVX with it
    machine = binding.Target.from_triple(_TRIPLE).create_target_machine(
        "generic", ",".join(flags), opt=3, reloc="pic", codemodel="small"
    )
    module = binding.parse_assembly(text, binding.create_context())
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _emit(builder: ir.IRBuilder, node: Expr, *args: _Value) -> _Value:
    result = ir.IntType(node.width)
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
            return builder.ctpop(first)
        case Op.CLZ:
            return builder.ctlz(first, ir.IntType(1)(0))
        case Op.ITE:
            return builder.select(*args)
        case Op.EXTRACT:
            return builder.trunc(builder.lshr(first, first.type(node.value)), result)
        case Op.ZEXT:
            return builder.zext(first, result)
        case Op.SEXT:
            return builder.sext(first, result)
        case Op.CONCAT:
            high = builder.shl(builder.zext(first, result), result(last.type.width))
            return builder.or_(high, builder.zext(last, result))
    raise AssertionError(f"{node.op.name} comes only from instructions")
