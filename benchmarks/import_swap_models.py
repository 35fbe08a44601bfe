"""The files that import_swap.py swaps, and how to build a small model from each."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple


class Recipe(NamedTuple):
    """`inputs` are guesses at the arguments: arrays, or shapes without the batch. The first to run counts."""

    module: str
    name: str
    keywords: dict[str, Any]
    inputs: list[dict[str, Any]]

    def build(self) -> Any:
        return getattr(importlib.import_module(self.module), self.name)(**self.keywords)


_SMALL = "atto femto pico nano xxs tiny _t_ xs 0_5 b0 s0 18 11 26 small _s 50"


def _images(*sides: int) -> list[dict[str, list[int]]]:
    return [{"_x": [3, side, side]} for side in sides]


def _smallest_first(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: [hint not in f"{name}_" for hint in _SMALL.split()])[:2]


def _timm(file: str) -> Iterator[Recipe]:
    import timm

    for name in _smallest_first(timm.list_models(module=file.rpartition(".")[2])):
        shape = list(getattr(timm.get_pretrained_cfg(name), "input_size", (3, 224, 224)))
        yield Recipe(file, name, {}, [*_images(64), {"_x": shape}])


def _torchvision(file: str) -> Iterator[Recipe]:
    from torchvision import models

    inputs = [*_images(96, 224, 299), {"_x": [3, 4, 32, 32]}, {"_x": [3, 128, 128], "_y": [3, 128, 128]}]
    names = [name for name in models.list_models() if models.get_model_builder(name).__module__ == file]
    for name in _smallest_first(names):
        takes = inspect.signature(models.get_model_builder(name)).parameters
        yield Recipe(file, name, {"weights_backbone": None} if "weights_backbone" in takes else {}, inputs)


def _from_zoo(candidates: Iterator[Any], keywords: Callable[[Any], dict[str, Any]]) -> Iterator[Recipe]:
    from zoo.case import SIZES, Candidate

    for candidate in candidates:
        if isinstance(candidate, Candidate) and candidate.call is Candidate._field_defaults["call"]:
            kind, inputs = type(candidate.model), candidate.inputs.items()
            feeds = {name: x.fill(x.shape(lambda size: SIZES[size][0])).numpy() for name, x in inputs}
            yield Recipe(kind.__module__, kind.__name__, keywords(candidate.model.config), [feeds])


def _transformers(file: str) -> Iterator[Recipe]:
    from transformers.models.auto.configuration_auto import model_type_to_module_name
    from zoo import from_transformers

    for name in from_transformers.names():
        if "+" not in name and file.endswith(f".modeling_{model_type_to_module_name(name)}"):
            yield from _from_zoo(from_transformers.candidates(name), lambda config: {"config": config})


def _diffusers(file: str) -> Iterator[Recipe]:
    from zoo import from_diffusers

    def keywords(config: Any) -> dict[str, Any]:
        return {key: value for key, value in config.items() if key[0] != "_"}

    for name, kind in vars(importlib.import_module(file)).items():
        if name in from_diffusers.names() and kind.__module__ == file:
            yield from _from_zoo(from_diffusers.candidates(name), keywords)
    yield from _classes(file)


def _factories(file: str) -> Iterator[Recipe]:
    """For a file that has a function for each size of its network."""
    module = importlib.import_module(file)
    names = [name for name in getattr(module, "__all__", ()) if inspect.isfunction(getattr(module, name, 0))]
    for name in _smallest_first(names):
        yield Recipe(file, name, {}, _images(32, 224, 299, 331))


_ARGUMENTS = {
    1: "upscale scale",
    2: "depth num_layers n_layers layers heads num_heads spatial_dims num_res_blocks num_blocks",
    3: "in_channels out_channels in_chans channels in_ch out_ch",
    8: "patch_size dim_head attention_head_dim frames",
    10: "num_classes",
    32: "dim embed_dim hidden_size hidden_dim d_model embedding_dim query_dim input_channels num_features",
    64: "image_size img_size mlp_dim intermediate_dim seq_len",
}
_ARGUMENTS = {name: value for value, names in _ARGUMENTS.items() for name in names.split()}


def _classes(file: str) -> Iterator[Recipe]:
    """The file's last classes, which are the outermost, with small numbers for the arguments they need."""
    import torch

    members = vars(importlib.import_module(file)).items()
    inputs = [*_images(64), *({"_x": shape} for shape in ([1, 64, 64], [16, 32], [32, 16], [1, 640], [640]))]
    inputs += [{"_x": [32, 8, 8]}, {"_x": [3, 8, 64, 64]}, {"_x": [1, 32, 32, 32]}]
    own = [(name, kind) for name, kind in members if isinstance(kind, type) and kind.__module__ == file]
    for name, kind in [(name, kind) for name, kind in own if issubclass(kind, torch.nn.Module)][:-4:-1]:
        parameters = inspect.signature(kind.__init__).parameters.values()
        needed = [p.name for p in parameters if p.default is p.empty and p.name in _ARGUMENTS]
        yield Recipe(file, name, {name: _ARGUMENTS[name] for name in needed}, inputs)


class Library(NamedTuple):
    files: str  # a pattern for paths in the package
    recipes: Callable[[str], Iterator[Recipe]]
    swapped: str  # a regular expression for the modules whose imports are changed
    common: str  # what all files import, so that it is imported once


LIBRARIES = {
    "torchvision": Library("models/**/*.py", _torchvision, r"torchvision\.(models|ops)", "torchvision"),
    "timm": Library("models/*.py", _timm, r"timm\.(models|layers)", "timm"),
    "transformers": Library(
        "models/*/modeling_*.py", _transformers, "transformers", "transformers.models.llama.modeling_llama"
    ),
    "diffusers": Library("models/**/*.py", _diffusers, "diffusers", "diffusers.models.modeling_utils"),
    "pytorchcv": Library("models/*.py", _factories, "pytorchcv", "pytorchcv"),
    "spandrel": Library("architectures/*/__arch/*.py", _classes, "spandrel", "spandrel"),
    "vit_pytorch": Library("*.py", _classes, "vit_pytorch", "vit_pytorch"),
}


def files_of(library: str) -> list[str]:
    """The module names of the library's files that define a torch module. Nothing is imported."""
    if (spec := importlib.util.find_spec(library)) is None:
        return []
    root = Path(spec.origin).parent
    return [
        ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for path in sorted(root.glob(LIBRARIES[library].files))
        if path.name[0] != "_" and "quantization" not in path.parts and b"nn.Module)" in path.read_bytes()
    ]
