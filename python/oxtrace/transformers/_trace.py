"""`trace`: from a source to a graph."""

from __future__ import annotations

import functools
import os
import traceback
from typing import Any

from oxtrace import _graph
from oxtrace._errors import ModelError, TraceError
from oxtrace._graph import Graph
from oxtrace._ops.base_graph import DEFAULT_OPSET
from oxtrace.nn._names import names_of
from oxtrace.transformers._checkpoint import Missing, first_line, quietly
from oxtrace.transformers._decoder import is_language_model, trace_decoder
from oxtrace.transformers._encoder import Shapes, trace_encoder
from oxtrace.transformers._source import open_source


def trace_model(model: Any, inputs: Shapes | None, opset: int = DEFAULT_OPSET, guards: bool = True) -> Graph:
    name = type(model).__name__
    new_trace = functools.partial(_graph.trace, name, opset, guards=guards)
    try:
        with quietly():
            graph = trace_decoder(model, new_trace) if inputs is None and is_language_model(model) else None
            graph = trace_encoder(model, inputs, new_trace) if graph is None else graph
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        reason = first_line(error)
        if not isinstance(error, TraceError):
            line = traceback.extract_tb(error.__traceback__)[-1]
            reason = f"{type(error).__name__} at {line.filename}:{line.lineno}: {reason}"
        raise TraceError(f"cannot export {name}: {reason}") from error
    for declared in names_of(graph).weights.values():
        if isinstance(declared.weight.values, Missing):
            declared.weight.array()  # raises
    return graph


def trace(
    source: str | os.PathLike[str] | Any,
    *,
    inputs: Shapes | None = None,
    model_class: type | str | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    opset: int = DEFAULT_OPSET,
    guards: bool = True,
) -> Graph:
    """A model of transformers as a float32 graph with symbolic sizes.

    `source` is a hub name, a folder or a model object, which is left as it is. The weights of the first two
    stay in their files until the graph is saved. A causal language model takes `input_ids`, `attention_mask`
    and `past_key_values.N.key` and `.value`, and gives `logits` and `present.N.key` and `.value`. A
    checkpoint of sentence-transformers gives `sentence_embedding`.

    `inputs` maps arguments of the model's `forward` to their shapes, in place of the usual inputs and cache.
    `model_class`, such as `"AutoModel"` or that class, replaces the class that the checkpoint was saved from.
    `revision` is a branch or commit on the hub. A repository's own code runs only with `trust_remote_code`.
    `opset` and `guards` are those of `oxtrace.trace`.
    """
    return trace_model(
        open_source(source, model_class, revision, trust_remote_code).model, inputs, opset, guards
    )
