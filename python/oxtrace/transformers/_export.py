"""`export`: a model, made fast, in a folder with all that running it needs."""

from __future__ import annotations

import contextlib
import gc
import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import transformers

from oxtrace import _core, _graph
from oxtrace._derive.precision import Kept
from oxtrace._errors import BadValueError
from oxtrace._graph import Graph
from oxtrace._io.progress import is_watched
from oxtrace.transformers import _folder, _genai
from oxtrace.transformers._checkpoint import Repository, first_line, quietly
from oxtrace.transformers._encoder import Shapes
from oxtrace.transformers._source import open_source
from oxtrace.transformers._trace import trace_model

_VOCABULARIES = ["vocab*.txt", "*vocab*.json", "merges.txt", "*.model", "*.spm", "*.tiktoken", "tekken.json"]
_PROCESSOR_FILES = [
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "normalizer.json", "bpe.codes"),
    *("*processor_config.json", "chat_template.*", "additional_chat_templates/*.jinja", *_VOCABULARIES),
]


class ExportWarning(UserWarning):
    """The model was exported, and its folder lacks something that it usually has."""

    __module__ = "oxtrace.transformers"


@contextlib.contextmanager
def _stages() -> Iterator[Callable[[str], object]]:
    """Gives a function that shows what is being done, where someone can see it. Writing has its own bar."""
    from tqdm.auto import tqdm  # type: ignore[import-untyped,unused-ignore]

    with tqdm(bar_format="{desc}", leave=False, disable=not is_watched()) as line:
        yield line.set_description_str


@contextlib.contextmanager
def _collecting_only_new_objects() -> Iterator[None]:
    """One pass of the garbage collector over all of torch and transformers takes as long as tracing does."""
    with contextlib.ExitStack() as undo:
        if not gc.get_freeze_count():  # else the program has done so, for its own reasons
            gc.freeze()
            undo.callback(gc.unfreeze)
        yield


def _copy_processor(origin: Repository, folder: Path) -> None:
    """The files as they are, which needs none of the packages that a processor would import."""
    source = Path(origin.name)
    if not source.is_dir():
        options = {"revision": origin.revision, "allow_patterns": _PROCESSOR_FILES}
        source = Path(huggingface_hub.snapshot_download(origin.name, **options))
    for path in {path for pattern in _PROCESSOR_FILES for path in source.glob(pattern) if path.is_file()}:
        target = folder / path.relative_to(source)
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, target)
    if _has_an_old_tokenizer(folder):
        with contextlib.suppress(ImportError, ValueError), quietly():  # the copies serve transformers anyway
            transformers.AutoTokenizer.from_pretrained(origin.name, **origin.options).save_pretrained(folder)


def _has_an_old_tokenizer(folder: Path) -> bool:
    """Runtimes need a `tokenizer.json`, and a config that names its class."""
    if not (folder / "tokenizer.json").exists():
        return any(any(folder.glob(pattern)) for pattern in _VOCABULARIES)
    config = folder / "tokenizer_config.json"
    return not config.exists() or b'"tokenizer_class"' not in config.read_bytes()


def _write_companions(model: Any, origin: Repository | None, processor: Any, folder: Path) -> Iterator[str]:
    """Yields what is missing."""
    model.config.to_json_file(folder / "config.json")
    if model.can_generate():
        model.generation_config.to_json_file(folder / "generation_config.json")
    if processor is not None:
        processor.save_pretrained(folder)
    elif origin is not None:
        try:
            _copy_processor(origin, folder)
        except (OSError, ValueError) as error:
            if not origin.is_of_an_object:
                raise
            yield f"the tokenizer or processor of '{origin.name}' was not found ({first_line(error)})"


def _check_folder(folder: Path, is_source: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"cannot export to '{folder}', which is not a folder")
    holds_weights = any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
    if holds_weights and (folder / "config.json").exists() and not is_source:
        raise BadValueError(f"'{folder}' holds another checkpoint, whose config an export would replace")


def _check_options(quantize: Any, block_size: Any, dtype: Any, target: Any, keep: list[Kept]) -> None:
    """Before the download, by trying them on a graph of one node."""
    if block_size is not None and quantize is None:
        raise BadValueError("`block_size` is an option of quantization, so it needs `quantize`")
    if keep and quantize is None and dtype is None:
        raise BadValueError("`keep` lists what is not converted, so it needs `quantize` or `dtype`")
    with _graph.trace() as g:
        x = g.input("x", np.float32, [1, 64])
        g.output("y", x @ g.parameter("weight", np.ones((64, 64), np.float32)))
    _derived(g, quantize, block_size, dtype, target, [], [])


def _needs_float32(model: Any, graph: Graph, dtype: Any) -> list[Kept]:
    """The modules that transformers itself keeps in float32, as T5's `wo`, whose results overflow."""
    name = "float32" if dtype is None else _core.as_dtype(dtype).name
    scopes = sorted({node.scope for node in graph.nodes}) if name != "float32" else []

    def named(modules: Iterable[str] | None) -> list[Kept]:
        endings = tuple(f".{module.removesuffix('.weight')}" for module in modules or ())
        return [scope for scope in scopes if f".{scope.replace('/', '.')}".endswith(endings)]

    large = named(model._keep_in_fp32_modules) if name == "float16" else []
    if large:
        large.append("Add")  # in torch, a sum with such a result is float32 too
    return [*named(model._keep_in_fp32_modules_strict), *large]


def _derived(
    graph: Graph, quantize: Any, block_size: Any, dtype: Any, target: Any, keep: list[Kept], wide: list[Kept]
) -> Graph:
    if quantize is not None:
        graph = graph.quantize(quantize, block_size=block_size, keep=keep)
    if dtype is not None:  # casting a whole cache in and out would cost more than a token does
        has_cache = any(name.startswith("present.") for name in graph.outputs)
        graph = graph.to(dtype, keep=keep + wide, keep_io=not has_cache)
    return graph.optimize(target)


def export(
    source: str | os.PathLike[str] | Any,
    folder: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    dtype: Any = None,
    target: str = "onnxruntime",
    block_size: int | None = None,
    keep: Kept | Iterable[Kept] = (),
    processor: Any = None,
    inputs: Shapes | None = None,
    model_class: type | str | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    guards: bool = True,
) -> None:
    """Writes `model.onnx` with its config, its tokenizer or processor, and `genai_config.json`.

    The model is `trace(source)`, after `quantize(quantize, block_size=block_size)`, `to(dtype)` and
    `optimize(target)`. The first two leave the ops and scopes in `keep` as they are. `processor` is a
    tokenizer or processor to write in place of the source's. The other options are those of `trace`. If it
    fails, the folder is as it was. An `ExportWarning` tells what the folder lacks, and why.
    """
    folder = Path(folder).resolve()
    is_source = isinstance(source, str | os.PathLike) and Path(source).resolve() == folder
    _check_folder(folder, is_source)
    keep = [keep] if isinstance(keep, Kept) else list(keep)
    _check_options(quantize, block_size, dtype, target, keep)
    with _folder.replacing(folder) as new, _stages() as show, _collecting_only_new_objects():
        show("Loading")
        model, origin, lost = open_source(source, model_class, revision, trust_remote_code)
        show(f"Tracing {type(model).__name__}")
        traced = trace_model(model, inputs, guards=guards)
        show("Optimizing")
        graph = _derived(
            traced, quantize, block_size, dtype, target, keep, _needs_float32(model, traced, dtype)
        )
        show("Writing")
        # A checkpoint's own folder has these already.
        lacks = [*lost, *(() if is_source else _write_companions(model, origin, processor, new))]
        if model.can_generate() and (obstacle := _genai.obstacle(graph)):
            lacks.append(f"onnxruntime-genai cannot run {type(model).__name__}: {obstacle}")
        elif model.can_generate():
            graph = _genai.write_files(model, traced, graph, new)
            if settings := _genai.lost_settings(model.generation_config):
                lacks.append(f"onnxruntime-genai will pick other tokens: it has no {', '.join(settings)}")
        graph.metadata[_folder.FILES_KEY] = _folder.checksums(new)
        graph.save(new / _folder.MODEL, external_data=(new / _folder.GENAI_MODEL).exists() or None)
    for lack in lacks:
        warnings.warn(lack, ExportWarning, stacklevel=2)
