"""Every layer and function of `oxtrace.nn` against torch, through onnxruntime."""

import copy
import inspect
import warnings

import numpy as np
import pytest
import torch
from nn_cases import CASES, SIZES
from support import checked, session

import oxtrace
from oxtrace import nn
from oxtrace._tree import leaves

torch.set_num_threads(1)
# Each opset has a form of its own for something. Symbolic sizes are the harder case, so all get those.
RUNS = [(13, True), (18, False), (18, True), (21, False), (21, True), (23, False), (23, True)]


def namespace(library):
    class Calling(library.nn.Module):
        def __init__(self, inner, call):
            super().__init__()
            self.inner, self.call = inner, call

        def forward(self, *inputs):
            return self.call(self.inner, *inputs)

    return {"torch": library, "nn": library.nn, "F": library.nn.functional, "Calling": Calling}


THEIRS, OURS = namespace(torch), namespace(oxtrace)


def shape_of(spec, sizes):
    return [int(size) if size.isdigit() else sizes.get(size, size) for size in spec.shape.split()]


def examples(case, sizes):
    random = np.random.default_rng(0)
    makers = [x.make or (lambda random, size: random.standard_normal(size, np.float32)) for x in case.inputs]
    return [make(random, shape_of(x, sizes)) for make, x in zip(makers, case.inputs, strict=True)]


def built(case):
    """The reference with random weights, and the port with the same."""
    reference, port = eval(case.source, THEIRS), eval(case.source, OURS)
    if isinstance(reference, torch.nn.Module):
        torch.manual_seed(0)
        state = reference.eval().state_dict()
        for key, weight in state.items():
            if weight.is_floating_point():
                weight.uniform_(0.5, 1.5) if key.endswith("running_var") else weight.normal_(0, 0.4)
        assert list(port.state_dict()) == list(state)
        port.load_state_dict(state)
    return reference, port


def traced(port, case, arrays, opset, sizes):
    with oxtrace.trace(opset=opset) as g:
        specs = zip(case.inputs, arrays, strict=True)
        inputs = [g.input(f"x{i}", array.dtype, shape_of(x, sizes)) for i, (x, array) in enumerate(specs)]
        for i, result in enumerate(leaves(port(*inputs))):
            g.output(f"y{i}", result)
    return g


@pytest.mark.parametrize(
    "case", CASES, ids=lambda case: f"{case.source}:{'|'.join(x.shape for x in case.inputs)}"
)
def test_matches_torch(case):
    with warnings.catch_warnings(action="ignore"):
        reference, port = built(case)
        # torch 2.8's instance norm rounds its running statistics anew in each call.
        state = copy.deepcopy(reference.state_dict()) if isinstance(reference, torch.nn.Module) else None
        feeds = [examples(case, sizes) for sizes in SIZES]
        expected = [[y.detach().numpy() for y in leaves(reference(*map(torch.tensor, xs)))] for xs in feeds]
    already_run = set()
    for opset, is_symbolic in RUNS:
        g = traced(port, case, feeds[0], max(opset, case.since), {} if is_symbolic else SIZES[0])
        model = checked(g)
        if (nodes := model.graph.SerializeToString()) in already_run:
            continue
        already_run.add(nodes)
        runner = session(model)
        for arrays, wanted in list(zip(feeds, expected, strict=True))[: 1 + is_symbolic]:
            results = runner.run(None, dict(zip(g.inputs, arrays, strict=True)))
            for result, want, declared in zip(results, wanted, g.outputs.values(), strict=True):
                where = f"opset {opset}, symbolic: {is_symbolic}"
                np.testing.assert_allclose(result, want, rtol=1e-4, atol=1e-4, strict=True, err_msg=where)
                for size, real in zip(declared.shape, want.shape, strict=True):
                    assert not isinstance(size, int) or size == real, where
    if state is not None:
        for key, array in g.state_dict().items():
            np.testing.assert_array_equal(array, state[key].numpy(), strict=True)


def parameters_of(function):
    return {
        name: getattr(parameter.default, "__name__", parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and name not in ("out", "min_value", "max_value")  # no output buffers, no deprecated spellings
    }


@pytest.mark.parametrize(("ours", "theirs"), [(nn, torch.nn), (nn.functional, torch.nn.functional)])
def test_signatures_start_with_torchs(ours, theirs):
    differences = {}
    for name in ours.__all__:
        own, other = getattr(ours, name), getattr(theirs, name, None)
        methods = ("__init__", "forward") if isinstance(own, type) else ()
        for a, b in [(getattr(own, m, None), getattr(other, m, None)) for m in methods] or [(own, other)]:
            if inspect.isfunction(b) and b.__name__ != "fn":  # those in C have no signature
                expected = list(parameters_of(b).items())
                if list(parameters_of(a).items())[: len(expected)] != expected:
                    differences[name] = parameters_of(a), expected
    assert not differences


def test_the_table_has_every_layer():
    sources = " ".join(case.source for case in CASES)
    layers = [name for name in nn.__all__ if getattr(getattr(nn, name), "__module__", "").count(".layers.")]
    assert len(layers) > 90
    assert not [name for name in layers if f"nn.{name}(" not in sources]
