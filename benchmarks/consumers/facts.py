"""Shows each fact of csrc/target/facts.def that is about one of these consumers, on a bare model.

Each row has nodes that the consumer trips over, and nodes that give the same result and that it gets right.
When a row fails, its work-arounds can go.
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from consumers.outcome import RIGHT, WRONG, outcomes

X = np.random.default_rng(0).normal(size=(2, 2, 6, 4)).astype(np.float32)
CONSTANTS = {"Zero": np.float32(0), "Zeros": np.zeros(1, np.float32), "Low": np.float32(-np.inf)}
CONSTANTS |= {"I0": 0, "I1": 1, "I2": 2, "I8": 8, "Last": [-1], "First": [0], "Second": [1], "Third": [2]}
CONSTANTS |= {"Short": [1, 1], "Full": [1, 1, 1, 1], "Bits": [0, 1], "Count": np.int32(0)}
CONSTANTS |= {"One": np.ones(1, np.float32), "Weight": X[0, 0]}

_COUNT = "p = Greater(x, Zero) c = Cast <to = 6> (p) n = ReduceSum(c, Last) "
_LENGTH = "s = Shape(x) n = Gather(s, I2) "
_SCORES = "t = Transpose <perm = [0, 1, 3, 2]> (x) d = MatMul(x, t) "
_ATTEND = " a = Add(d, bias) w = Softmax <axis = -1> (a) o = MatMul(w, x) "
_CAUSAL = _LENGTH + _SCORES + "r = Range(I0, n, I1) u = Unsqueeze(r, Second) {}" + _ATTEND + "y = Neg(o)"
_PADDED = _SCORES + "m = ReduceMax(t, Third) p = Greater(m, Zero) bias = Where(p, Zero, Low)" + _ATTEND
_PADDED += "c = Cast <to = 6> (p) n = ReduceSum(c, Last) any = Greater(n, Count) y = Where(any, o, {})"
_SAME = _LENGTH + "m = Min(n, I8) {} f = Cast <to = 1> (same) y = Mul(x, f)"

# The outputs are float32, unless a comment says otherwise. A comment may also declare the third size of `h`.
PAIRS = {
    "cast_to_bool_keeps_number": (
        _COUNT + "{} none = Not(b) y = Cast <to = 1> (none)",
        *("b = Cast <to = 9> (n)", "b = Greater(n, Count)"),
    ),
    "cast_to_int64_gives_sizes": (
        "p = Greater(x, Zero) c = Cast <to = 6> (p) y = {} // int64",
        *("Cast <to = 7> (c)", "Gather(Bits, c)"),
    ),
    "causal_where_misfolded": (
        _CAUSAL,
        *("m = LessOrEqual(r, u) bias = Where(m, Zero, Low)", "m = Greater(r, u) bias = Where(m, Low, Zero)"),
    ),
    "expand_needs_full_shape": ("e = Expand(x, {}) y = Neg(e)", "Short", "Full"),
    "is_nan_missing": ("{} y = Where(n, Zero, x)", "n = IsNaN(x)", "e = Equal(x, x) n = Not(e)"),
    "norms_ignore_axes": (
        "{} y = Div(x, n)",
        *("n = ReduceL2(x, Last)", "q = Mul(x, x) s = ReduceSum(q, Last) n = Sqrt(s)"),
    ),
    "reductions_lose_rank": ("m = {}(x, Last) y = Sub(x, m)", "ReduceMax", "ReduceSum"),
    "shared_scalar_breaks_fusion": (_PADDED, "Zero", "Zeros"),
    "sizes_compared_as_written": (
        _SAME,
        *("same = Equal(m, n)", "a = Less(m, n) b = Less(n, m) d = Or(a, b) same = Not(d)"),
    ),
    "written_sizes_must_match": (
        _LENGTH + "l = Unsqueeze(n, First) h = Slice(x, First, l, Third) y = Neg(h) // h: {}",
        *("min(seq, 512)", "Min(seq, 512)"),
    ),
    "zero_beta_means_default": ("y = HardSigmoid <alpha = -1.0, beta = {}> (x)", "0.0", "-1.0"),
}


def _saved(text: str, path: Path) -> onnx.ModelProto:
    nodes, _, comment = text.partition(" // ")
    header = '<ir_version: 10, opset_import: ["": 21]> g (float[batch, 2, seq, 4] x) => '
    model = onnx.parser.parse_model(
        f"{header}({'int64' if comment == 'int64' else 'float'}[?, ?, ?, ?] y) {{{nodes}}}"
    )
    for name in CONSTANTS.keys() & set(re.findall(r"\w+", nodes)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(CONSTANTS[name]), name))
    if comment.startswith("h: "):
        model.graph.value_info.append(
            onnx.helper.make_tensor_value_info("h", 1, ["batch", 2, comment[3:], 4])
        )
    onnx.save(model, path)
    return model


def _pair_holds(name: str, consumer: str, path: Path) -> bool:
    template, *forms = PAIRS[name]
    found = []
    for form in forms:
        expected = ReferenceEvaluator(_saved(template.format(form), path)).run(None, {"x": X})
        found += outcomes(consumer, path, [({"x": X}, expected)])
    return [x.status == RIGHT for x in found] == [False, True]


def indices_unchecked(consumer: str, path: Path) -> bool:
    _saved(_LENGTH + "t = Gather(One, n) y = Add(x, t)", path)
    return all(outcomes(x, path, [({"x": X}, None)])[0].status == WRONG for x in (consumer, "mnn", "iree"))


def quantizers_need_initializers(_: str, path: Path) -> bool:
    from onnxruntime.quantization import quantize_dynamic

    _saved("w = Transpose(Weight) y = MatMul(x, w)", path)
    quantize_dynamic(path, path)
    return "MatMul" in [node.op_type for node in onnx.load(path).graph.node]


def main() -> None:
    table = (Path(__file__).parents[2] / "csrc/target/facts.def").read_text(encoding="utf-8")
    facts = {name: who for name, who in re.findall(r"^FACT\((\w+), (\w+)", table, re.M) if "onnx" not in who}
    others = {x.__name__: x for x in (indices_unchecked, quantizers_need_initializers)}
    if unmatched := facts.keys() ^ (PAIRS.keys() | others.keys()):
        sys.exit(f"each fact needs a model that shows it, and each model a fact: {sorted(unmatched)}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        shown = {
            x: others[x](who, path) if x in others else _pair_holds(x, who, path) for x, who in facts.items()
        }
    if not all(shown.values()):
        sys.exit(f"these facts no longer hold: {[name for name, holds in shown.items() if not holds]}")
    print(f"all {len(shown)} facts hold")


if __name__ == "__main__":
    main()
