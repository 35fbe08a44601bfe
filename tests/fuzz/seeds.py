"""Writes the first inputs of a fuzzer: `seeds.py TARGET FOLDER`."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnx

sys.path[:0] = [str(Path(__file__).parents[1] / part) for part in ("support", "ops", "io")]

LARGEST_CASE = 3000
LARGEST_EXAMPLE = 20_000


def rewrite_examples():
    """Random bytes would seldom hit on a rule's pattern."""
    from rewriting import EXAMPLES

    for path in sorted(Path(__file__).parents[1].glob("rewrite/examples_*.py")):
        runpy.run_path(str(path))
    for example in EXAMPLES:
        model = example.model() if callable(example.model) else example.model
        data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model.to_bytes()
        if len(data) < LARGEST_EXAMPLE:
            yield data


def reader():
    from models import function, linear, node_cases, parse
    from test_calling_bodies import SQUEEZE_IF_ONE, chain
    from test_load import with_everything

    models = [case.model for case in node_cases() if case.model.ByteSize() < LARGEST_CASE]
    external = linear(np.eye(2, dtype=np.float32))
    onnx.external_data_helper.set_external_data(external.graph.initializer[0], "data", 4, 16)
    unsorted = parse(SQUEEZE_IF_ONE)
    unsorted.graph.node.reverse()
    references = parse(
        """g (float[N] x, bool c) => (float[N] y) {
            y = local.F<k = 2.0, b = t () => (r) { r = Neg(x) }>(x, c) }"""
        + function("""F <k, b> (a, c) => (y) {
            y = If(c) <then_branch: graph = @b,
                       else_branch = e () => (r) { r = Elu<alpha: float = @k>(a) }> }"""),
        domains=["local"],
    )
    models += [
        external,
        unsorted,
        references,
        chain(3, 2),
        with_everything(),
        linear(np.eye(65, dtype=np.float32)),
    ]
    return [*(model.SerializeToString() for model in models), *rewrite_examples()]


def dims():
    return [b"past + seq\n(h + 1) // 2", b"min(n, 4) * 2\nmax(a - b, 0) % 3", b"2*'batch-size'\nn"]


if __name__ == "__main__":
    for number, seed in enumerate({"reader": reader, "dims": dims}[sys.argv[1]]()):
        Path(sys.argv[2], f"seed-{number}").write_bytes(seed)
