"""An output layer that is tied to an embedding is stored once, where onnxruntime's quantizers find it."""

import numpy as np
import onnx
import pytest
import torch
from support import op_types

import oxtrace

pytestmark = pytest.mark.onnxruntime

IDS = torch.tensor([[1, 5, 7], [2, 0, 39]])
HEADS = {
    "layer": lambda model, x: model.head(x),
    "last token": lambda model, x: model.head(x[:, -1]),
    "function": lambda model, x: torch.nn.functional.linear(x, model.embed.weight),
    "product": lambda model, x: x @ model.embed.weight.T,
    "after a branch": lambda model, x: (x.cos() if x.shape[1] > 2 else x) @ model.embed.weight.T,
    "transpose": lambda model, x: torch.matmul(x, model.embed.weight.transpose(0, 1)),
    "product of the last token": lambda model, x: x[:, -1].mm(model.embed.weight.t()),
    "function of the last token": lambda model, x: torch.nn.functional.linear(x[:, -1], model.embed.weight),
}


class Tied(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.kind, self.embed = kind, torch.nn.Embedding(400, 32)
        if kind in ("layer", "last token"):
            self.head = torch.nn.Linear(32, 400, bias=False)
            self.head.weight = self.embed.weight

    def forward(self, ids):
        return HEADS[self.kind](self, self.embed(ids).sin())


def traced(model):
    with oxtrace.trace() as g:
        g.output("y", oxtrace.torch.wrap(model)(g.input("ids", np.int64, ["b", "n"])))
    return g


def assert_near(g, model, share):
    expected = model(IDS).detach().numpy()
    np.testing.assert_allclose(g.run({"ids": IDS.numpy()})["y"], expected, atol=share * abs(expected).max())


def large(g):
    return [x for x in g.to_proto().graph.initializer if np.prod(x.dims) >= 400 * 16]


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize("is_loaded", [False, True])
def test_it_is_stored_once_and_can_be_replaced(kind, is_loaded):
    model = Tied(kind)
    g = oxtrace.load(traced(model).to_bytes()) if is_loaded else traced(model)
    assert len(large(g)) == len(large(g.optimize("onnxruntime"))) == 1
    np.testing.assert_array_equal(g.state_dict()["embed.weight"], model.embed.weight.detach())
    model.embed.weight.data = torch.randn(400, 32)
    g.load_state_dict({"embed.weight": model.embed.weight.detach()})
    assert_near(g, model, 1e-5)


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize(("dtype", "share"), [("int8", 0.02), ("int4", 0.15)])
def test_quantize_keeps_one_copy(kind, dtype, share):
    model = Tied(kind)
    g = traced(model).quantize(dtype)
    (codes,) = large(g)
    assert codes.data_type != onnx.TensorProto.FLOAT
    for variant in g, g.optimize("onnxruntime"):
        assert_near(variant, model, share)


@pytest.mark.parametrize("kind", HEADS)
def test_dynamic_quantization_reaches_it(kind, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    model = Tied(kind)
    traced(model).save(tmp_path / "float.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx", reduce_range=True)
    g = oxtrace.load(tmp_path / "int8.onnx")
    assert {"MatMul", "Gemm", "MatMulInteger"} & set(op_types(g)) == {"MatMulInteger"}
    assert_near(g, model, 0.05)


@pytest.mark.parametrize("kind", HEADS)
def test_block_quantization_reaches_it(kind):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(traced(Tied(kind)).to_proto(), block_size=16)
    quantizer.process()
    assert "MatMulNBits" in [node.op_type for node in quantizer.model.model.graph.node]


def test_a_table_that_no_product_reads_is_stored_as_it_is():
    embed = torch.nn.Embedding(400, 32)
    assert [list(x.dims) for x in large(traced(embed))] == [[400, 32]]
    assert "Transpose" not in op_types(traced(embed))


@pytest.mark.parametrize("is_read_first", [False, True])
def test_a_table_that_torch_has_computed_with_cannot_be_replaced(is_read_first):
    class Scaled(Tied):
        def forward(self, ids):
            if is_read_first:
                return self.embed.weight[0, 1].item() * super().forward(ids)
            return super().forward(ids) * self.embed.weight[0, 1].item()

    model = Scaled("product")
    g = oxtrace.load(traced(model).to_bytes())
    g.load_state_dict(model.state_dict())
    assert_near(g, model, 1e-5)
    with pytest.raises(ValueError, match="cannot be given other values"):
        g.load_state_dict({"embed.weight": torch.ones(400, 32)})


def test_a_saved_model_remembers_that_a_weight_was_folded():
    with oxtrace.trace() as g:
        weight = g.parameter("w", np.arange(900, dtype=np.float32).reshape(30, 30))
        g.output("y", g.input("x", np.float32, [30, 30]) + weight.T)
    folded = oxtrace.load(g.optimize().to_bytes())
    with pytest.raises(ValueError, match="'w' cannot be given other values"):
        folded.load_state_dict(g.state_dict())
