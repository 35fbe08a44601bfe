"""From a Graph to a torch module, and its trained weights back."""

import copy
import io

import numpy as np
import pytest
import torch
from architectures import ARCHITECTURES, SIZES, TEXT, TOKENS, build
from models import load
from support import run, session
from torch import nn
from torch_support import feeds_for, tensors, traced

import oxtrace
from oxtrace import op
from oxtrace.torch import to_module

F = nn.functional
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


def graph_of(function, shape=("n", 3), dtype=np.float32, **options):
    with oxtrace.trace(**options) as g:
        g.output("y", function(g.input("x", dtype, shape)))
    return g


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: op.Mul(*[x.to(np.uint32)] * 2), "Mul of uint32"),
        (lambda x: op.Cast(x, to=str), "Cast of string"),
        (lambda x: op.RandomNormalLike(x, seed=1.0), "RandomNormalLike with the attribute 'seed'"),
        (lambda x: op.RoiAlign(x[None, None], [[0.0, 0, 1, 1]], [0], mode="max"), "RoiAlign with mode='max'"),
        (lambda x: oxtrace.cond(x.sum() > 0, lambda: op.Cast(x, to=str).float(), x.neg), "Cast of string"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(function, name):
    with pytest.raises(oxtrace.TraceError, match=f"cannot compute {name}"):
        to_module(graph_of(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pad(x, (1, 2, 3, 0), mode="circular"),
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda x: F.interpolate(x, scale_factor=0.5, mode="bilinear"),
        lambda x: F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
        lambda x: F.interpolate(x, (3, 4), mode="bicubic", antialias=True),
        lambda x: x[:, -1],
        lambda x: x.amax(-1) + x.clamp(-1, 1).sign().sum(-1),
        lambda x: F.max_pool2d(x, 2),
    ],
)
def test_results_and_gradients_are_the_originals(function):
    module, x = (
        to_module(traced(function, {"x": ["n", 2, 7, 7]})),
        torch.randn(2, 2, 7, 7, requires_grad=True),
    )
    results = module(x), function(x)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in results))


def test_the_module_fails_where_the_model_does():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 3])
        oxtrace._core.guard(x.shape[0] <= 2, "n <= 2")
        g.output("y", x / x.shape[1])
    module = to_module(g)
    assert module(X).shape == (2, 3)
    with pytest.raises(IndexError, match="n <= 2"):
        module(torch.ones(3, 3))
    with pytest.raises(oxtrace.ShapeError, match=r"'x' must have the shape \[\?, 3\]"):
        module(torch.ones(2, 4))
    with pytest.raises(oxtrace.DTypeError, match=r"'x' must be torch\.float32"):
        module(torch.ones(2, 3, dtype=torch.int64))


def test_a_branch_follows_the_weight_that_decides_it():
    with oxtrace.trace() as g:
        x, gain = g.input("x", np.float32, ["n", 3]), g.parameter("gain", np.float32(1))
        g.output("y", op.If(gain > 0, then_branch=lambda: x * gain, else_branch=lambda: x))
    module = to_module(g)
    module.load_state_dict({"gain": torch.tensor(-2.0)})
    np.testing.assert_array_equal(module(X).detach(), X)


def test_weights_inside_branches_are_trained_apart():
    g = load("""m (float[2] x, bool c) => (float[2] y) { y = If(c) <
        else_branch = e () => (float[2] w) <float[2] w = {3, 4}> {},
        then_branch = t () => (float[2] a) <float[2] w = {1, 2}> { a = Mul(x, w) }> }""")
    module = to_module(g)
    assert dict(module.named_parameters()).keys() == g.state_dict().keys() == {"w", "w__2"}
    g.load_state_dict(trained(module, {"x": X[0, :2], "c": True}).state_dict())
    for condition in (True, False):
        assert_same_results(g, module, {"x": X[0, :2], "c": np.array(condition)})


def test_gradients_pass_through_loops():
    with oxtrace.trace() as g:
        x, w = g.input("x", np.float32, ["n", 3]), g.parameter("w", X[0] / 4)
        y = oxtrace.fori_loop(0, x.shape[0], lambda i, y: (y * w).sin() + x[i], x[0])
        g.output("y", oxtrace.scan(lambda total, row: (total * w + row, total), y, x)[1])
    module = to_module(g).double()

    def call(x, w):
        return torch.func.functional_call(module, {"w": w}, (x,))

    assert torch.autograd.gradcheck(call, (torch.tensor(X).double().requires_grad_(), module.w))
    assert_same_results(g, module.float(), {"x": X})


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.bfloat16, 0.1), (torch.half, 0.02)]
)
def test_a_module_can_change_its_dtype(dtype, tolerance, opset):
    function, inputs = ARCHITECTURES["gpt2"]()
    module, feeds = to_module(traced(function, inputs, opset)), feeds_for(inputs, SIZES[0])
    expected = tensors(module(**feeds))[0]
    actual = tensors(module.to(dtype)(**feeds))[0]
    assert actual.dtype == dtype
    torch.testing.assert_close(actual.float(), expected, atol=tolerance, rtol=tolerance)
    actual.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in module.parameters())


def test_sizes_stay_exact_in_a_narrow_dtype():
    g = graph_of(lambda x: x[: (x.shape[0] / 3).floor().long()], ["n"])
    assert to_module(g).bfloat16()(torch.ones(3003).bfloat16()).shape == (1001,)


def test_a_module_can_be_pickled():
    g = graph_of(
        lambda x: (
            oxtrace.cond(x.sum() > 0, x.log, x.exp).nan_to_num().sum(1) * x.graph.parameter("w", X[:, 0])
        )
    )
    torch.save(to_module(g), file := io.BytesIO())
    module = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert list(module.state_dict()) == ["w"]
    assert_same_results(g, module, {"x": X})


def test_a_result_shares_no_memory_with_a_literal():
    module = to_module(graph_of(lambda x: op.Expand(np.float32([1, 2, 3]), op.Shape(x))))
    module(X[:1]).zero_()
    assert module(X[:1]).tolist() == [[1, 2, 3]]


@pytest.mark.models
def test_a_published_model_learns():
    from huggingface_hub import hf_hub_download

    g = oxtrace.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.array([[101, 1996, 4937, 2938, 102, 0], [101, 1037, 3899, 2743, 2185, 102]])
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    module = to_module(g)
    assert sum(weight.numel() for weight in module.parameters()) == 22_565_376

    def agreed_result():
        (result,) = session(g).run(None, feeds)
        np.testing.assert_allclose(module(**feeds).detach(), result, atol=1e-4, rtol=1e-4)
        return result

    before = agreed_result()
    g.load_state_dict(trained(module, {name: feeds[name] for name in g.inputs}).state_dict())
    assert all(weight.grad is not None for weight in module.parameters())
    assert np.square(agreed_result()).mean() < np.square(before).mean()


@pytest.mark.models
def test_a_published_voice_speaks_alike():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    ids, without_noise = np.array([[1, 20, 0, 59, 0, 24, 0, 27, 2]]), np.float32([0, 1, 0])
    feeds = {"input": ids, "input_lengths": np.array([9]), "scales": without_noise}
    sound = to_module(oxtrace.load(path))(**feeds)
    np.testing.assert_allclose(sound.detach(), session(path).run(None, feeds)[0], atol=2e-4)
