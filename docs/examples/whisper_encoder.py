"""Whisper's audio encoder, taken out of a checkpoint that also holds the decoder.

python docs/examples/whisper_encoder.py [FOLDER]
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from types import SimpleNamespace as Config

import oxtrace
import oxtrace.nn.functional as F
from oxtrace import Graph, Tensor, nn

MODEL = "openai/whisper-tiny"


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width)
        self.q_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        q, k, v = (
            projection(x).view(batch, length, self.heads, width // self.heads).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        y = F.scaled_dot_product_attention(q, k, v)
        return self.out_proj(y.transpose(1, 2).reshape(batch, length, width))


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.self_attn = Attention(config.d_model, config.encoder_attention_heads)
        self.self_attn_layer_norm = nn.LayerNorm(config.d_model)
        self.fc1 = nn.Linear(config.d_model, config.encoder_ffn_dim)
        self.fc2 = nn.Linear(config.encoder_ffn_dim, config.d_model)
        self.final_layer_norm = nn.LayerNorm(config.d_model)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.self_attn(self.self_attn_layer_norm(x))
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))


class Encoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(config.num_mel_bins, config.d_model, 3, padding=1)
        self.conv2 = nn.Conv1d(config.d_model, config.d_model, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(config.max_source_positions, config.d_model)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.encoder_layers))
        self.layer_norm = nn.LayerNorm(config.d_model)

    def forward(self, input_features: Tensor) -> Tensor:
        x = F.gelu(self.conv2(F.gelu(self.conv1(input_features))))
        x = x.permute(0, 2, 1) + self.embed_positions.weight
        for layer in self.layers:
            x = layer(x)
        return self.layer_norm(x)


def load(folder: str | Path) -> Encoder:
    encoder = Encoder(Config(**json.loads(Path(folder, "config.json").read_bytes())))
    checkpoint, prefix = nn.load_safetensors(folder), "model.encoder."
    encoder.load_state_dict(
        {key.removeprefix(prefix): weight for key, weight in checkpoint.items() if key.startswith(prefix)}
    )
    return encoder


def build(encoder: Encoder, opset: int = 21) -> Graph:
    shape = ["batch", encoder.conv1.in_channels, 2 * encoder.embed_positions.num_embeddings]
    with oxtrace.trace("whisper_encoder", opset) as g:
        g.output("last_hidden_state", encoder(g.input("input_features", oxtrace.float32, shape)))
    return g


if __name__ == "__main__":
    from huggingface_hub import snapshot_download

    folder = (
        sys.argv[1] if sys.argv[1:] else snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    )
    build(load(folder)).save("whisper_encoder.onnx")
    print("wrote whisper_encoder.onnx")
