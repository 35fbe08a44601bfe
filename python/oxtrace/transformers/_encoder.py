"""Any model without a cache: which inputs it takes, and its outputs by name."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from oxtrace import _core
from oxtrace._errors import TraceError, suggestion
from oxtrace._graph import Graph
from oxtrace.torch import wrap
from oxtrace.transformers import _sentences
from oxtrace.transformers._decoder import is_language_model, positions, without_rotary_state

Shapes = Mapping[str, Sequence[Any]]

# Sizes at which a layout is tried. They differ, so that no model takes one axis for another.
_PROBED = {"batch": 2, "images": 3, "choices": 4, "sequence": 7, "target": 5, "samples": 16000, "frames": 104}
# Each branch on a size runs the model again. Past this, the config's size of image makes the better graph.
_MOST_CALLS = 24


def _text(model: Any, accepted: Any) -> Iterator[Shapes]:
    config = model.config.get_text_config()
    has_choices = type(model).__name__.endswith("MultipleChoice")
    shape = ["batch", "choices", "sequence"] if has_choices else ["batch", "sequence"]
    names = ["input_ids", "attention_mask"]
    if getattr(config, "type_vocab_size", 0) > 1:
        names.append("token_type_ids")
    shapes: dict[str, Any] = dict.fromkeys(names, shape) | {"bbox": [*shape, 4]}
    if kinds := getattr(config, "type_vocab_sizes", None):  # a table's row, column and so on, in TAPAS
        shapes["token_type_ids"] = [*shape, len(kinds)]
    if depth := getattr(config, "max_depth", None):  # each token's path through a page, in MarkupLM
        shapes |= dict.fromkeys(["xpath_tags_seq", "xpath_subs_seq"], (*shape, depth))
    yield {name: shapes[name] for name in shapes if name in accepted}


def _part(config: Any, *names: str) -> Any:
    return next((getattr(config, name) for name in names if getattr(config, name, None)), config)


def _image_size(model: Any) -> list[int]:
    size = getattr(_part(model.config, "vision_config", "encoder"), "image_size", None) or 224
    return [size, size] if isinstance(size, int) else list(size)[-2:]


def _images(model: Any, accepted: Any) -> Iterator[Shapes]:
    config = _part(model.config, "vision_config", "encoder")
    name = "pixel_values" if "pixel_values" in accepted else "pixel_values_videos"
    frames = getattr(config, "num_frames", None) or getattr(config, "frames_per_clip", None)
    batches = ["images", "batch"] if "input_ids" in accepted else ["batch"]
    if "spatial_shapes" in accepted:  # SigLIP 2 takes patches, and the rows and columns that they came from
        patches = [batches[0], "patches"]
        mask = "pixel_attention_mask" if "pixel_attention_mask" in accepted else "attention_mask"
        features = config.num_channels * config.patch_size**2
        yield {name: [*patches, features], mask: patches, "spatial_shapes": [batches[0], 2]}
        return
    for batch, clip, size in itertools.product(
        batches, [[frames], []] if frames else [[]], [["height", "width"], _image_size(model)]
    ):
        pixels = {name: [batch, *clip, getattr(config, "num_channels", 3), *size]}
        if "pixel_mask" in accepted:  # the processor pads a batch to its largest image
            yield pixels | {"pixel_mask": [batch, *size]}
        yield pixels


def _sounds(model: Any, accepted: Any) -> Iterator[Shapes]:
    config = _part(model.config, "audio_config", "encoder_config", "encoder")
    name = "input_values" if "input_values" in accepted else "input_features"
    keys = "num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", "input_size"
    bins = next(filter(None, (getattr(config, key, None) for key in keys)), 80)
    if hasattr(config, "spec_size"):  # CLAP takes spectrograms as images
        yield {name: ["sounds" if "input_ids" in accepted else "batch", 1, "frames", bins]}
        return
    # A model that normalizes over time was trained without a mask, and its feature extractor gives none.
    is_masked = "attention_mask" in accepted and getattr(config, "feat_extract_norm", None) != "group"
    for shape in ["samples"], ["frames", bins]:
        yield {name: ["batch", *shape]} | ({"attention_mask": ["batch", shape[0]]} if is_masked else {})
    yield {name: ["batch", getattr(config, "audio_channels", 1), "samples"]}
    yield {name: ["batch", bins, "frames"]}
    if positions := getattr(config, "max_source_positions", None):
        yield {name: ["batch", bins, 2 * positions]}
    if length := vars(config).get("max_length"):
        yield {name: ["batch", length, bins]}


_KINDS = [
    (_text, {"input_ids"}),
    (_images, {"pixel_values", "pixel_values_videos"}),
    (_sounds, {"input_values", "input_features"}),
]


def _layouts(model: Any) -> list[Shapes]:
    """The inputs that the model may take, the most general first."""
    accepted = inspect.signature(model.forward).parameters
    kinds = [list(kind(model, accepted)) for kind, names in _KINDS if not names.isdisjoint(accepted)]
    if not kinds:
        raise TraceError(f"it takes '{model.main_input_name}', not text, images or sound; pass `inputs`")
    if "decoder_input_ids" in accepted:
        target: Shapes = {"decoder_input_ids": ["batch", "target"]}
        kinds.append([target] if model.can_generate() else [{}, target])
    return [dict(item for part in parts for item in part.items()) for parts in itertools.product(*kinds)]


def _named(value: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path or "output", value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named(item, f"{path}.{key}" if path else str(key))


class _TooManyBranches(BaseException):
    """It passes through `wrap`, which would take an Exception for a side of a branch that fails."""


def _call(model: Any, calls: Iterator[Any], /, **inputs: Any) -> dict[str, torch.Tensor]:
    if next(calls, None) is None:
        raise _TooManyBranches
    accepted = inspect.signature(model.forward).parameters
    if "use_cache" in accepted:
        inputs["use_cache"] = False
    if inputs.keys() - {"attention_mask", "token_type_ids", "use_cache"} == {"input_ids"}:
        without_rotary_state(model, inputs["input_ids"].shape[-1])
    if is_language_model(model) and "position_ids" in accepted and "attention_mask" in inputs:
        mask = inputs["attention_mask"]
        ids = inputs.get("input_ids", -mask)  # embeddings stand for no padding token
        inputs.setdefault("position_ids", positions(model, ids, mask))
    outputs = dict(_named(model(**inputs)))
    if isinstance(head := getattr(model, _sentences.NAME, None), _sentences.SentenceHead):
        states = outputs["last_hidden_state"]
        outputs[_sentences.NAME] = head(
            states, inputs.get("attention_mask", states.new_ones(states.shape[:2]))
        )
    return outputs


def _traced(model: Any, shapes: Shapes, new_trace: Callable[[], Graph], is_optional: bool = False) -> Graph:
    floats = np.float64 if model.dtype == torch.float64 else np.float32
    calls = iter(range(_MOST_CALLS)) if is_optional else itertools.count()
    with new_trace() as g:
        inputs = {}
        for name, shape in shapes.items():
            dims = [_core.Dim(x, min=1) if isinstance(x, str) else x for x in shape]
            is_integer = name.endswith(("_ids", "_mask", "_shapes", "_seq", "bbox"))
            inputs[name] = g.input(name, np.int64 if is_integer else floats, dims)
        for name, output in wrap(functools.partial(_call, model, calls))(**inputs).items():
            g.output(name, output)
    return g


def _is_unread(graph: Graph, name: str) -> bool:
    return name in graph.inputs and all(node.op_type == "Shape" for node in graph.inputs[name].users)


def _check_all_are_read(model: Any, graph: Graph) -> None:
    """A `forward` swallows a misspelt name in its `**kwargs`."""
    accepted = list(inspect.signature(model.forward).parameters)
    for name in graph.inputs:
        if name not in accepted and _is_unread(graph, name):
            raise TraceError(f"it takes no input '{name}'{suggestion(name, accepted)}")


def trace_encoder(model: Any, shapes: Shapes | None, new_trace: Callable[[], Graph]) -> Graph:
    layouts = _layouts(model) if shapes is None else [shapes]
    if len(layouts) == 1:
        graph = _traced(model, layouts[0], new_trace)
        _check_all_are_read(model, graph)
        return graph
    height, width = _image_size(model)
    sizes = _PROBED | {"height": 2 * height, "width": 3 * width}
    misfits, refusal = [], None
    for layout in layouts:
        # With symbols alone, a model for one size of image would trace too, and fail on the others.
        fixed = {name: [sizes.get(size, size) for size in shape] for name, shape in layout.items()}
        try:
            if _is_unread(_traced(model, fixed, new_trace), "pixel_mask"):  # its processor may give none
                continue
        except Exception as error:
            misfits.append(f"with {fixed}: {error}")
            continue
        try:
            return _traced(model, layout, new_trace, any("width" in shape for shape in layout.values()))
        except _TooManyBranches:
            refusal = TraceError("it branches too often on the size of an image; fix that with `inputs`")
        except TraceError as error:
            refusal = error
    raise refusal or TraceError(f"none of the usual inputs can be traced, so pass `inputs`; {misfits[0]}")
