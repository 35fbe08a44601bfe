"""`genai_config.json`, from which onnxruntime-genai generates text with a language model's graph."""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any

from oxtrace import op
from oxtrace._graph import Graph
from oxtrace.transformers._batch_checks import UNCHECKED_MASK, checked_model
from oxtrace.transformers._folder import DATA, GENAI_CONFIG, GENAI_MODEL, MODEL
from oxtrace.transformers._shared_cache import with_shared_cache
from oxtrace.transformers._slots import longest_with_gaps

Cache = dict[str, dict[int, tuple[Any, ...]]]  # the shapes, by part and layer

_PAST = "past_key_values."
# What onnxruntime-genai calls each part of a layer's cache.
_PARTS = {"key": "key", "value": "value", "conv_state": "conv", "recurrent_state": "recurrent"}
_DEFAULT_CONTEXT = 2048  # for a model whose positions have no limit
_RECOMPUTED_AT = 4096  # the one length at which it renews the cache of a "phi3" model
# The padding of a model that has none. With a real token, a prompt that ends in it would lose its end.
_NO_TOKEN = 2**31 - 1
_SEARCH = (
    *("do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "no_repeat_ngram_size"),
    *("length_penalty", "min_length", "num_beams"),
)
# What it lacks of the settings by which transformers picks tokens, each with the value that does nothing.
_ABSENT: dict[str, Any] = {
    **{"bad_words_ids": [], "suppress_tokens": [], "begin_suppress_tokens": [], "sequence_bias": []},
    **{"forced_bos_token_id": None, "forced_eos_token_id": None, "stop_strings": [], "min_new_tokens": 0},
    **{"exponential_decay_length_penalty": None, "guidance_scale": 1, "watermarking_config": None},
    **{"encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0},
}
_ABSENT_IN_SAMPLING = {"min_p": 0, "top_h": None, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0}


def _cache(graph: Graph) -> Cache:
    parts: Cache = {}
    for name, tensor in graph.inputs.items():
        if name.startswith(_PAST):
            layer, _, part = name.removeprefix(_PAST).partition(".")
            parts.setdefault(part, {})[int(layer)] = tensor.shape
    return parts


def _as_lfm2(cache: Cache) -> dict[str, Any]:
    """The settings for a model whose every layer has either keys or a convolution state, and else nothing."""
    convolutions, layers = cache.get("conv_state", {}), sorted([*cache["key"], *cache.get("conv_state", ())])
    shapes = {shape[1:] for shape in convolutions.values()}
    if "recurrent_state" in cache or len(shapes) != 1 or layers != list(range(len(layers))):
        return {}
    channels, length = shapes.pop()
    types = ["conv" if layer in convolutions else "full_attention" for layer in layers]
    return {"layer_types": types, "hidden_size": channels, "conv_cache_size": length}


def obstacle(graph: Graph) -> str | None:
    """Why onnxruntime-genai cannot run this graph of a generating model."""
    cache = _cache(graph)
    if "decoder_input_ids" in graph.inputs:
        return "it is an encoder and a decoder in one graph, without a cache"
    if "key" not in cache:
        return "it has no cache of keys and values"
    if others := sorted(cache.keys() - _PARTS.keys()):
        return f"its cache has a '{others[0]}', which that library does not carry from step to step"
    if str(cache["key"]) != str(cache["value"]) or {len(shape) for shape in cache["key"].values()} != {4}:
        return "its keys and values do not have one shape of [batch, heads, length, width]"
    if cache.get("conv_state", {}).keys() != cache.get("recurrent_state", {}).keys() and not _as_lfm2(cache):
        return "its layers have a convolution state or a recurrent one, and that library needs both"
    return None


def lost_settings(generation: Any) -> list[str]:
    absent = _ABSENT | (_ABSENT_IN_SAMPLING if generation.do_sample else {})
    return [key for key, idle in absent.items() if getattr(generation, key, None) not in (None, idle)]


def _tokens(vocabulary: int, *configs: Any) -> dict[str, Any]:
    """From the last config that has them. An id past the vocabulary is never generated, and is refused."""
    tokens: dict[str, Any] = {}
    for name, config in itertools.product(("bos_token_id", "eos_token_id", "pad_token_id"), configs):
        given = getattr(config, name, None)
        ids = [
            x
            for x in (given if isinstance(given, list) else [given])
            if x is not None and 0 <= x < vocabulary
        ]
        if ids:
            tokens[name] = ids if name == "eos_token_id" and isinstance(given, list) else ids[0]
    return {"pad_token_id": _NO_TOKEN} | tokens


def _type_and_context(config: Any) -> tuple[str, int]:
    """LongRoPE changes its frequencies at some length, and the keys until then have to be computed again."""
    context = getattr(config, "max_position_embeddings", None) or _DEFAULT_CONTEXT
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return "decoder", context
    change = rope["original_max_position_embeddings"]
    return ("phi3", context) if change == _RECOMPUTED_AT else ("decoder", min(change, context))


def _config(model: Any, graph: Graph, shares_buffer: bool, has_own_file: bool) -> dict[str, Any]:
    text, generation, cache = (
        model.config.get_text_config(decoder=True),
        model.generation_config,
        _cache(graph),
    )
    _, heads, _, width = next(iter(cache["key"].values()))
    vocabulary = graph.outputs["logits"].shape[-1]
    kind, context = _type_and_context(text)
    search = {key: value for key in _SEARCH if (value := getattr(generation, key, None)) is not None}
    mask = UNCHECKED_MASK if has_own_file else "attention_mask"
    return {
        "model": {
            "type": "lfm2" if _as_lfm2(cache) else kind,
            "vocab_size": vocabulary,
            "context_length": context,
            **_tokens(vocabulary, text, generation),
            "decoder": {
                "filename": GENAI_MODEL if has_own_file else MODEL,
                "session_options": {"provider_options": []},
                "hidden_size": getattr(text, "hidden_size", heads * width),
                "num_hidden_layers": 1 + max(map(max, cache.values())),
                "num_attention_heads": getattr(text, "num_attention_heads", heads),
                "num_key_value_heads": heads,
                "head_size": width,
                "inputs": {"input_ids": "input_ids", "attention_mask": mask}
                | {f"past_{_PARTS[part]}_names": f"{_PAST}%d.{part}" for part in cache},
                "outputs": {"logits": "logits"}
                | {f"present_{_PARTS[part]}_names": f"present.%d.{part}" for part in cache},
                **_as_lfm2(cache),
            },
        },
        "search": {"max_length": context, "past_present_share_buffer": shares_buffer, **search},
    }


def write_files(model: Any, traced: Graph, graph: Graph, folder: Path) -> Graph:
    """Writes the config, and if it takes checks a model of its own. Gives the form of `graph` to save."""
    shared = with_shared_cache(graph)
    graph = graph if shared is None else shared
    kind, context = _type_and_context(model.config.get_text_config(decoder=True))
    longest = longest_with_gaps(model, traced)
    longest = None if longest is None or longest >= context else longest
    change = _RECOMPUTED_AT if kind == "phi3" else None
    has_own_file = graph.guards and (longest, change) != (None, None)
    config = _config(model, graph, shared is not None, has_own_file)
    if config["model"]["pad_token_id"] == _NO_TOKEN:
        graph = graph.replace("input_ids", lambda ids: op.Where(ids == _NO_TOKEN, 0, ids))
    if has_own_file:
        (folder / GENAI_MODEL).write_bytes(checked_model(graph, DATA, longest, change))
    (folder / GENAI_CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    return graph
