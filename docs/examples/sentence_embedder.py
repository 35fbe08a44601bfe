"""A published encoder, called twice, with mean pooling, normalisation and cosine similarity around it.

The result is one model that scores pairs of sentences and holds one copy of the weights. It needs
`huggingface_hub` and `tokenizers`, and downloads 90 MB.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import oxtrace
from oxtrace import Graph, Tensor

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PAIRS = [
    ("The cat sleeps on the sofa.", "A kitten is napping on a couch."),
    ("The cat sleeps on the sofa.", "Interest rates went up again in March."),
]


def embed(encoder: Graph, ids: Tensor, mask: Tensor) -> Tensor:
    tokens = encoder(input_ids=ids, attention_mask=mask, token_type_ids=oxtrace.zeros_like(ids))
    weights = mask.unsqueeze(-1).float()
    mean = (tokens * weights).sum(1) / weights.sum(1)
    unit: Tensor = mean / (mean * mean).sum(-1, keepdim=True).sqrt()
    return unit


def build(encoder: Graph) -> Graph:
    with oxtrace.trace("similarity") as g:
        embeddings = []
        for side in ("left", "right"):
            ids = g.input(f"{side}_ids", np.int64, ["batch", f"{side}_length"])
            mask = g.input(f"{side}_mask", np.int64, ids.shape)
            with oxtrace.scope(side):
                embeddings.append(embed(encoder, ids, mask))
        g.output("similarity", (embeddings[0] * embeddings[1]).sum(-1))
    return g


def embed_in_steps(
    encoder: onnxruntime.InferenceSession, ids: NDArray[np.int64], mask: NDArray[np.int64]
) -> NDArray[np.float32]:
    (tokens,) = encoder.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    return np.asarray(mean / np.linalg.norm(mean, axis=-1, keepdims=True), np.float32)


def main() -> None:
    source = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    feeds = {}
    for side, sentences in zip(("left", "right"), zip(*PAIRS, strict=True), strict=True):
        encoded = tokenizer.encode_batch(list(sentences))
        feeds[f"{side}_ids"] = np.array([item.ids for item in encoded])
        feeds[f"{side}_mask"] = np.array([item.attention_mask for item in encoded])

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "similarity.onnx")
        build(oxtrace.load(source)).save(path)
        growth = path.stat().st_size / source.stat().st_size
        (scores,) = onnxruntime.InferenceSession(path).run(None, feeds)

    encoder = onnxruntime.InferenceSession(source)
    left, right = (
        embed_in_steps(encoder, feeds[f"{side}_ids"], feeds[f"{side}_mask"]) for side in ("left", "right")
    )
    np.testing.assert_allclose(scores, (left * right).sum(-1), atol=1e-5)
    assert growth < 1.01
    for pair, score in zip(PAIRS, scores, strict=True):
        print(f"{score:6.3f}  {' | '.join(pair)}")
    print(f"The model is {growth:.3f} times the size of the encoder, and agrees with the separate steps.")


if __name__ == "__main__":
    main()
