"""Editing a published encoder: expose a layer, merge a low-rank update, fix the shapes and halve the floats.

It needs `huggingface_hub` and `tokenizers`, and downloads 90 MB.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import oxtrace
from oxtrace import Graph, Tensor

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["The cat sleeps on the sofa.", "Interest rates went up again in March."]
LAYER, LENGTH, RANK = "encoder/layer.3", 16, 4


def find_layer(model: Graph) -> tuple[Tensor, Tensor]:
    """The layer's result, and the product that gives its queries. The file's own names say little."""
    nodes = [node for node in model.nodes if node.scope.startswith(f"{LAYER}/")]
    (product,) = (node for node in nodes if node.op_type == "MatMul" and node.scope.endswith("/query"))
    result, queries = nodes[-1].outputs[0], product.outputs[0]
    assert result is not None and queries is not None
    return result, queries


def main() -> None:
    source = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding(length=LENGTH)
    encoded = tokenizer.encode_batch(SENTENCES)
    feeds = {
        "input_ids": np.array([item.ids for item in encoded]),
        "attention_mask": np.array([item.attention_mask for item in encoded]),
        "token_type_ids": np.array([item.type_ids for item in encoded]),
    }

    original = oxtrace.load(source)
    hidden, queries = find_layer(original)
    exposed = original.extract([*original.outputs, hidden])

    # Random factors stand in for those of a fine-tuning run.
    assert queries.producer is not None and queries.producer.inputs[1] is not None
    name = queries.producer.inputs[1].name
    weight = original.state_dict()[name]
    down, up = np.random.default_rng(0).normal(0, 0.05, (2, RANK, len(weight))).astype(np.float32)
    tuned = exposed.replace(name, lambda _: weight + down.T @ up)
    assert original.compare(tuned, feeds).first_mismatch == queries.name

    small = tuned.with_shapes({"input_ids": [len(SENTENCES), LENGTH]}).optimize().to("float16")
    report = tuned.compare(small, feeds)
    assert report.ok, report

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "small.onnx")
        small.save(path)
        share = path.stat().st_size / source.stat().st_size
        tokens, inner = onnxruntime.InferenceSession(path).run(None, feeds)
    (before,) = onnxruntime.InferenceSession(source).run(None, feeds)
    assert inner.shape == tokens.shape == before.shape and share < 0.51

    print(f"Against the updated model in float32:\n{report}")
    print(f"The update and the rounding move the result by up to {abs(tokens - before).max():.2f}.")
    print(f"{len(original.nodes)} nodes became {len(small.nodes)}, in {share:.0%} of the bytes.")


if __name__ == "__main__":
    main()
