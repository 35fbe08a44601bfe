"""A Llama-style decoder with a key-value cache. One model serves the prompt and every later step.

python docs/examples/decoder.py [FOLDER]
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace as Config

import numpy as np
import onnxruntime

import oxtrace
import oxtrace.nn.functional as F
from oxtrace import Graph, Tensor, nn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Cache = list[Tensor]  # one layer's keys and values, each [batch, heads, past, features]


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.hidden_size
        self.head_dim = width // config.num_attention_heads
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, config.num_key_value_heads * self.head_dim, bias=False)
        self.v_proj = nn.Linear(width, config.num_key_value_heads * self.head_dim, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor | None, cache: Cache | None
    ) -> Tensor:
        q, k, v = (
            projection(x).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = F.rotary_embedding(q, cos, sin), F.rotary_embedding(k, cos, sin)
        if cache is not None:
            k, v = cache[:] = oxtrace.cat([cache[0], k], dim=2), oxtrace.cat([cache[1], v], dim=2)
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)
        return self.o_proj(y.transpose(1, 2).flatten(2))


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.self_attn = Attention(config)
        self.mlp = MLP(config)
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor | None, cache: Cache | None
    ) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), cos, sin, mask, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Model(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        head_dim = config.hidden_size // config.num_attention_heads
        theta = getattr(config, "rope_parameters", vars(config))["rope_theta"]
        self.inv_freq = (theta ** (-np.arange(0, head_dim, 2) / head_dim)).astype(np.float32)

    def forward(self, input_ids: Tensor, caches: list[Cache] | None, attention_mask: Tensor | None) -> Tensor:
        x = self.embed_tokens(input_ids)
        past = caches[0][0].shape[2] if caches else 0
        total = past + input_ids.shape[1]
        positions = oxtrace.arange(past, total)[:, None]
        mask = oxtrace.arange(total) <= positions if caches or attention_mask is not None else None
        if attention_mask is not None:  # padding is not seen, and takes no position
            mask = mask & attention_mask.bool()[:, None, None]
            positions = attention_mask.cumsum(1)[:, past:, None] - 1
        angles = positions * self.inv_freq
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for index, layer in enumerate(self.layers):
            x = layer(x, cos, sin, mask, caches[index] if caches else None)
        return self.norm(x)


class Decoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.model = Model(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight

    def forward(
        self, input_ids: Tensor, caches: list[Cache] | None = None, attention_mask: Tensor | None = None
    ) -> Tensor:
        return self.lm_head(self.model(input_ids, caches, attention_mask))


def load(folder: str | Path) -> Decoder:
    decoder = Decoder(Config(**json.loads(Path(folder, "config.json").read_bytes())))
    decoder.load_state_dict(folder)
    return decoder


def build(decoder: Decoder, opset: int = 21, use_cache: bool = True) -> Graph:
    config, dtype = decoder.config, decoder.lm_head.weight.dtype
    shape = ["batch", config.num_key_value_heads, "past", config.hidden_size // config.num_attention_heads]
    layers = range(config.num_hidden_layers if use_cache else 0)
    with oxtrace.trace("decoder", opset) as g:
        input_ids = g.input("input_ids", oxtrace.int64, ["batch", "length"])
        mask = g.input("attention_mask", oxtrace.int64, ["batch", "past + length"]) if use_cache else None
        caches = [[g.input(f"past.{i}.{kind}", dtype, shape) for kind in ("key", "value")] for i in layers]
        g.output("logits", decoder(input_ids, caches, mask))
        for i, (key, value) in enumerate(caches):
            g.output(f"present.{i}.key", key)
            g.output(f"present.{i}.value", value)
    return g


def generate(session: onnxruntime.InferenceSession, prompt: list[int], count: int) -> Iterator[int]:
    """The most likely tokens, one at a time, starting from an empty cache."""
    pasts = session.get_inputs()[2:]
    cache = {past.name: np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32) for past in pasts}
    tokens = prompt
    for step in range(count):
        mask = np.ones((1, len(prompt) + step), np.int64)
        logits, *presents = session.run(
            None, {"input_ids": np.array([tokens]), "attention_mask": mask, **cache}
        )
        cache = dict(zip(cache, presents, strict=True))
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


if __name__ == "__main__":
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    folder = (
        sys.argv[1] if sys.argv[1:] else snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    )
    build(load(folder)).optimize("onnxruntime").save("decoder.onnx")
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    prompt = tokenizer.encode("The capital of France is").ids
    print(tokenizer.decode([*prompt, *generate(onnxruntime.InferenceSession("decoder.onnx"), prompt, 20)]))
