"""Prints a digest of each form of one model. tools/test-emulated checks that all platforms print the same."""

import hashlib

import numpy as np

import oxtrace

random = np.random.default_rng(0)


def weight(*shape):
    """From integers, since a normal draw may round differently on another processor."""
    return (random.integers(-9999, 9999, shape) * random.integers(1, 99, shape) / 2**20).astype(np.float32)


with oxtrace.trace() as g:
    x = g.parameter("table", weight(300, 200))[g.input("ids", np.int64, ["batch", "length"])]
    x = (x @ g.parameter("up", weight(200, 1031)) * weight(1031)).relu()
    g.output("y", x @ g.parameter("down", weight(77, 1031)).T)

forms = {
    "traced": g,
    "float16": g.to("float16"),
    "int8": g.quantize("int8"),
    "int8 in blocks": g.quantize("int8", block_size=32),
    "int4": g.quantize("int4"),
}
for name, form in forms.items():
    for model in form, form.optimize("onnxruntime"):
        print(name, hashlib.sha256(model.to_bytes()).hexdigest())
