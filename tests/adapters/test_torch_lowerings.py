"""Users' lowerings, swapped submodules, and the checking mode."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from architectures import SIZES, decoder
from support import dims, op_types, run
from torch import nn
from torch_support import agrees, assert_agrees, feeds_for, traced
from transformers.models.llama.modeling_llama import LlamaAttention

import oxtrace
from oxtrace import op
from oxtrace.torch import register, wrap
from oxtrace.torch.lowerings import registry

X = {"x": ["n", 4]}
DATA = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "registered", {})


@torch.library.custom_op("oxtrace_tests::shifted", mutates_args=())
def shifted(x: torch.Tensor, by: float) -> torch.Tensor:
    return x + by


def test_an_op_without_a_lowering_says_how_to_register_one():
    def function(x):
        return shifted(x, 2.0)

    pattern = (
        r"(?s)test_torch_lowerings.py:\d+ calls oxtrace_tests.shifted.*register\(torch.ops.oxtrace_tests"
    )
    with pytest.raises(oxtrace.TraceError, match=pattern):
        traced(function, X)
    register(shifted)(lambda x, by: op.Add(x, by))
    assert_agrees(traced(function, X), function, X, {"n": 3})


class Negated(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return -x


aten = torch.ops.aten
TARGETS = [
    (torch.sin, torch.sin),
    (torch.Tensor.cos, lambda x: x.cos()),
    (F.silu, nn.SiLU()),
    (F.gelu, nn.GELU()),
    (aten.gelu.default, nn.GELU()),
    (aten.silu, nn.SiLU()),
    (aten.sin.default, lambda x: x.sin()),
    (aten._softmax.default, lambda x: F.softmax(x, -1)),
    (aten.mul.Tensor, lambda x: x * x),
    (Negated, lambda x: Negated.apply(x)),
]


@pytest.mark.parametrize(("target", "function"), TARGETS)
def test_a_registered_lowering_comes_first(target, function):
    @register(target)
    def lowering(x, *args, **kwargs):
        assert type(x) is oxtrace.Tensor
        return op.Softsign(x)

    assert op_types(traced(function, X)) == ["Softsign"]


def test_a_function_whose_calls_cannot_be_seen_is_refused():
    with pytest.raises(TypeError, match="does not announce"):
        register(lambda x: x)


def test_an_argument_that_torchlib_would_ignore_is_not_dropped():
    def function(x):
        return torch.ops.aten.avg_pool2d(x[None, None], [1, 2], [1, 2], [0, 0], False, True, 5)

    assert_agrees(traced(function, X), function, X, {"n": 3})
    with pytest.raises(oxtrace.TraceError, match="generator"):
        traced(lambda x: torch.bernoulli(x, generator=torch.Generator()), X)


def under_autocast(function, *args, **kwargs):
    with torch.autocast("cpu"):
        return function(*args, **kwargs)


# `x` is [2, 3, n], and `n` is 26.
WHERE_TORCHLIB_DIFFERS = [
    "under_autocast(F.interpolate, x, 22)",
    "under_autocast(F.embedding_bag, torch.tensor([[2, 0]]), x[0])",
    "aten.upsample_nearest1d(x, [22])",
    "aten.upsample_bicubic2d.vec(x[None], None, False, [1.02, 1.02])",
    "aten._upsample_bilinear2d_aa.vec(x[None], [2, 5], False, None)",
    "aten.reflection_pad1d(x, [-23, 4])",
    "aten.elu(x, 1.5, 2, 3)",
    "aten.nll_loss_forward(x[0], torch.tensor([0, 1, 1]), x[0, 0].abs(), 1, -100)",
    "aten._native_batch_norm_legit_no_training(x, None, None, x[0, :, 0], x[0, :, 1].abs(), 0.1, 1e-5)",
    "aten._scaled_dot_product_flash_attention_for_cpu(x[None], x[None], x[None], 0.0, True)[0]",
    "aten.unique_dim(x[0].sign(), 1)",
    "torch.unique_consecutive((x > -1).long() * (2**31 - 1), return_inverse=True, return_counts=True)",
    "torch.addbmm(x[0, :, :3].log(), x, x.mT, beta=0)",
    "torch.logaddexp2(x / 0, x / 0)",
    "torch.special.expm1(x * 1e-7) * 1e7",
    "x.log().angle()",
]
LAYERS_AS_ATEN_OPS = [
    "aten.convolution(x, x[..., :2], None, [2], [1], [1], False, [0], 1)",
    "aten.convolution(x, x[..., :2].transpose(0, 1), x[:, 0, 0], [2], [1], [1], True, [1], 1)",
    "torch.layer_norm(x, x.shape[1:], x[0], x[1], 0.1, False)",
    "torch.group_norm(x, 3, x[0, :, 0])",
    "torch.embedding(x[0], torch.tensor([2, 0]), 0)",
    "aten.max_pool1d(x, [3], [], [1])",
    "aten.max_pool2d_with_indices(x, [2, 3], [1, 3], [0, 1], [1, 1], True)",
    "aten.constant_pad_nd(x, [-1, 2], 1.5)",
    "aten.replication_pad2d(x, [1, 2, 0, 1])",
    "aten.im2col(x, [2, 2], [1, 2], [1, 0], [1, 2])",
]


@pytest.mark.parametrize("source", WHERE_TORCHLIB_DIFFERS + LAYERS_AS_ATEN_OPS)
@pytest.mark.parametrize("n", [26, "n"])
def test_aten_ops_agree_with_torch(source, n):
    agrees(eval(f"lambda x: {source}"), {"x": [2, 3, n]}, {"n": 26})


def test_a_torchlib_function_with_too_few_results_is_refused():
    with pytest.raises(oxtrace.TraceError, match="gives 1 results, not 3"):
        traced(aten._linalg_det, {"x": [3, 3]})


def model():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(2))).eval()


def test_a_submodule_is_swapped_for_a_function_a_port_or_a_graph():
    original, wanted = model(), model()
    wanted[0][1] = wanted[1][1] = nn.ReLU()
    with oxtrace.trace() as relu:
        relu.output("y", op.Relu(relu.input("x", np.float32, ["rows", 4])))
    replacements = [
        {"*.1": op.Relu},
        {original[0][1]: oxtrace.nn.ReLU(), "1.1": oxtrace.load(relu.to_bytes())},
        {nn.Tanh: lambda module, x: x.clamp(min=0)},
        {"0.1": nn.ReLU(), torch.tanh: op.Relu},
    ]
    for replace in replacements:
        g = traced(original, X, replace=replace)
        assert_agrees(g, wanted, X, {"n": 3})
        assert g.state_dict().keys() == original.state_dict().keys()
    assert type(original[0][1]) is nn.Tanh
    with pytest.raises(ValueError, match=r"no submodule '0\.11'.*did you mean '0\.1'"):
        wrap(original, replace={"0.11": op.Relu})


def test_a_port_can_use_the_weights_and_parts_of_what_it_replaces():
    original = nn.TransformerEncoderLayer(4, 2, 8).eval()

    def block(self, x):
        x = self.norm1(x + self._sa_block(x, None, None))
        return self.norm2(x + self.linear2(op.Relu(x @ self.linear1.weight.T + self.linear1.bias)))

    linear = oxtrace.nn.Linear(4, 8)
    linear.load_state_dict(original.linear1.state_dict())
    for replace in ({nn.TransformerEncoderLayer: block}, {"linear1": linear}):
        g = traced(original, X, replace=replace)
        assert_agrees(g, original, X, {"n": 3})
        assert g.state_dict().keys() == original.state_dict().keys()


def test_a_port_can_update_a_cache():
    def attention(self, hidden_states, cache, **ignored):
        value = self.v_proj(hidden_states).unflatten(-1, (4, 8)).transpose(1, 2)
        _, values = wrap(cache.update)(value, value, self.layer_idx)
        return hidden_states + values.mean(2).flatten(1)[:, None], None

    step, inputs = decoder("LlamaForCausalLM")
    g = traced(step, inputs, replace={LlamaAttention: attention})
    assert "If" not in op_types(g)
    assert dims(g.outputs["out1"]) == ("batch", 4, "past + seq", 8)
    feeds = feeds_for(inputs, SIZES[0])
    np.testing.assert_array_equal(run(g, **feeds)[2][:, :, :3], feeds["values0"])


def test_the_checking_mode_reports_mismatches_and_fallbacks():
    layers = model()

    def function(x):
        y = torch.ops.aten.mse_loss(layers(x) if x.shape[0] != 1 else x, x, 0)
        y[:, 0] = x.shape[0]
        return y.sin().view(x.shape[0], -1)

    def report(**options):
        wrapped = wrap(function, check=True, **options)
        with oxtrace.trace() as g:
            g.output("y", wrapped(g.input("x", shape=[oxtrace.Dim("n", min=2), 4], example=DATA)))
        assert run(g, x=DATA).shape == DATA.shape
        return wrapped.report

    assert report().ok and report().checked >= 8
    assert list(report().fallbacks) == ["aten.mse_loss.default"]
    wrong = report(replace={torch.Tensor.sin: op.Cos})
    assert not wrong.ok and [found.function for found in wrong.mismatches] == ["torch.Tensor.sin"]
    assert [found.function for found in report(replace={"1.1": op.Relu}).mismatches] == ["1.1"]
    assert "test_torch_lowerings.py" in str(wrong) and "fell back" in str(wrong)


@pytest.mark.parametrize("kind", ["torch", "torchlib"])
def test_some_of_torchs_own_samples(kind):
    """In another process, since importing the samples changes torch's settings."""
    script = Path(__file__).parents[1] / "support" / "torch_survey.py"
    command = [sys.executable, script, kind, "logaddexp2", "cumsum", "nn.functional.softplus", "linalg.cross"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert printed.endswith("4 were run: 4 agree on every sample\n"), printed
