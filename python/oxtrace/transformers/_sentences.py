"""The steps by which a checkpoint of sentence-transformers makes one embedding of its tokens' states."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch

from oxtrace._errors import ModelError
from oxtrace.transformers._checkpoint import Repository

NAME = "sentence_embedding"  # of the output, and of the model's attribute that computes it


def _weighted_mean(states: Any, weights: Any, power: float = 1) -> Any:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9) ** power


def _places(mask: Any) -> Any:
    """From 1 at the first real token, and 0 at padding."""
    return (mask.cumsum(1) > 0).to(mask.dtype).cumsum(1) * mask


def _token_at_largest(states: Any, scores: Any) -> Any:
    return states.take_along_dim(scores.argmax(1, keepdim=True), 1)[:, 0]


# By mode: its flag in older configs, whose results are joined in this order, and what it computes.
_POOLINGS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "cls": ("cls_token", _token_at_largest),
    "max": ("max_tokens", lambda x, mask: x.masked_fill(mask == 0, -torch.inf).amax(1)),
    "mean": ("mean_tokens", _weighted_mean),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda x, mask: _weighted_mean(x, mask, 0.5)),
    "weightedmean": ("weightedmean_tokens", lambda x, mask: _weighted_mean(x, _places(mask))),
    "lasttoken": ("lasttoken", lambda x, mask: _token_at_largest(x * mask, _places(mask.long()))),
}
_ACTIVATIONS = "Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid"
# The settings that are followed only at these values.
_USUAL = {
    "include_prompt": True,
    "use_residual": False,
    "module_input_name": NAME,
    "module_output_name": NAME,
}


class UnknownStep(Exception):
    """The checkpoint has a step that is not rebuilt here."""


class _Normalize(torch.nn.Module):
    def forward(self, x: Any) -> Any:
        return torch.nn.functional.normalize(x, dim=-1)


class SentenceHead(torch.nn.Module):
    def __init__(self, modes: list[str], steps: list[torch.nn.Module], width: int | None) -> None:
        super().__init__()
        self.modes, self.steps, self.width = modes, torch.nn.Sequential(*steps), width

    def forward(self, states: Any, attention_mask: Any) -> Any:
        mask = (attention_mask != 0)[..., None].to(states.dtype)
        pooled = torch.cat([_POOLINGS[mode][1](states, mask) for mode in self.modes], -1)
        return self.steps(pooled)[:, : self.width]


def _json(source: Repository, name: str) -> dict[str, Any]:
    path = source.file(name)
    return json.loads(path.read_bytes()) if path else {}


def _check_transformer(source: Repository) -> None:
    settings = _json(source, "sentence_bert_config.json")
    changed = {*(settings.get("config_kwargs") or ()), *(settings.get("config_args") or ())}
    if changed := changed - {"trust_remote_code", "use_cache"}:
        raise UnknownStep(f"its Transformer overrides {', '.join(sorted(changed))} in the model's config")


def _settings(source: Repository, kind: str, folder: str) -> dict[str, Any]:
    if not re.fullmatch(r"\w[\w.-]*", folder):
        raise UnknownStep(f"its {kind} is in {folder!r}, not in a folder of the checkpoint")
    path = source.file(f"{folder}/config.json")
    if path is None and kind != "Normalize":
        raise UnknownStep(f"it lacks '{folder}/config.json'")
    settings: dict[str, Any] = json.loads(path.read_bytes()) if path else {}
    for key, usual in _USUAL.items():
        if settings.get(key) not in (usual, None):
            raise UnknownStep(f"its {kind} has {key}={settings[key]!r}")
    return settings


def _modes(settings: dict[str, Any]) -> list[str]:
    flagged = [mode for mode, (flag, _) in _POOLINGS.items() if settings.get(f"pooling_mode_{flag}")]
    given = settings.get("pooling_mode") or flagged or "mean"
    modes = [given] if isinstance(given, str) else given
    if not set(modes) <= _POOLINGS.keys():
        raise UnknownStep(f"it pools by {given!r}")
    return modes


def _dense(source: Repository, folder: str, settings: dict[str, Any]) -> list[torch.nn.Module]:
    activation = settings.get("activation_function", "torch.nn.Tanh")
    if not activation.startswith("torch.nn.") or (name := activation.rpartition(".")[2]) not in _ACTIVATIONS:
        raise UnknownStep(f"its Dense has the activation {activation!r}")
    if path := source.file(f"{folder}/model.safetensors"):
        weights = safetensors.torch.load(path.read_bytes())
    elif path := source.file(f"{folder}/pytorch_model.bin"):
        weights = torch.load(path, "cpu", weights_only=True)
    else:
        raise UnknownStep(f"it lacks the weights of '{folder}'")
    sizes = settings["in_features"], settings["out_features"]
    linear = torch.nn.Linear(*sizes, bias=settings.get("bias", True), device="meta")
    linear.load_state_dict({k.removeprefix("linear."): x.float() for k, x in weights.items()}, assign=True)
    return [linear, getattr(torch.nn, name)()]


def _head(source: Repository, listed: list[dict[str, Any]]) -> SentenceHead | None:
    kinds = [re.sub(r"^sentence_transformers\.(.*\.)?", "", step["type"]) for step in listed]
    if "Pooling" not in kinds:  # as in a reranker
        return None
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise UnknownStep(f"its steps are {', '.join(kinds)}")
    _check_transformer(source)
    steps: list[torch.nn.Module] = []
    for kind, step in zip(kinds[2:], listed[2:], strict=True):
        settings = _settings(source, kind, step["path"])
        steps += _dense(source, step["path"], settings) if kind == "Dense" else [_Normalize()]
    width = _json(source, "config_sentence_transformers.json").get("truncate_dim")
    return SentenceHead(_modes(_settings(source, "Pooling", listed[1]["path"])), steps, width)


def read_head(source: Repository) -> SentenceHead | None:
    """None for a checkpoint that is not one of sentence embeddings."""
    try:
        path = source.file("modules.json")
    except OSError:  # loading the model says why the repository cannot be read
        return None
    try:
        return _head(source, json.loads(path.read_bytes())) if path else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise ModelError(f"cannot read the steps in modules.json of '{source.name}': {error}") from error
