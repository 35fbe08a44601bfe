"""Runs torch's own sample inputs of its operators through oxtrace, and counts what agrees with torch.

python tests/support/torch_survey.py torchlib   torchlib's functions, through oxtrace.onnxscript.wrap
python tests/support/torch_survey.py torch      torch's functions, through oxtrace.torch.wrap

Further arguments are the names of the operators to keep to.
"""

import collections
import itertools
import sys
import warnings

import numpy as np
import torch
from support import checked, session
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import oxtrace
from oxtrace import _core
from oxtrace.torch.lowerings.torchlib import default_registry, function_for

SAMPLES = 10  # of each operator
UNDEFINED = ("empty", "resize")  # results without defined elements


def samples(names):
    from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        name = f"{info.name}.{info.variant_test_name}".rstrip(".")
        if (names and info.name not in names) or any(word in name for word in UNDEFINED):
            continue
        supported = info.supported_dtypes("cpu")
        for dtype in [x for x in (torch.float32, torch.int64, torch.bool) if x in supported][:1]:
            torch.manual_seed(0)
            every = list(itertools.islice(info.sample_inputs("cpu", dtype), 20 * SAMPLES))
            for sample in every[:: max(len(every) // SAMPLES, 1)][:SAMPLES]:
                yield name, info.op, (sample.input, *sample.args), sample.kwargs


def is_plain(value):
    """Whether a model can take or give it."""
    return not isinstance(value, torch.Tensor) or (
        value.layout == torch.strided and not value.is_complex() and value.dtype != torch.bfloat16
    )


def expected_of(function, args, kwargs):
    """torch's results, or None if they are random or of a kind that a model does not have."""
    results = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        given = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        try:
            results.append(tree_leaves(function(*given[0], **given[1])))
        except (RuntimeError, AssertionError):  # it needs a GPU, or memory beyond its tensor
            return None
    if not all(map(is_plain, tree_leaves((results, args, kwargs)))):
        return None
    first, second = (
        [np.asarray(x, np.float32 if type(x) is float else None) for x in leaves if x is not None]
        for leaves in results
    )
    return (
        first
        if first and all(np.array_equal(a, b, True) for a, b in zip(first, second, strict=True))
        else None
    )


def verdict(wrapped, args, kwargs, expected, *, is_symbolic=False):
    """Gives "agrees", "differs", or why there is no model to compare; None if it is random."""
    feeds = {}

    def as_input(tensor):
        name = f"x{len(feeds)}"
        feeds[name] = tensor.numpy().copy()
        shape = [f"n{size}" if is_symbolic and size > 1 else size for size in tensor.shape]
        return g.input(name, tensor.dtype, shape)

    try:
        with oxtrace.trace() as g:
            args, kwargs = tree_map_only(torch.Tensor, as_input, (args, kwargs))
            for index, result in enumerate(x for x in tree_leaves(wrapped(*args, **kwargs)) if x is not None):
                g.output(f"y{index}", result)
    except Exception as error:
        return f"raises {type(error).__name__}: {error}"
    if any(
        node.op_type.startswith(("Random", "Bernoulli", "Multinomial")) for node in g.to_proto().graph.node
    ):
        return None
    try:
        actual = tree_leaves(session(checked(g)).run(None, feeds))
    except Exception as error:
        return f"does not run: {error}"
    if len(actual) != len(expected):
        return f"differs: {len(actual)} results for {len(expected)}"
    for a, b in zip(actual, expected, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype) or not np.allclose(a, b, 1e-3, 1e-3, True):
            return f"differs: {a.dtype}{a.shape} for {b.dtype}{b.shape}" + (
                f", by {np.abs(a * 1.0 - b).max()}" if a.shape == b.shape else ""
            )
    return "agrees"


class AtenCalls(TorchDispatchMode):
    """Notes each aten op, and the parts of the composite ones."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls.append((op, *tree_map_only(torch.Tensor, torch.clone, (args, kwargs or {}))))
        with self:
            result = op.decompose(*args, **kwargs or {})
        return op(*args, **kwargs or {}) if result is NotImplemented else result


def as_torchlib_takes(value):
    if isinstance(value, torch.dtype):
        return _core.dtype_number(value)
    return str(value) if isinstance(value, torch.device | torch.layout | torch.memory_format) else value


def survey_torchlib(names):
    verdicts = collections.defaultdict(list)
    for _, function, args, kwargs in samples(names):
        with torch.inference_mode(), AtenCalls() as seen:
            try:
                function(*args, **kwargs)
            except Exception:
                continue
        for op, args, kwargs in seen.calls:
            lowering = function_for(op)
            if (
                lowering is None
                or len(verdicts[lowering.name]) >= SAMPLES
                or any(w in op.name() for w in UNDEFINED)
            ):
                continue
            if (expected := expected_of(op, args, kwargs)) is not None:
                given = tree_map(
                    as_torchlib_takes, (args, {k: v for k, v in kwargs.items() if v is not None})
                )
                verdicts[lowering.name].append(verdict(oxtrace.onnxscript.wrap(lowering), *given, expected))
    return verdicts


def survey_torch(names):
    verdicts = collections.defaultdict(list)
    for name, function, args, kwargs in samples(names):
        if (expected := expected_of(function, args, kwargs)) is not None:
            for is_symbolic in (False, True):
                wrapped = oxtrace.torch.wrap(function)
                found = verdict(wrapped, args, kwargs, expected, is_symbolic=is_symbolic)
                if not (is_symbolic and str(found).startswith("raises") and verdicts[name][-1] == "agrees"):
                    verdicts[name].append(found)
                    if names and found != "agrees":
                        print(found, tree_map_only(torch.Tensor, torch.Tensor.size, (args, kwargs)))
    return verdicts


def main(kind, *names):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    verdicts = {"torchlib": survey_torchlib, "torch": survey_torch}[kind](names)
    verdicts = {name: list(filter(None, found)) for name, found in verdicts.items() if any(found)}
    counts = collections.Counter()
    for name, found in sorted(verdicts.items()):
        others = sorted(set(found) - {"agrees"})
        how = "differ" if others and others[0].startswith("differs") else "raise or do not run"
        counts[f"{how} on some" if others else "agree on every sample"] += 1
        if others:
            print(f"{name} ({found.count('agrees')}/{len(found)}): {' '.join(others[0].split())[:260]}")
    if kind == "torchlib":
        print(
            len({f.name for entry in default_registry.values() for f in entry.overloads}),
            "functions for real tensors",
        )
    print(
        f"{len(verdicts)} were run:", ", ".join(f"{count} {what}" for what, count in sorted(counts.items()))
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
