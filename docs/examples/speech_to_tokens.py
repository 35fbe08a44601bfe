"""Whisper from waveform to tokens in one graph. The greedy loop is a Python `while`.

python docs/examples/speech_to_tokens.py [FOLDER]
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from types import SimpleNamespace as Config

import numpy as np
from whisper_encoder import MODEL, Attention, Encoder

import oxtrace as torch
import oxtrace.nn.functional as F
from oxtrace import Graph, Tensor, nn

RATE, FRAME, HOP = 16_000, 400, 160
KeysAndValues = tuple[Tensor, Tensor]


def mel_filters(count: int) -> np.ndarray:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, count + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(FRAME, 1 / RATE)
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.float32([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in triangles])


def log_mel(waveform: Tensor, bins: int, frames: int) -> Tensor:
    waveform = F.pad(waveform, (0, frames * HOP - waveform.shape[1]))  # or cut, to 30 seconds
    spectra = torch.stft(waveform, FRAME, HOP, window=torch.hann_window(FRAME), return_complex=True)
    power = (spectra.real**2 + spectra.imag**2)[..., :-1]
    level = (mel_filters(bins) @ power).clamp(min=1e-10).log10()
    return (level.maximum(level.amax((1, 2), keepdim=True) - 8) + 4) / 4


class CachedAttention(Attention):
    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def keys_and_values(self, x: Tensor) -> KeysAndValues:
        return self.split(self.k_proj(x)), self.split(self.v_proj(x))

    def forward(self, x: Tensor, context: KeysAndValues, mask: Tensor | None = None) -> Tensor:
        y = F.scaled_dot_product_attention(self.split(self.q_proj(x)), *context, mask)
        return self.out_proj(y.transpose(1, 2).flatten(2))


class DecoderLayer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, heads = config.d_model, config.decoder_attention_heads
        self.self_attn, self.self_attn_layer_norm = CachedAttention(width, heads), nn.LayerNorm(width)
        self.encoder_attn, self.encoder_attn_layer_norm = CachedAttention(width, heads), nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, config.decoder_ffn_dim)
        self.fc2 = nn.Linear(config.decoder_ffn_dim, width)
        self.final_layer_norm = nn.LayerNorm(width)

    def forward(
        self, x: Tensor, past: KeysAndValues, audio: KeysAndValues, mask: Tensor
    ) -> tuple[Tensor, KeysAndValues]:
        normed = self.self_attn_layer_norm(x)
        keys, values = self.self_attn.keys_and_values(normed)
        present = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        x = x + self.self_attn(normed, present, mask)
        x = x + self.encoder_attn(self.encoder_attn_layer_norm(x), audio)
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x)))), present


class Decoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.d_model)
        self.embed_positions = nn.Embedding(config.max_target_positions, config.d_model)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.layer_norm = nn.LayerNorm(config.d_model)

    def forward(
        self, tokens: Tensor, cache: list[KeysAndValues], audio: list[KeysAndValues]
    ) -> tuple[Tensor, list[KeysAndValues]]:
        """The logits of the next token, and the cache with the tokens that it did not have yet."""
        seen, length = cache[0][0].shape[2], tokens.shape[1]
        positions = torch.arange(seen, length)
        mask = torch.arange(length) <= positions[:, None]
        x, grown = self.embed_tokens(tokens[:, positions]) + self.embed_positions(positions), []
        for layer, past, heard in zip(self.layers, cache, audio, strict=True):
            x, present = layer(x, past, heard, mask)
            grown.append(present)
        return F.linear(self.layer_norm(x[:, -1]), self.embed_tokens.weight), grown


class Whisper(nn.Module):
    def __init__(self, config: Config, generation: Config, language: str) -> None:
        super().__init__()
        self.config, self.generation = config, generation
        self.encoder, self.decoder = Encoder(config), Decoder(config)
        self.prompt = [
            generation.decoder_start_token_id,
            generation.lang_to_id[f"<|{language}|>"],
            generation.task_to_id["transcribe"],
            generation.no_timestamps_token_id,
        ]

    def penalty(self, tokens: list[int]) -> Tensor:
        return torch.zeros(self.config.vocab_size).index_fill(0, torch.tensor(tokens), -torch.inf)

    def forward(self, waveform: Tensor) -> Tensor:
        """The prompt and the transcript. A row that ends early is filled with the end token."""
        config, batch, end = self.config, waveform.shape[0], self.generation.eos_token_id
        encoded = self.encoder(log_mel(waveform, config.num_mel_bins, 2 * config.max_source_positions))
        audio = [layer.encoder_attn.keys_and_values(encoded) for layer in self.decoder.layers]
        cache = [(keys[:, :, :0], values[:, :, :0]) for keys, values in audio]
        suppressed = self.penalty(self.generation.suppress_tokens)
        penalty = suppressed + self.penalty(self.generation.begin_suppress_tokens)
        tokens = torch.tensor(self.prompt).expand(batch, -1)
        done = torch.zeros(batch, dtype=torch.bool)

        while not done.all() and tokens.shape[1] < config.max_target_positions:
            logits, cache = self.decoder(tokens, cache, audio)
            token = torch.where(done, end, (logits + penalty).argmax(-1))
            tokens = torch.cat([tokens, token[:, None]], 1)
            done, penalty = token == end, suppressed
        return tokens


def load(folder: str | Path, language: str = "en") -> Whisper:
    config, generation = (
        Config(**json.loads(Path(folder, name).read_bytes()))
        for name in ("config.json", "generation_config.json")
    )
    model = Whisper(config, generation, language)
    model.load_state_dict({key.removeprefix("model."): x for key, x in nn.load_safetensors(folder).items()})
    return model


def build(model: Whisper) -> Graph:
    with torch.trace("whisper") as g:
        g.output("tokens", model(g.input("waveform", torch.float32, ["batch", "samples"])))
    return g


if __name__ == "__main__":
    from huggingface_hub import snapshot_download

    folder = (
        sys.argv[1] if sys.argv[1:] else snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    )
    build(load(folder)).save("whisper.onnx")
    print("wrote whisper.onnx, which takes mono sound at 16 kHz")
