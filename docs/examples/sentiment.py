"""A pretrained sentiment model, unmodified but for its attention, with post-processing in the same graph."""

import sys
from typing import Any

import numpy as np
import transformers
from transformers.models.distilbert.modeling_distilbert import DistilBertSelfAttention

import oxtrace
from oxtrace import Graph, Tensor, op

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def attention(self: Any, x: Tensor, attention_mask: Tensor, **ignored: Any) -> tuple[Tensor, None]:
    """`self` is the torch module: its layers take Tensors, and keep their weights' names."""
    batch, length, width = x.shape
    q, k, v = (
        layer(x).view(batch, length, self.n_heads, width // self.n_heads).transpose(1, 2)
        for layer in (self.q_lin, self.k_lin, self.v_lin)
    )
    scores = (q @ k.mT * self.scaling).masked_fill(~attention_mask, oxtrace.finfo(x.dtype).min)
    return self.out_lin((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, width)), None


def build(model: Any) -> Graph:
    classifier = oxtrace.torch.wrap(model, replace={DistilBertSelfAttention: attention})
    labels = np.array([model.config.id2label[index] for index in range(model.num_labels)])
    with oxtrace.trace("sentiment") as g:
        ids = g.input("input_ids", np.int64, ["batch", "seq"])
        mask = g.input("attention_mask", np.int64, ["batch", "seq"])
        score, index = classifier(ids, attention_mask=mask).logits.softmax(-1).max(-1)
        g.output("label", op.Gather(labels, index))
        g.output("score", score)
    return g


if __name__ == "__main__":
    g = build(transformers.AutoModelForSequenceClassification.from_pretrained(MODEL))
    g.save("sentiment.onnx")
    texts = sys.argv[1:] or ["A delight from start to finish.", "Dull."]
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(texts, padding=True, return_tensors="np")
    for text, label, score in zip(texts, *g(tokens["input_ids"], tokens["attention_mask"]), strict=True):
        print(f"{label} {score:.3f} {text}")
