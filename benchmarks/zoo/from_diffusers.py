"""The denoisers, autoencoders and adapters of diffusers' main pipelines."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import diffusers
import torch

from zoo.case import Candidate, Input, padding_mask, small_model, token_ids

diffusers.logging.set_verbosity(diffusers.logging.CRITICAL)

# Each model gets those of these settings that it takes, and then its own.
_SETTINGS = {
    **dict.fromkeys(["num_layers", "num_single_layers", "num_refiner_layers", "layers_per_block"], 1),
    **dict.fromkeys(["num_mmdit_layers", "num_single_dit_layers", "num_res_blocks"], 1),
    **dict.fromkeys(["num_attention_heads", "num_cross_attention_heads", "num_kv_heads"], 2),
    **dict.fromkeys(["in_channels", "out_channels", "latent_channels", "norm_num_groups", "groups"], 4),
    **dict.fromkeys(["attention_head_dim", "cross_attention_head_dim", "sample_size"], 16),
    **dict.fromkeys(["cross_attention_dim", "joint_attention_dim", "caption_channels", "text_dim"], 32),
    **dict.fromkeys(["caption_projection_dim", "pooled_projection_dim", "text_embed_dim", "ffn_dim"], 32),
    **dict.fromkeys(["time_embed_dim", "hidden_size", "cap_feat_dim", "encoder_hid_dim"], 32),
    **dict.fromkeys(["axes_dims_rope", "rope_axes_dim", "axes_dim_rope"], (4, 6, 6)),
}


def _blocks(down: tuple[str, str], up: tuple[str, str]) -> dict[str, Any]:
    return {"down_block_types": down, "up_block_types": up, "block_out_channels": (16, 32)}


def _unet(kind: str, attention: str = "CrossAttn") -> dict[str, Any]:
    down, up = f"DownBlock{kind}", f"UpBlock{kind}"
    return _blocks((attention + down, down), (up, attention + up))


_VAE = _blocks(("DownEncoderBlock2D",) * 2, ("UpDecoderBlock2D",) * 2)
_NARROW = {"block_out_channels": (8, 8, 8, 8)}
_UNET_2D = _unet("2D") | {"num_attention_heads": None, "attention_head_dim": 2}

_IMAGE = Input(["batch", 4, "rows", "columns"])
_PICTURE = Input(["batch", 4, "height", "width"])
_VIDEO = Input(["batch", 4, "clip", "rows", "columns"])
_FRAMES = Input(["batch", "clip", 4, "rows", "columns"])
_VECTOR = Input(["batch", 32])
_STEP = {"timestep": Input(["batch"], token_ids)}
_PROMPTED = _STEP | {"encoder_hidden_states": Input(["batch", "seq", 32])}
_MASKED = _PROMPTED | {"encoder_attention_mask": Input(["batch", "seq"], padding_mask)}
_TOKENS = {"hidden_states": Input(["batch", "frames", 4])}
_POSITIONS = {"img_ids": Input(["frames", 3]), "txt_ids": Input(["seq", 3])}
_POOLED = {"pooled_projections": _VECTOR}


def _qwen_image(model: Any, hidden_states: torch.Tensor, **inputs: Any) -> Any:
    _, rows, columns, _ = hidden_states.shape
    return model(hidden_states.flatten(1, 2), img_shapes=[[(1, rows, columns)]], **inputs)


def _ltx_video(model: Any, hidden_states: torch.Tensor, **inputs: Any) -> Any:
    sizes = dict(zip(("num_frames", "height", "width"), hidden_states.shape[2:], strict=True))
    return model(hidden_states.flatten(2).mT, **sizes, **inputs)


# Settings, inputs, and how to call it if that takes more than the inputs.
_MODELS: dict[str, tuple[Any, ...]] = {
    "UNet1DModel": (
        {"in_channels": 2, "out_channels": 2, "extra_in_channels": 64, "block_out_channels": (32, 32, 64)},
        {"sample": Input(["batch", 2, "height"]), "timestep": Input([1], token_ids)},
    ),
    "UNet2DModel": (_unet("2D", "Attn"), {"sample": _IMAGE} | _STEP),
    "UNet2DConditionModel": (_UNET_2D, {"sample": _IMAGE} | _MASKED),
    "UNet3DConditionModel": (
        _unet("3D") | {"num_attention_heads": None, "attention_head_dim": 8},
        {"sample": _VIDEO} | _PROMPTED,
    ),
    "UNetMotionModel": (
        _unet("Motion") | {"motion_num_attention_heads": 2},
        {"sample": _VIDEO, "encoder_hidden_states": Input([lambda batch, clip: batch * clip, "seq", 32])}
        | _STEP,
    ),
    "UNetSpatioTemporalConditionModel": (
        _unet("SpatioTemporal")
        | {"block_out_channels": (32, 32), "addition_time_embed_dim": 8}
        | {"projection_class_embeddings_input_dim": 24},
        {"sample": _FRAMES, "added_time_ids": Input(["batch", 3])} | _PROMPTED,
    ),
    "Kandinsky3UNet": (
        {"block_out_channels": (32, 64), "time_embedding_dim": 32, "layers_per_block": 2},
        {"sample": _IMAGE} | _MASKED,
    ),
    "ControlNetModel": (
        _UNET_2D | {"conditioning_embedding_out_channels": (8,)},
        {"sample": _IMAGE, "controlnet_cond": Input(["batch", 3, "rows", "columns"])} | _PROMPTED,
    ),
    "T2IAdapter": ({"channels": [8, 16, 16]}, {"x": _PICTURE}),
    "PriorTransformer": (
        {"embedding_dim": 32, "num_embeddings": 7},
        _STEP
        | {"hidden_states": _VECTOR, "proj_embedding": _VECTOR}
        | {"encoder_hidden_states": Input(["batch", 7, 32])},
    ),
    "DiTTransformer2DModel": (
        {},
        {"hidden_states": Input(["batch", 4, "rows", "rows"]), "class_labels": _STEP["timestep"]} | _STEP,
    ),
    "PixArtTransformer2DModel": ({"use_additional_conditions": False}, {"hidden_states": _IMAGE} | _MASKED),
    "SD3Transformer2DModel": ({}, {"hidden_states": _IMAGE} | _PROMPTED | _POOLED),
    "FluxTransformer2DModel": ({}, _TOKENS | _PROMPTED | _POOLED | _POSITIONS),
    "Flux2Transformer2DModel": ({"guidance_embeds": False}, _TOKENS | _PROMPTED | _POSITIONS),
    "SanaTransformer2DModel": ({}, {"hidden_states": _IMAGE} | _MASKED),
    "AuraFlowTransformer2DModel": ({}, {"hidden_states": _IMAGE} | _PROMPTED),
    "Lumina2Transformer2DModel": ({}, {"hidden_states": _IMAGE} | _MASKED),
    "CogView4Transformer2DModel": (
        {"rope_axes_dim": (256, 256), "condition_dim": 8},
        {"hidden_states": _IMAGE}
        | _PROMPTED
        | dict.fromkeys(["original_size", "target_size", "crop_coords"], Input(["batch", 2])),
    ),
    "QwenImageTransformer2DModel": (
        {},
        {"hidden_states": Input(["batch", "rows", "columns", 4])} | _PROMPTED,
        _qwen_image,
    ),
    "CogVideoXTransformer3DModel": (
        {"sample_width": 8, "sample_height": 8, "sample_frames": 9},
        {"hidden_states": _FRAMES, "encoder_hidden_states": Input(["batch", 226, 32])} | _STEP,
    ),
    "WanTransformer3DModel": ({}, {"hidden_states": _VIDEO} | _PROMPTED),
    "HunyuanVideoTransformer3DModel": (
        {"guidance_embeds": False},
        {"hidden_states": _VIDEO} | _MASKED | _POOLED,
    ),
    "LTXVideoTransformer3DModel": ({}, {"hidden_states": _VIDEO} | _MASKED, _ltx_video),
    "MochiTransformer3DModel": ({}, {"hidden_states": _VIDEO} | _MASKED),
    "LatteTransformer3DModel": (
        {"patch_size": 2, "norm_type": "ada_norm_single", "num_embeds_ada_norm": 100, "video_length": 3},
        {"hidden_states": Input(["batch", 4, 3, "rows", "columns"])} | _PROMPTED,
    ),
    "AutoencoderKL": (_VAE, {"sample": _IMAGE}),
    "AutoencoderKLTemporalDecoder": ({"block_out_channels": (32,)}, {"sample": _IMAGE}),
    "VQModel": (_VAE, {"sample": _IMAGE}),
    "AutoencoderTiny": (
        {"encoder_block_out_channels": (8,) * 4, "decoder_block_out_channels": (8,) * 4},
        {"sample": _PICTURE},
    ),
    "AutoencoderDC": (
        {"attention_head_dim": 8}
        | {
            f"{half}_{name}": value
            for half in ("encoder", "decoder")
            for name, value in [
                ("block_types", ("ResBlock", "EfficientViTBlock")),
                ("block_out_channels", (16, 16)),
                ("layers_per_block", (1, 1)),
                ("qkv_multiscales", ((), (5,))),
            ]
        },
        {"sample": _IMAGE},
    ),
    "AutoencoderOobleck": (
        {"encoder_hidden_size": 8, "decoder_channels": 8, "decoder_input_channels": 4}
        | {"downsampling_ratios": [2, 4], "channel_multiples": [1, 2]},
        {"sample": Input(["batch", 2, "samples"])},
    ),
    "AutoencoderKLWan": ({"base_dim": 8}, {"sample": _VIDEO}),
    "AutoencoderKLCogVideoX": (_NARROW, {"sample": _VIDEO}),
    "AutoencoderKLHunyuanVideo": (_NARROW, {"sample": _VIDEO}),
    "AutoencoderKLLTXVideo": (
        _NARROW
        | {"decoder_block_out_channels": (8,) * 4, "patch_size": 1}
        | dict.fromkeys(["layers_per_block", "decoder_layers_per_block"], (1,) * 5),
        {"sample": _VIDEO},
    ),
}


def names() -> list[str]:
    return list(_MODELS)


def candidates(name: str) -> Iterator[Candidate]:
    kind = getattr(diffusers, name)
    own, inputs, *call = _MODELS[name]
    accepted = inspect.signature(kind).parameters
    settings = {key: value for key, value in (_SETTINGS | own).items() if key in accepted}
    yield Candidate(small_model(functools.partial(kind, **settings)), inputs, *call)
