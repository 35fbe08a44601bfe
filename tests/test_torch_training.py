"""From a Graph to a torch module, and its trained weights back."""

import copy

import numpy as np
import pytest
import torch
from architectures import ARCHITECTURES, SIZES, TEXT, TOKENS, build
from support import run
from torch import nn
from torch_support import feeds_for, tensors, traced

import oxtrace
from oxtrace.torch import to_module

X = np.float32([[1, -2, 3], [0.5, 4, -1]])


def trained(module, feeds, steps=3):
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        tensors(module(*map(torch.tensor, feeds.values())))[0].square().mean().backward()
        optimizer.step()
    return module


def assert_same_results(g, module, feeds):
    expected = tensors(module(**{name: torch.tensor(feed) for name, feed in feeds.items()}))
    actual = run(g, **feeds)
    for ours, theirs in zip(actual if len(expected) > 1 else [actual], expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("opset", [18, 23])
def test_training_takes_the_steps_that_the_original_would(opset):
    original = build("LlamaForCausalLM", TEXT | {"num_key_value_heads": 2, "tie_word_embeddings": True})
    g = traced(lambda ids, mask: original(ids, mask).logits, TOKENS, opset)
    feeds = feeds_for(TOKENS, SIZES[0])
    original.model.embed_tokens.padding_idx = None  # a model does not say that this row is frozen
    module = trained(to_module(g), feeds)
    expected = dict(trained(copy.deepcopy(original), feeds).named_parameters())
    assert dict(module.named_parameters()).keys() == module.state_dict().keys() == expected.keys()
    torch.testing.assert_close(dict(module.named_parameters()), expected, atol=1e-5, rtol=1e-4)
    g.load_state_dict(module.state_dict())
    assert_same_results(g, module, feeds)


@pytest.mark.parametrize("name", ["bert", "gpt2", "t5", "vit", "resnet", "lstm", "gru", "transformer"])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_trained_weights_go_back(name, is_loaded):
    function, inputs = ARCHITECTURES[name]()
    g = traced(function, inputs)
    learnt = {key for key in g.state_dict() if "running_" not in key}
    g = oxtrace.load(g.to_bytes()) if is_loaded else g
    feeds = feeds_for(inputs, SIZES[0])
    before = {key: array.copy() for key, array in g.state_dict().items()}
    module = to_module(g)
    assert_same_results(g, module, feeds)
    assert dict(module.named_parameters()).keys() == learnt
    trained(module, feeds)
    assert all(np.array_equal(array, g.state_dict()[key]) for key, array in before.items())
    g.load_state_dict(module.state_dict())
    assert not all(np.array_equal(array, g.state_dict()[key]) for key, array in before.items())
    assert_same_results(g, module, feeds)


def test_any_names_stay_apart():
    names = ["a.b", "a_b", "a", "a/b", "training", "0", "v1", "x..y", "forward.class"]

    @oxtrace.function
    def halved(x):
        return x * 0.5

    with oxtrace.trace() as g:
        y = g.input("input.1", np.float32, ["n", 3]) - g.input("input_1", np.float32, ["n", 3])
        for number, name in enumerate(names):
            y = halved(y) + g.parameter(name, np.full(3, number, np.float32))
        gain = g.parameter("gain", np.float32(2))
        g.output("y", oxtrace.cond(y.sum() > 0, lambda: y * gain, lambda: -y))
    module, feeds = to_module(g), {"input.1": X, "input_1": X[::-1].copy()}
    assert {*module.state_dict()} == {*dict(module.named_parameters())} == {*names, "gain"}
    other = copy.deepcopy(module)
    other.load_state_dict(trained(module, feeds).state_dict())
    assert other.gain != 2
    g.load_state_dict(other.state_dict())
    assert_same_results(g, other, feeds)


def test_a_module_from_a_graph_can_be_traced_again():
    module = to_module(traced(nn.Sequential(nn.Linear(3, 2), nn.Tanh()), {"x": ["n", 3]}))
    assert_same_results(traced(module, {"x": ["n", 3]}), module, {"x": X})


def test_errors_name_the_cause():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 3])
        g.output("y", oxtrace.annotate(oxtrace.opset("example", 1).Odd(x), np.float32, ["n", 3]))
    with pytest.raises(oxtrace.TraceError, match="Odd"):
        to_module(g)
    with pytest.raises(TypeError, match="takes a Graph"):
        to_module("model.onnx")
    with pytest.raises(TypeError, match=r"takes \['x'\]"):
        to_module(traced(nn.ReLU(), {"x": [3]}))(y=X)
