"""Traces torch code, runs the model in onnxruntime, and compares with torch."""

import numpy as np
import torch
from support import checked, session
from torch.utils._pytree import tree_leaves

import oxtrace

torch.set_num_threads(1)


def module_of(forward, **members):
    module = type("Block", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(module, name, member)
    return module.eval()


def tensors(value):
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor | oxtrace.Tensor)]


def traced(function, inputs, opset=21, **options):
    """`inputs` maps each name to a shape, or to a dtype and a shape."""
    with oxtrace.trace(opset=opset) as g:
        values = [g.input(name, *_typed(spec)) for name, spec in inputs.items()]
        for index, result in enumerate(tensors(oxtrace.torch.wrap(function, **options)(*values))):
            assert type(result) is oxtrace.Tensor
            g.output(f"out{index}", result)
    return g


def _typed(spec):
    return spec[:2] if isinstance(spec, tuple) else (np.float32, spec)


def feeds_for(inputs, sizes):
    """Seeded data. An integer input is below its third item; one named `*mask` is 1 but for some padding."""
    generator = np.random.default_rng(sum(sizes.values()))
    feeds = {}
    for name, spec in inputs.items():
        dtype, shape = _typed(spec)
        shape = [n if isinstance(n, int) else eval(str(n), dict(sizes)) for n in shape]
        if name.endswith("mask"):
            data = np.ones(shape)
            data[1:, shape[1] - shape[1] // 3 :] = 0
        elif np.dtype(dtype).kind == "f":
            data = generator.standard_normal(shape)
        else:
            data = generator.integers(0, spec[2] if len(spec) > 2 else 2, shape)
        feeds[name] = np.asarray(data).astype(dtype)
    return feeds


def assert_agrees(g, function, inputs, *all_sizes, tolerance=1e-4):
    runner = session(checked(g))
    for sizes in all_sizes or [{}]:
        feeds = feeds_for(inputs, sizes)
        with torch.no_grad():
            expected = tensors(function(*(torch.tensor(feed) for feed in feeds.values())))
        actual = runner.run(None, feeds)
        assert len(actual) == len(expected) > 0
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(
                ours, theirs.detach().numpy(), rtol=tolerance, atol=tolerance, strict=True, err_msg=str(sizes)
            )


def agrees(function, inputs, *all_sizes, **options):
    g = traced(function, inputs, **options)
    assert_agrees(g, function, inputs, *all_sizes)
    return g
