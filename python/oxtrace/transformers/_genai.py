"""`genai_config.json`, from which onnxruntime-genai generates text with a language model's graph."""

from __future__ import annotations

from typing import Any

from oxtrace._graph import Graph

_DEFAULT_CONTEXT = 2048  # for a model whose positions have no limit
_SEARCH = "do_sample temperature top_k top_p repetition_penalty length_penalty min_length num_beams"


def obstacle(graph: Graph) -> str | None:
    """Why onnxruntime-genai cannot run this graph of a generating model."""
    past = {name: x.shape for name, x in graph.inputs.items() if name.startswith("past_key_values.")}
    if "decoder_input_ids" in graph.inputs:
        return "it is an encoder and a decoder in one graph, without a cache"
    if not past:
        return "it has no cache of keys and values"
    if others := [name for name in past if not name.endswith((".key", ".value"))]:
        return f"its cache holds more than keys and values, such as '{others[0]}'"
    if len(set(map(str, past.values()))) > 1 or len(past["past_key_values.0.key"]) != 4:
        return "its keys and values do not all have one shape of [batch, heads, length, width]"
    return None


def _token(name: str, *configs: Any) -> Any:
    return next(
        (x for config in configs if (x := getattr(config, f"{name}_token_id", None)) is not None), None
    )


def config(model: Any, graph: Graph, shares_buffer: bool) -> dict[str, Any]:
    text, generation = model.config.get_text_config(decoder=True), model.generation_config
    keys = [x for name, x in graph.inputs.items() if name.endswith(".key")]
    _, heads, _, width = keys[0].shape
    context = getattr(text, "max_position_embeddings", None) or _DEFAULT_CONTEXT
    begin, end, pad = (_token(name, generation, text) for name in ("bos", "eos", "pad"))
    if pad is None:
        pad = end[0] if isinstance(end, list) else end
    tokens = {"bos_token_id": begin, "eos_token_id": end, "pad_token_id": pad}
    search = {key: value for key in _SEARCH.split() if (value := getattr(generation, key, None)) is not None}
    return {
        "model": {
            "type": "decoder",
            "vocab_size": graph.outputs["logits"].shape[-1],
            "context_length": context,
            **{key: value for key, value in tokens.items() if value is not None},
            "decoder": {
                "filename": "model.onnx",
                "session_options": {"provider_options": []},
                "hidden_size": getattr(text, "hidden_size", heads * width),
                "num_hidden_layers": len(keys),
                "num_attention_heads": getattr(text, "num_attention_heads", heads),
                "num_key_value_heads": heads,
                "head_size": width,
                "inputs": {
                    "input_ids": "input_ids",
                    "attention_mask": "attention_mask",
                    "past_key_names": "past_key_values.%d.key",
                    "past_value_names": "past_key_values.%d.value",
                },
                "outputs": {
                    "logits": "logits",
                    "present_key_names": "present.%d.key",
                    "present_value_names": "present.%d.value",
                },
            },
        },
        "search": {"max_length": context, "past_present_share_buffer": shares_buffer, **search},
    }
