"""Three classifiers of different opsets, with the same names inside, averaged in one model.

The oldest relies on Softmax flattening its input, which Softmax has not done since opset 13.
"""

from __future__ import annotations

import numpy as np
import onnx
import onnxruntime

import oxtrace

MEMBERS = {
    9: "c = Clip<min = -1.0, max = 1.0>(h)  p = Softmax(c)  y = ReduceSum<axes = [1], keepdims = 0>(p)",
    13: "c = ReduceMean<axes = [1], keepdims = 0>(h)  y = Softmax(c)",
    20: "c = Gelu(h)  a = Constant<value_ints = [1]>()  p = ReduceMax<keepdims = 0>(c, a)  y = Softmax(p)",
}


def make_member(opset: int, rng: np.random.Generator) -> onnx.ModelProto:
    """Stands for a file that someone else exported."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}]> '
        f"classifier (float[N, 4, 8] x) => (float[N, 3] y) {{ h = MatMul(x, w)  {MEMBERS[opset]} }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal((8, 3), np.float32), "w"))
    return model


def main() -> None:
    rng = np.random.default_rng(0)
    models = [make_member(opset, rng) for opset in MEMBERS]

    with oxtrace.trace("ensemble") as g:
        x = g.input("x", np.float32, ["batch", 4, 8])
        y = g.output("y", oxtrace.stack([oxtrace.load(model)(x) for model in models]).mean(0))

    feeds = {"x": rng.standard_normal((5, 4, 8), np.float32)}
    separate = [
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0] for model in models
    ]
    np.testing.assert_allclose(g.run(feeds)["y"], np.mean(separate, axis=0), atol=1e-6)
    print(
        f"{y} from opsets {list(MEMBERS)}, with the weights {list(g.state_dict())}, equals the separate runs."
    )


if __name__ == "__main__":
    main()
