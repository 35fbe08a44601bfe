"""Writes the C table of operator signatures."""

from __future__ import annotations

import re

import onnx
import rule_index
from signatures import NO_END, Attribute, Formal, Signature

RANDOM_OPS = re.compile(
    r"Random.*|Bernoulli|Multinomial|.*Dropout|If|Loop|Scan|SequenceMap|FlexAttention"
    r"|.*Search|Sampling|EPContext|Snpe"
)
VECTOR_INPUTS = {"axes", "starts", "ends", "steps", "K", "split", "shape", "repeats"}
# In the order of ox_type_set's fields. The group is the dtype that picks the bit.
TYPE_FORMS = [
    r"(?:sparse_)?tensor\((\w+)\)",
    r"seq\(tensor\((\w+)\)\)",
    r"optional\(tensor\((\w+)\)\)",
    r"optional\(seq\(tensor\((\w+)\)\)\)",
    r"map\(int64,(?:tensor\()?(\w+)\)+",
    r"map\(string,(?:tensor\()?(\w+)\)+",
    r"seq\(map\((\w+),.*",
]
PREFIXES = {"com.microsoft": "Ms"}


class Pool:
    """A C array in which equal runs of rows are stored once."""

    def __init__(self) -> None:
        self.rows: list[str] = []
        self.starts: dict[tuple[str, ...], int] = {}

    def add(self, rows: list[str]) -> int:
        if tuple(rows) not in self.starts:
            self.starts[tuple(rows)] = len(self.rows)
            self.rows += [", ".join(rows)] + [""] * (len(rows) - 1) if rows else []
        return self.starts[tuple(rows)]


def _array(declaration: str, rows: list[str]) -> str:
    return f"{declaration} = {{\n" + "".join(f"    {row},\n" for row in rows if row) + "};\n"


def _type_set(types: frozenset[str]) -> str:
    masks = [0] * len(TYPE_FORMS)
    for name in types:
        field, match = next((i, m) for i, f in enumerate(TYPE_FORMS) if (m := re.fullmatch(f, name)))
        masks[field] |= 1 << onnx.TensorProto.DataType.Value(match[1].upper())
    return "{" + ", ".join(map(hex, masks)) + "}"


def _variables(signature: Signature) -> list[str]:
    """The type variables that tie formals together; the others all get number 0."""
    formals = signature.inputs + signature.outputs
    return list(dict.fromkeys(f.variable for f in formals if len(f.types) > 1))


class Table:
    def __init__(self) -> None:
        self.type_sets, self.formals, self.attributes = Pool(), Pool(), Pool()
        self.has_rule = {f"OX_OP_{op}" for ops in rule_index.rules().values() for op in ops}
        self.type_sets.add(["{" + ", ".join(["0xffffffff"] * len(TYPE_FORMS)) + "}"])
        self.defaults = Pool()
        self.defaults.add(["{0}"])

    def attribute(self, a: Attribute, newest: Signature) -> str:
        default = 0
        if isinstance(a.default, bytes):
            default = self.defaults.add(
                [f'{{0, {a.kind}, {len(a.default)}, .string="{a.default.decode()}"}}']
            )
        elif isinstance(a.default, int | float):
            field = "integer" if isinstance(a.default, int) else "real"
            default = self.defaults.add([f"{{0, {a.kind}, .{field}={a.default!r}}}"])
        return f'{{"{a.name}", {a.kind}, {a.is_required:d}, {newest.input_position(a.name) or 0}, {default}}}'

    def formal(self, signature: Signature, formal: Formal) -> str:
        variables = _variables(signature)
        variable = variables.index(formal.variable) + 1 if formal.variable in variables else 0
        is_vector = formal.name in VECTOR_INPUTS and formal.types <= {"tensor(int32)", "tensor(int64)"}
        is_vector &= signature.name != "SplitToSequence"  # where a scalar has its own meaning
        flags = formal.is_optional | formal.is_variadic << 1 | is_vector << 3
        flags |= (formal.is_variadic and not formal.is_homogeneous) << 2
        return f'{{"{formal.name}", {self.type_sets.add([_type_set(formal.types)])}, {variable}, {flags}}}'

    def schema(self, s: Signature, newest: Signature) -> str:
        inputs = self.formals.add([self.formal(s, formal) for formal in s.inputs])
        outputs = self.formals.add([self.formal(s, formal) for formal in s.outputs])
        attributes = self.attributes.add([self.attribute(a, newest) for a in s.attributes])
        flags = bool(RANDOM_OPS.fullmatch(s.name)) | s.is_removed << 1
        flags |= (_enumerator(s) not in self.has_rule) << 3
        return (
            f'{{"{s.name}", "{s.domain}", formals + {inputs}, formals + {outputs}, attrs + {attributes}, '
            f"{_enumerator(s)}, {len(s.inputs)}, {len(s.outputs)}, {len(s.attributes)}, {s.min_inputs}, "
            f"{s.min_outputs}, {flags}, {s.since}, {'INT32_MAX' if s.until == NO_END else s.until}, 0}}"
        )


def _enumerator(signature: Signature) -> str:
    return f"OX_OP_{PREFIXES.get(signature.domain, '')}{signature.name}"


def _release(opset: int) -> str:
    _, ir_version, _, ml_opset, *_ = next(row for row in onnx.helper.VERSION_TABLE if row[2] >= opset)
    return f"{{{ir_version}, {ml_opset}}}"


def header(histories: list[list[Signature]]) -> str:
    signatures = [signature for history in histories for signature in history]
    limits = {
        "OX_NEWEST_OPSET": onnx.defs.onnx_opset_version(),
        "OX_NEWEST_ML_OPSET": onnx.defs.onnx_ml_opset_version(),
        "OX_MAX_TYPE_VARIABLES": max(len(_variables(s)) for s in signatures) + 1,
        "OX_MAX_FORMAL_INPUTS": max(len(s.inputs) for s in signatures),
        "OX_MAX_FORMAL_ATTRS": max(len(s.attributes) for s in signatures),
    }
    return (
        "#ifndef OX_SCHEMA_OPS_GEN_H\n#define OX_SCHEMA_OPS_GEN_H\n\nenum {\n"
        + "".join(f"    {name} = {limit},\n" for name, limit in limits.items())
        + "};\n\ntypedef enum {\n"
        + "".join(f"    {_enumerator(history[0])},\n" for history in histories)
        + "    OX_OP_COUNT,\n} ox_op;\n\n#endif\n"
    )


def source(histories: list[list[Signature]]) -> str:
    table = Table()
    schemas: list[str] = []
    ops = []
    for history in histories:
        ops.append(f"{{{len(schemas)}, {len(history)}}}")
        schemas += [table.schema(signature, history[-1]) for signature in history]
    releases = [_release(opset) for opset in range(onnx.defs.onnx_opset_version() + 1)]
    return "\n".join(
        [
            '#include "schema/schema.h"\n',
            _array("const ox_type_set ox_type_sets[]", table.type_sets.rows),
            _array("static const ox_formal formals[]", table.formals.rows),
            _array("const ox_attr ox_attr_defaults[]", table.defaults.rows),
            _array("static const ox_attr_formal attrs[]", table.attributes.rows),
            _array("const ox_schema ox_schemas[]", schemas),
            _array("const ox_op_versions ox_ops[OX_OP_COUNT]", ops),
            _array("const ox_release ox_releases[OX_NEWEST_OPSET + 1]", releases),
        ]
    )
