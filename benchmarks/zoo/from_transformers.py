"""Every base model and causal language model of transformers. `NAME+cache` is one step of decoding."""

import inspect
import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch
import transformers
import transformers.models.llama.modeling_llama  # with it comes most of what the others import
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_MAPPING_NAMES

from zoo.case import Candidate, Input, padding_mask, small_model, token_ids

transformers.logging.set_verbosity(transformers.logging.CRITICAL)

_CLASSES = MODEL_MAPPING_NAMES | MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
# The most that a setting may be, by the first pattern that its whole name matches.
_DEPTHS = {r"(num|n)_(hidden_|encoder_|decoder_)?layers?|(en|de)coder_layers|depth|\w+_layer_period": 2}
_WIDTHS = {
    r"(n|mamba_n)_groups?|topk_group|first_k_dense_replace|attn_layer_offset": 1,
    r"num_experts_per_tok(en)?|moe_(top)?k|index_n_heads|linear_num_key_heads": 2,
    r"(\w+_)?head_dim|d_(kv|head)|kv_channels|\w+_lora_rank|state_size|mamba_(d_state|n_heads|d_head)": 8,
    r"sliding_window|(attention|mamba)_chunk_size|hidden_size_per_layer_input": 8,
    r"(num|n)_heads?|\w*(attention|value|kv)_heads|(\w+_)?(num|n)_(local_|routed_)?experts": 4,
    r"rotary_dim|index_topk": 4,
    r"\w*intermediate_size\w*|\w*ffn_(dim|hidden_size)|d_?ff|[nd]_inner|dim_feedforward|mlp_dim": 48,
    r"\w*hidden_size|(hidden|emb|embed|embedding|projection|word_embed_proj)_dim|embedding_size": 32,
    r"dim|d_(model|embed)|n_embd|lru_width|mamba_d_ssm": 32,
    r"(src_|tgt_|decoder_|entity_)?vocab_size(_per_layer_input)?": 128,
}
# For settings that a default config leaves at None, and a model needs.
_MISSING = {
    "vocab_size": 128,
    "pad_token_id": 1,
    "head_dim": 8,
    "num_key_value_heads": 2,
    "attn_layer_indices": [1],
}
_MISSING |= {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}

_TEXT = {"input_ids": Input(["batch", "seq"], token_ids)}
_MASKED_TEXT = _TEXT | {"attention_mask": Input(["batch", "seq"], padding_mask)}


def names() -> list[str]:
    return [*_CLASSES, *(f"{name}+cache" for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)]


def _smaller(config: Any, limits: dict[str, int]) -> Any:
    settings, changes = vars(config), {}
    is_narrowed = len(limits) > len(_DEPTHS)
    for key, value in settings.items():
        limit = next((most for pattern, most in limits.items() if re.fullmatch(pattern, key)), None)
        limit = None if key == "num_layers" and {"depths", "attention_types"} & settings.keys() else limit
        if isinstance(value, transformers.PreTrainedConfig):
            is_backbone = "backbone" in key or value.model_type.startswith("timm")
            changes[key] = value if is_backbone else _smaller(value, limits)
        elif type(value) is int and key.endswith("_token_id") and re.search("pad|[be]os|sep|start", key):
            changes[key] = value if value < 128 else 2
        elif type(value) is int and limit:
            shares_keys = key == "num_key_value_heads" and value < settings.get("num_attention_heads", 0)
            changes[key] = min(value, limit // 2 if shares_keys else limit)
        elif value is None and is_narrowed and key in _MISSING:
            changes[key] = _MISSING[key]
        elif key == "depths" and all(type(depth) is int for depth in value or [None]):
            changes[key] = [min(depth, 2) for depth in value]
        elif re.search("layer.*types?$", key) and type(value) is list and len(set(map(str, value))) <= 2:
            if len(value) == settings.get("num_hidden_layers"):
                changes[key] = [value[0], next((kind for kind in value if kind != value[0]), value[0])]
        elif key == "rope_parameters" and is_narrowed and value and _has_rope_sections(config):
            changes[key] = value | {"mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}
    return type(config)(**changes)


def _has_rope_sections(config: Any) -> bool:
    return "mrope_section" in (getattr(config, "ignore_keys_at_rope_validation", None) or ())


def _input_choices(config: Any) -> Iterator[dict[str, Input]]:
    vision = getattr(config, "vision_config", None) or config
    channels, side = getattr(vision, "num_channels", 3), getattr(vision, "image_size", None) or 224
    fixed = [channels, *([side] * 2 if isinstance(side, int) else side)]
    pictures = [["batch", channels, "height", "width"], ["batch", *fixed]]
    for dims in pictures:
        yield _MASKED_TEXT | {"pixel_values": Input(dims)}
    yield from (_MASKED_TEXT, _TEXT)
    for dims in *pictures, ["batch", getattr(config, "num_frames", 2), *fixed]:
        yield from ({name: Input(dims)} for name in ("pixel_values", "pixel_values_videos"))
    names = "num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim"
    bins = next(filter(None, (getattr(config, name, None) for name in names)), 80)
    sounds = ["samples"], [1, "samples"], ["frames", bins], [bins, 3000], [1024, bins]
    for dims, name in itertools.product(sounds, ("input_values", "input_features")):
        yield {name: Input(["batch", *dims])}


def _whole(model: Any) -> Iterator[Candidate]:
    accepted = inspect.signature(model.forward).parameters.keys()
    for inputs in _input_choices(model.config):
        if inputs.keys() <= accepted:
            if "decoder_input_ids" in accepted:
                inputs = inputs | {"decoder_input_ids": Input(["batch", "target"], token_ids)}
            yield Candidate(model, inputs)


def _decode(model: Any, input_ids: Any, attention_mask: Any, **past: Any) -> Any:
    cache, tensors = transformers.DynamicCache(config=model.config), iter(past.values())
    for layer, (keys, values) in enumerate(zip(tensors, tensors, strict=True)):
        cache.update(keys, values, layer)
    output = model(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
    return [output.logits, *([x.keys, x.values] for x in output.past_key_values.layers)]


def _step(model: Any) -> Iterator[Candidate]:
    inputs = _TEXT | {"attention_mask": Input(["batch", lambda past, seq: past + seq], padding_mask)}
    with torch.no_grad():
        cache = model(input_ids=token_ids([1, 1]), use_cache=True).past_key_values
    for index, layer in enumerate(cache.layers):
        for kind, x in ("key", layer.keys), ("value", layer.values):
            inputs[f"past_{kind}_{index}"] = Input(["batch", x.shape[1], "past", x.shape[3]])
    yield Candidate(model, inputs, _decode)


def models(name: str) -> Iterator[Any]:
    """The model in each size, the smallest first, or the exception that building it raises."""
    model_type, _, has_cache = name.partition("+")
    class_name = _CLASSES[model_type]
    for limits in _DEPTHS | _WIDTHS, _DEPTHS, None:
        try:
            kind = getattr(transformers, class_name if isinstance(class_name, str) else class_name[0])
            config = transformers.CONFIG_MAPPING[model_type]()
            config = _smaller(config, limits) if limits else config
            if has_cache and hasattr(config, "is_decoder"):  # BERT and its kin
                config.is_decoder = True
            yield small_model(lambda: kind(config))  # noqa: B023
        except Exception as error:
            yield error


def candidates(name: str) -> Iterator[Candidate | Exception]:
    for model in models(name):
        try:
            yield from [model] if isinstance(model, Exception) else (_step if "+" in name else _whole)(model)
        except Exception as error:
            yield error
