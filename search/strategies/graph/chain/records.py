"""The chain's arrays, by index."""

from stoke.isa.compiled.jit import compiled, pointer_to
from stoke.isa.compiled.struct import dtype_of
from stoke.search.strategies.graph.layout import (
    Allocated,
    GraphChain,
    Indices,
    NodeRecord,
    Position,
    TemplateRecord,
    ValueRecord,
    VariantRecord,
)

indices_at = pointer_to(Indices)
_template_at, _TEMPLATE = pointer_to(TemplateRecord), dtype_of(TemplateRecord).itemsize
_variant_at, _VARIANT = pointer_to(VariantRecord), dtype_of(VariantRecord).itemsize
_node_at, _NODE = pointer_to(NodeRecord), dtype_of(NodeRecord).itemsize
_value_at, _VALUE = pointer_to(ValueRecord), dtype_of(ValueRecord).itemsize
_position_at, _POSITION = pointer_to(Position), dtype_of(Position).itemsize
_allocated_at, _ALLOCATED = pointer_to(Allocated), dtype_of(Allocated).itemsize


@compiled
def template_of(c: GraphChain, index: int) -> TemplateRecord:
    return _template_at(c.templates + index * _TEMPLATE)


@compiled
def node_of(c: GraphChain, index: int) -> NodeRecord:
    return _node_at(c.nodes + index * _NODE)


@compiled
def variant_of(c: GraphChain, node: NodeRecord) -> VariantRecord:
    """The one that is chosen."""
    return _variant_at(c.variants + (node.first_variant + node.variant) * _VARIANT)


@compiled
def value_of(c: GraphChain, index: int) -> ValueRecord:
    return _value_at(c.values + index * _VALUE)


@compiled
def position_in(schedule: int, index: int) -> Position:
    return _position_at(schedule + index * _POSITION)


@compiled
def allocated_of(c: GraphChain, index: int) -> Allocated:
    return _allocated_at(c.code + index * _ALLOCATED)
