"""Turns a graph of the kernels' opset into a program, or refuses what the kernels do not honour."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from oxtrace._errors import TraceError
from oxtrace.torch.training.gradients import Caller, callers
from oxtrace.torch.training.kernel_table import KERNELS, op_of, signature_of, to_number_if_literal
from oxtrace.torch.training.program import ABSENT, UNUSED, Instruction, Program, Subprogram
from oxtrace.torch.training.torch_dtypes import COMPUTED, HELD, held

_signature_of = functools.cache(signature_of)


def _trimmed(values: list[ir.Value | None]) -> list[ir.Value | None]:
    while values and values[-1] is None:
        values.pop()
    return values


def _outputs(node: ir.Node) -> list[ir.Value | None]:
    return _trimmed([value if value.name else None for value in node.outputs])


def _unheld(node: ir.Node, any_dtype: bool) -> Iterator[str]:
    for value in (*node.inputs, *node.outputs):
        if value is not None and value.dtype and value.dtype not in (HELD if any_dtype else COMPUTED):
            yield f"of {'string' if value.dtype == ir.DataType.STRING else value.dtype.numpy().name}"


def _unhonoured(node: ir.Node) -> Iterator[str]:
    """What the op's kernel would pass over in this node."""
    kernel = KERNELS[op_of(node)]
    signature = _signature_of(kernel.function)
    yield from _unheld(node, kernel.any_dtype)
    for position, value in enumerate(node.inputs):
        if value is None or (signature.is_variadic and position >= len(signature.inputs)):
            continue
        if position >= len(signature.inputs):
            yield f"with more than {len(signature.inputs)} inputs"
            continue
        name, conversion = signature.inputs[position]
        if conversion is type(None):
            yield f"with the input '{name}'"
    for name, attribute in node.attributes.items():
        values = attribute.value if isinstance(attribute.value, list | tuple) else [attribute.value]
        if name not in signature.keywords:
            yield f"with the attribute '{name}'"
        elif signature.keywords[name] and not all(value in signature.keywords[name] for value in values):
            yield f"with {name}={attribute.value!r}"
    if kernel.refuses and (combination := kernel.refuses(node)):
        yield f"with {combination}"
    if kernel.outputs is not None and len(_outputs(node)) > kernel.outputs:
        yield f"with more than {kernel.outputs} outputs"


def _check(graph: ir.Graph) -> None:
    refusals: dict[str, None] = {}
    for node in graph.all_nodes():
        op = op_of(node)
        refusals |= dict.fromkeys([f"{op} {cause}" for cause in _unhonoured(node)] if op in KERNELS else [op])
    if refusals:
        raise TraceError(f"to_module cannot compute {'; '.join(refusals)}")


class _Compiler:
    def __init__(self) -> None:
        self.slots: list[Any] = [None, None]
        self._slot_of: dict[ir.Value | None, int] = {None: ABSENT}
        self._maker: dict[int, ir.Graph] = {}  # of each slot that a node fills
        self._reads: dict[
            ir.Graph, list[int]
        ] = {}  # of such slots, by their maker's current node or its bodies

    def _new_slot(self, content: Any = None) -> int:
        self.slots.append(content)
        return len(self.slots) - 1

    def _define(self, value: ir.Value, content: Any = None) -> int:
        slot = self._slot_of[value] = self._new_slot(content)
        return slot

    def _read(self, value: ir.Value | None) -> int:
        slot = self._slot_of[value]
        if slot in self._maker:
            self._reads[self._maker[slot]].append(slot)
        return slot

    def _attribute(self, attribute: ir.Attr) -> Any:
        match attribute.type:
            case ir.AttributeType.GRAPH:
                return self.body(attribute.value)
            case ir.AttributeType.TENSOR:
                return held(attribute.value.numpy())
            case ir.AttributeType.TYPE_PROTO:
                return None
        return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value

    def _step(self, node: ir.Node, caller: Caller | None) -> Instruction:
        signature = _signature_of(KERNELS[op_of(node)].function)
        inputs, conversions = list(map(self._read, _trimmed(list(node.inputs)))), []
        for position, (slot, (_, convert)) in enumerate(zip(inputs, signature.inputs, strict=False)):
            if convert and self.slots[slot] is not None:
                inputs[position] = self._new_slot(convert(self.slots[slot]))
            elif convert not in (None, to_number_if_literal) and slot != ABSENT:
                conversions.append((position, convert))
        keywords = {name: self._attribute(attribute) for name, attribute in node.attributes.items()}
        outputs = [UNUSED if value is None else self._define(value) for value in _outputs(node)]
        facts = {"outputs": len(outputs), "result": int(node.outputs[0].dtype or 0)}
        keywords |= {name: fact for name, fact in facts.items() if name in signature.keywords}
        takes_frame = "frame" in signature.keywords
        name = node.name or node.outputs[0].name or ""
        return Instruction(op_of(node), name, inputs, outputs, keywords, conversions, takes_frame, caller, [])

    def body(self, graph: ir.Graph) -> Subprogram:
        inputs = list(map(self._define, graph.inputs))
        for value in graph.initializers.values():
            if value.const_value is not None:
                self._define(value, held(value.const_value.numpy()))
        steps, caller_of = [], callers(graph)
        last_reader: dict[int, Instruction] = {}
        for node in graph:
            reads = self._reads[graph] = []
            steps.append(step := self._step(node, caller_of.get(node)))
            self._maker |= dict.fromkeys({*step.outputs} - {UNUSED}, graph)
            last_reader |= dict.fromkeys([*reads, *step.outputs], step)
        self._reads[graph] = []
        outputs = list(map(self._read, graph.outputs))
        for slot in last_reader.keys() - outputs:
            last_reader[slot].frees.append(slot)
        types = [
            (HELD.get(value.dtype or 0), [size if isinstance(size, int) else 0 for size in value.shape or ()])
            for value in graph.outputs
        ]
        return Subprogram(inputs, steps, outputs, types)


def compiled(graph: ir.Graph) -> Program:
    _check(graph)
    for value in (*graph.inputs, *graph.outputs):
        if value.dtype and value.dtype not in HELD:
            raise TraceError(f"to_module cannot hold '{value.name}', which is {value.dtype.name.lower()}")
    compiler = _Compiler()
    return Program(compiler.body(graph), compiler.slots)
