"""`to_module` has the gradients of the code that was traced, or its backward pass raises."""

import numpy as np
import pytest
import torch

import oxtrace
from oxtrace.torch import to_module, wrap

SOURCE = """
class Reversal(T.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, gradient: -gradient)

def under(mode, function):
    with mode:
        return function()

class Model(T.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = T.nn.Linear(2, 2)
        self.register_buffer("table", T.ones(2))

    def forward(self, x):
        y = self.layer(x)
        return ({})[-1] * y
"""
CHANGED = [
    "y + (y.round() - y).detach()",
    "y.data",
    "x @ self.layer.weight.detach()",
    "x * self.layer.bias.data",
    "y.data.copy_(x * self.layer.bias), y",
    "(y + 1).detach_()",
    "y.new_tensor(y)",
    "y * 2, under(T.no_grad(), lambda: y * 2)",
    "under(T.no_grad(), lambda: y.clamp_(0, 1))",
    "under(T.set_grad_enabled(False), y.clone)",
    "under(T.inference_mode(), y.exp).clone()",
    "T.no_grad()(lambda: self.layer(x))()",
    "Reversal.apply(y)",
]
UNCHANGED = [
    "y",
    "under(T.no_grad(), lambda: self.table.cos() * 2)",
    "under(T.no_grad(), lambda: y.exp().argmax(-1, keepdim=True))",
    "under(T.no_grad(), lambda: under(T.enable_grad(), y.exp))",
    "under(T.set_grad_enabled(True), y.exp)",
    "y.sum().detach(), y",
    "x.detach()",
]
X = torch.tensor([[1.0, -2], [0.5, 3]])
BOTH = pytest.mark.parametrize("is_ported", [False, True])


def traced(body, is_ported=False):
    """torch's module, and the graph of it or of its port."""
    models = []
    for library in (torch, oxtrace):
        exec(compile(SOURCE.format(f"{body},"), "<model>", "exec"), names := {"T": library})
        models.append(names["Model"]())
    models[1].load_state_dict(models[0].state_dict())
    with oxtrace.trace() as g:
        g.output("y", (models[1] if is_ported else wrap(models[0]))(g.input("x", np.float32, ["n", 2])))
    return models[0], g


def gradients(module, x=X):
    module(x).square().sum().backward()
    return {key: weight.grad for key, weight in module.named_parameters()}


@BOTH
@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("body", CHANGED)
def test_gradients_that_the_code_changes_are_refused(body, is_ported):
    original, g = traced(body, is_ported)
    torch.testing.assert_close(to_module(g)(X), original(X))
    with pytest.raises(oxtrace.TraceError, match="ignore_detach"):
        gradients(to_module(g))


@BOTH
@pytest.mark.parametrize("body", UNCHANGED)
def test_other_gradients_are_torchs(body, is_ported):
    original, g = traced(body, is_ported)
    torch.testing.assert_close(gradients(to_module(g)), gradients(original))


@BOTH
def test_a_number_from_item_has_no_gradient(is_ported):
    def scaled(x):
        return x * x.max().item()

    with oxtrace.trace() as g:
        g.output("y", (oxtrace.script if is_ported else wrap)(scaled)(g.input("x", np.float32, ["n", 2])))
    with pytest.raises(oxtrace.TraceError, match="ignore_detach"):
        gradients(to_module(g), X.clone().requires_grad_())


def test_the_refusal_outlasts_saving_optimizing_and_calling_unless_it_is_waived():
    loaded = oxtrace.load(traced("y.detach()")[1].optimize().to_bytes())
    with oxtrace.trace() as g:
        g.output("y", loaded(g.input("x", np.float32, ["n", 2])))
    with pytest.raises(oxtrace.TraceError, match="ignore_detach"):
        gradients(to_module(g))
    original, g = traced("y.detach()")
    plain = traced("y")[0]
    plain.load_state_dict(original.state_dict())
    torch.testing.assert_close(gradients(to_module(g, ignore_detach=True)), gradients(plain))


def test_a_detached_input_is_refused_once_it_needs_a_gradient():
    g = traced("x.detach()")[1]
    with pytest.raises(oxtrace.TraceError, match="ignore_detach"):
        gradients(to_module(g), X.clone().requires_grad_())
    with oxtrace.trace() as outer:
        outer.output("y", g(outer.input("x", np.float32, ["n", 2]) * outer.parameter("scale", X[0])))
    with pytest.raises(oxtrace.TraceError, match="ignore_detach"):
        gradients(to_module(outer))


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(
    ("edit", "is_tied"), [("g", False), ("oxtrace.load(g.to_bytes())", True), ("g.optimize()", False)]
)
def test_the_row_for_padding_is_not_trained(edit, opset, is_tied):
    original = torch.nn.Sequential(torch.nn.Embedding(4, 3, padding_idx=1), torch.nn.Linear(3, 4))
    torch.nn.init.normal_(original[0].weight)
    if is_tied:
        original[1].weight = original[0].weight
    with oxtrace.trace(opset=opset) as g:
        g.output("y", wrap(original)(g.input("ids", np.int64, ["batch", "seq"])))
    ids = torch.tensor([[1, 2, 1], [3, 0, 1]])
    torch.testing.assert_close(gradients(to_module(eval(edit)), ids), gradients(original, ids))


@pytest.mark.parametrize("constant", ["torch.linalg.matrix_exp(weight)", "weight.sum().item()"])
@pytest.mark.parametrize("is_also_a_weight", [False, True])
def test_a_weight_that_torch_has_computed_with_cannot_be_replaced(constant, is_also_a_weight):
    class Model(torch.nn.Linear):
        def forward(self, x):
            y = super().forward(x) if is_also_a_weight else x + self.bias
            return y * eval(constant, {"torch": torch, "weight": self.weight})

    model, zeros = Model(5, 5), {"weight": torch.zeros(5, 5)}
    with oxtrace.trace() as g:
        g.output("y", wrap(model)(g.input("x", np.float32, [5, 5])))
    with pytest.raises(oxtrace.TraceError, match="'weight' cannot be given other values"):
        g.load_state_dict(zeros)
    g.load_state_dict(model.state_dict() | {"bias": torch.ones(5)})
    assert g.state_dict()["bias"].min() == 1
    with oxtrace.trace() as outer:
        outer.output("y", g(outer.input("x", np.float32, [5, 5])))
    with pytest.raises(oxtrace.TraceError, match="'weight'"):
        outer.load_state_dict(zeros)
    loaded = oxtrace.load(g.to_bytes())
    loaded.load_state_dict(loaded.state_dict())
    for saved in loaded, oxtrace.load(loaded.optimize().to_bytes()):
        with pytest.raises(oxtrace.TraceError, match="'weight'"):
            saved.load_state_dict(zeros)


def test_a_complex_weight_cannot_be_replaced():
    model = torch.nn.Linear(2, 2, dtype=torch.complex64)
    with oxtrace.trace() as g:
        g.output("y", wrap(lambda x: model(x * 1j).abs())(g.input("x", np.float32, [2])))
    with pytest.raises(oxtrace.TraceError, match="cannot be given other values"):
        g.load_state_dict({"bias": np.zeros(2, np.complex64)})


@pytest.mark.parametrize("edit", ["g", "oxtrace.load(g.to_bytes())", "g.optimize()"])
@pytest.mark.parametrize(
    "function", ["y.norm(dim=1)", "y.norm(1, 1)", "y.std(1)", "torch.nn.functional.normalize(y, eps=0.1)"]
)
def test_a_row_of_zeros_has_torchs_gradient(function, edit):
    class Model(torch.nn.Linear):
        def forward(self, x):
            return eval(function, {"torch": torch, "y": super().forward(x)})

    original, x = Model(2, 3, bias=False), torch.tensor([[0.0, 0], [1, 2]])
    with oxtrace.trace() as g:
        g.output("y", wrap(original)(g.input("x", np.float32, ["n", 2])))
    torch.testing.assert_close(gradients(to_module(eval(edit)), x), gradients(original, x))
