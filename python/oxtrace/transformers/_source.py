"""The module that is traced: our own copy of a model, in evaluation mode and at least in float32."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import transformers

from oxtrace import _core
from oxtrace._errors import ArgumentError, BadValueError, ModelError, suggestion
from oxtrace._weights.storage import values_of
from oxtrace.transformers import _checkpoint, _sentences
from oxtrace.transformers._checkpoint import Missing, Repository
from oxtrace.transformers._deferred import Deferred, materialized


class Source(NamedTuple):
    model: Any
    repository: Repository | None  # where its tokenizer or processor may be
    lacks: tuple[str, ...] = ()  # what the checkpoint has and the module does not


def _tensors(model: torch.nn.Module) -> Iterator[torch.Tensor]:
    for module in model.modules():
        members = *module.parameters(recurse=False), *module.buffers(recurse=False), *vars(module).values()
        yield from (member for member in members if isinstance(member, torch.Tensor))


def _stand_in(tensor: torch.Tensor, missing: Missing | None, is_weight: bool) -> torch.Tensor:
    """A tensor that shares the other's memory or source. A small one is real, so that code can look at it."""
    is_narrow = tensor.dtype in (torch.float16, torch.bfloat16)
    is_large = is_weight and tensor.numel() * tensor.itemsize > _core.LARGEST_COPIED
    data = Deferred(missing) if missing else tensor.detach().cpu()
    if not missing and not is_large:
        data = materialized(data)
    elif is_narrow and not isinstance(data, Deferred):
        data = Deferred(values_of(data))
    data = data.float() if is_narrow else data
    return torch.nn.Parameter(data, False) if isinstance(tensor, torch.nn.Parameter) else data


def _copy(model: Any, missing: Mapping[int, Missing]) -> Any:
    weights = {id(x): key for key, x in (*model.named_parameters(), *model.named_buffers())}
    for tensor in _tensors(model):
        if tensor.is_meta and id(tensor) in weights:
            raise ModelError(f"the weight '{weights[id(tensor)]}' is on the meta device, and has no values")
    stand_ins = {id(x): _stand_in(x, missing.get(id(x)), id(x) in weights) for x in _tensors(model)}
    model = copy.deepcopy(model, stand_ins).eval()
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            part.config.return_dict = True
            if part.config._attn_implementation not in ("sdpa", "eager"):  # the others are GPU kernels
                part.set_attn_implementation("sdpa" if part._supports_sdpa else "eager")
    return model


def _named_class(given: Any) -> Any:
    if isinstance(given, str) and not hasattr(transformers, given):
        raise BadValueError(f"transformers has no class {given}{suggestion(given, dir(transformers))}")
    kind = getattr(transformers, given) if isinstance(given, str) else given
    if kind is not None and not hasattr(kind, "from_pretrained"):
        raise ArgumentError(f"`model_class` is a model class of transformers, not {given!r}")
    return kind


def _open_checkpoint(model_class: Any, repository: Repository) -> Source:
    head, lacks = None, []
    try:
        head = None if model_class else _sentences.read_head(repository)
    except _sentences.UnknownStep as error:
        lacks.append(f"the model has no output '{_sentences.NAME}': {error}")
    is_of_sentences = bool(head or lacks)
    model, missing = _checkpoint.load(repository, model_class, is_headless=is_of_sentences)
    # BERT's pooler is optional. Beside a sentence's embedding it was not trained, and looks like that.
    pooler = "add_pooling_layer" in inspect.signature(type(model)).parameters and getattr(
        model, "pooler", None
    )
    if pooler and (is_of_sentences or any(id(x) in missing for x in pooler.parameters())):
        model.pooler = None
    if head is not None:
        model.add_module(_sentences.NAME, head)
    return Source(_copy(model, missing), repository, tuple(lacks))


def open_source(source: Any, model_class: Any, revision: str | None, trust_remote_code: bool) -> Source:
    if isinstance(source, str | os.PathLike):
        kind = _named_class(model_class)
        return _open_checkpoint(kind, _checkpoint.repository(source, revision, trust_remote_code))
    if not isinstance(source, transformers.PreTrainedModel):
        raise ArgumentError(
            f"the source is a hub name, a folder or a model of transformers, not {type(source).__name__}"
        )
    if model_class is not None:
        raise ArgumentError("`model_class` is for a hub name or a folder; a model object has its class")
    origin = (
        Repository(source.name_or_path, revision, trust_remote_code, True) if source.name_or_path else None
    )
    return Source(_copy(source, {}), origin)
