"""A model from a folder or the hub, built by transformers' loader while the weights stay in their files."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from oxtrace import _core
from oxtrace._errors import MissingFileError, ModelError, TraceError
from oxtrace._weights.safetensors import Unreadable, read_checkpoint
from oxtrace.transformers._deferred import Deferred

# A config could name kernels on the hub, which are code from a repository too.
_PLAIN = {"attn_implementation": None, "experts_implementation": None, "use_kernels": False}


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class Repository(NamedTuple):
    """A folder or a hub name."""

    name: str
    revision: str | None
    trust_remote_code: bool
    is_of_an_object: bool = False  # which only says that it came from there

    @property
    def options(self) -> dict[str, Any]:
        return {"revision": self.revision or "main", "trust_remote_code": self.trust_remote_code}

    def file(self, name: str) -> Path | None:
        """Downloads it if need be. None if the repository has no such file."""
        path = transformers.utils.cached_file(
            self.name, name, revision=self.revision, _raise_exceptions_for_missing_entries=False
        )
        return Path(path) if path else None


def repository(source: str | os.PathLike[str], revision: str | None, trust_remote_code: bool) -> Repository:
    name = os.fspath(source)
    if os.path.isfile(name):
        raise ModelError(f"'{name}' is a file; pass the folder that holds the model's config.json")
    if os.path.isdir(name) and not os.path.isfile(os.path.join(name, "config.json")):
        raise MissingFileError(
            f"the folder '{name}' has no config.json, so it holds no model of transformers"
        )
    if not os.path.isdir(name) and not (
        isinstance(source, str) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
    ):
        raise MissingFileError(f"there is no folder '{name}'")
    return Repository(name, revision, bool(trust_remote_code))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' reports and bars: nothing is read yet, and what matters is raised."""
    logging = transformers.utils.logging
    verbosity, hook = logging.get_verbosity(), logging.set_tqdm_hook(_hidden_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _hidden_bar(factory: Any, args: Any, kwargs: Any) -> Any:
    return factory(*args, **kwargs | {"disable": True})


def _class_of(source: Repository, config: Any, chosen: Any, is_headless: bool) -> Any:
    """The class that the checkpoint was saved from, unless the caller has chosen one."""
    if chosen is None:
        name = next(iter(config.architectures or ()), None)
        name = None if is_headless and re.search("For[A-Z]|LMHead", name or "") else name
        own = [auto for auto, to in getattr(config, "auto_map", {}).items() if str(to).endswith(f".{name}")]
        if own and source.trust_remote_code:
            chosen = getattr(transformers, own[0])
        elif name and (chosen := getattr(transformers, name, None)) is None:
            hint = "; to run the repository's own code, pass trust_remote_code=True"
            raise ModelError(f"transformers has no class {name}{hint if own else '; pass `model_class`'}")
        chosen = chosen or transformers.AutoModel
    if not issubclass(chosen, transformers.PreTrainedModel):
        with torch.device("meta"):
            options = {"trust_remote_code": source.trust_remote_code, "attn_implementation": "eager"}
            chosen = type(chosen.from_config(type(config).from_dict(config.to_dict()), **options))
    return chosen


def _deferred_weights(source: Repository, config: Any) -> dict[str, Deferred] | None:
    """None for a checkpoint that is loaded whole: a pickle, a quantized one, or one with an adapter."""
    is_plain = not any(getattr(config, x, None) for x in ("quantization_config", "transformers_weights"))
    if not is_plain or config.extra_files or source.file("adapter_config.json"):
        return None
    path = source.file("model.safetensors") or source.file("model.safetensors.index.json")
    if path is None:
        return None
    if path.suffix == ".json" and not os.path.isdir(source.name):
        for shard in sorted(set(json.loads(path.read_bytes())["weight_map"].values())):
            source.file(shard)
    weights = read_checkpoint(path)
    return None if Unreadable in map(type, weights.values()) else {k: Deferred(x) for k, x in weights.items()}


def _loaded(source: Repository, kind: Any, config: Any, seed: int) -> tuple[Any, dict[str, Any]]:
    options = {"config": config, "dtype": torch.float32, "output_loading_info": True, **_PLAIN}
    options["ignore_mismatched_sizes"] = True  # which are reported below, by name
    weights = _deferred_weights(source, config)
    with torch.random.fork_rng(devices=[]), quietly():
        torch.default_generator.manual_seed(seed)
        if weights is not None:
            # A conversion that writes in place needs real tensors. transformers reports it as RuntimeError.
            with contextlib.suppress(TraceError, RuntimeError):
                model, report = kind.from_pretrained(None, state_dict=weights, **options)
                if model.can_generate() and source.file("generation_config.json"):
                    model.generation_config = transformers.GenerationConfig.from_pretrained(
                        source.name, revision=source.options["revision"]
                    )
                return model, report
        return kind.from_pretrained(source.name, **source.options, **options)  # type: ignore[no-any-return]


def _load(source: Repository, model_class: Any, is_headless: bool) -> tuple[Any, dict[int, str]]:
    config = transformers.AutoConfig.from_pretrained(source.name, **source.options)
    kind = _class_of(source, config, model_class, is_headless)
    model, report = _loaded(source, kind, config, seed=0)
    for key, stored, needed in sorted(report["mismatched_keys"]):
        raise ModelError(
            f"its weight '{key}' has the shape {list(stored)}, and its config needs {list(needed)}"
        )
    weights, missing = model.state_dict(keep_vars=True), set(report["missing_keys"])
    # transformers does not report these. Some it computes, like a table of sines, and some it draws.
    excused = "|".join(model._keys_to_ignore_on_load_missing or ()) or "^$"
    if made := [k for k, x in weights.items() if re.search(excused, k) and not isinstance(x, Deferred)]:
        again = _loaded(source, kind, config, seed=1)[0].state_dict()
        missing.update(key for key in made if not torch.equal(weights[key], again[key]))
    return model, {id(weights[key]): key for key in missing}


class Missing(Unreadable):
    """A weight that the checkpoint lacks. That is no obstacle if only training needs it."""

    __slots__ = ()

    def __init__(self, like: torch.Tensor, source: Repository, key: str) -> None:
        super().__init__(tuple(like.shape), f"the checkpoint '{source.name}' lacks the weight '{key}'")
        self.dtype = _core.as_dtype(like.dtype)

    def astype(self, dtype: Any) -> Any:
        return self if dtype == self.dtype else super().astype(dtype)


def load(source: Repository, model_class: Any, is_headless: bool) -> tuple[Any, dict[int, Missing]]:
    """The module, and by id those of its tensors that hold made-up values."""
    try:
        model, missing = _load(source, model_class, is_headless)
    except (OSError, ValueError, RuntimeError, ModelError) as error:
        reason = first_line(error)
        if "trust_remote_code" in str(error) and not source.trust_remote_code:
            reason = "it needs code from its repository, which runs only with trust_remote_code=True"
        raise ModelError(f"cannot load '{source.name}': {reason}") from error
    tensors = model.state_dict(keep_vars=True)
    return model, {place: Missing(tensors[key], source, key) for place, key in missing.items()}
