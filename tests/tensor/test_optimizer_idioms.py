"""Idioms that onnxruntime's optimizer fuses, and their near misses, against torch with it on and off."""

import os
import random
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import checked, session

import oxtrace

ROUNDS = int(os.environ.get("OXTRACE_ROUNDS", "1"))
_rng = np.random.default_rng(0)


def noise(*shape):
    return torch.tensor(_rng.standard_normal(shape).astype(np.float32))


INPUTS = {
    "x": noise(2, 4, 4),
    "y": noise(2, 4, 4),
    "m": noise(4, 4),
    "v": noise(4),
    "s": noise().abs() + 0.5,
    "h": noise(2, 4, 4).half(),
    "d": noise(2, 4, 4).double(),
    "i": (noise(2, 4, 4) * 5).long(),
    "q": noise(2, 2, 4, 4),
    "image": noise(2, 4, 6, 6),
    "empty": noise(0, 4, 4),
}
CONSTANTS = {
    "w": noise(4),
    "b": noise(4),
    "W": noise(4, 4),
    "K": noise(4, 4, 3, 3),
    "one": torch.ones(1, 1, 1, 1),
}
BLOCKS = compile(
    """
def ln(x, w=w, b=b, p=2, eps=1e-5, dim=-1, keep=True):
    centred = x - x.mean(dim, keep)
    return centred / (centred.pow(p).mean(dim, keep) + eps).sqrt() * w + b

def rms(x, w=w, p=2, eps=1e-5, dim=-1, keep=True):
    return w * (x / (x.pow(p).mean(dim, keep) + eps).sqrt())

def gelu(x, root=2**0.5, one=1):
    return x * ((x / root).erf() + one) * 0.5

def tanh_gelu(x, p=3):
    return x * 0.5 * (((x + x.pow(p) * 0.044715) * 0.7978845608).tanh() + 1)

def attend(x):
    return F.scaled_dot_product_attention(x, x, x)
""",
    "<blocks>",
    "exec",
)
IDIOMS = """
ln(h.float()); ln(h.float(), 1, 0).half() * w.half() + b.half(); ln(i.float()); ln((x > 0).float())
ln(d.float()); ln(x.double(), w.double(), b.double()); ln(x, 1, 0).half() * w.half() + b.half(); ln(x, p=4)
ln(x, p=s * 0 + 4); ln(x, eps=s); ln(x, dim=1); ln(m, keep=False); ln(x[..., :1]); ln(v); ln(x, v, v + 1)
ln(h.float() + 0.0); ln(x, W, W); ln(x + y); F.layer_norm(i.float(), [4], w, b); F.layer_norm(h, [4], w, b)
F.layer_norm(h, [4], w.half(), b.half()) + h.float(); F.layer_norm(d, [4], w.double(), b.double(), 0.01)
F.layer_norm(x + y, [4, 4], W, W); F.layer_norm(x + m, [4], w, b); F.layer_norm(v, [4], w, b)
(c := x.mean(-1, True) - x) / (c.pow(2).mean(-1, True) + 1e-5).sqrt() * w + b
(c := (h - h.mean(-1, True)).float()) / (c.pow(2).mean(-1, True) + 1e-5).sqrt() * w + b
rms(h.float()); rms(i.float()); rms(x, p=4); rms(x, eps=s); rms(m, keep=False); rms(x[..., :1]); rms(v)
rms(x, dim=1); rms(x, v.exp()); rms(h.float(), 1).half() * w.half(); F.rms_norm(d, [4], w.double(), 0.1)
gelu(x); gelu(x, 1.41); gelu(x, one=2); gelu(d); gelu(i.float()); gelu(x + w); F.gelu(x[..., :1] + w)
tanh_gelu(x); tanh_gelu(x, 2); tanh_gelu(h.float()); tanh_gelu(d); x * (x * 1.702).sigmoid(); F.silu(d)
attend(x * 0.5); attend(q * 0.5); attend(q / 3 * s); (u := x * 0.5) * 2 @ u @ u; (u := x / 3).mT / 2 @ u
(d * 0.1) @ d; i * 2 @ i; x * (one * 2) @ y; x @ y * 2 @ y; x.mT @ v; m.T @ v; m.T.relu() @ w; v @ x.mT
attend(x * one[0])
x[:, :3].mT @ v[:3]; x.mT.double() @ d; x.transpose(0, 1) @ W; h.transpose(0, 1) @ W.half(); m.T @ W + b
F.linear(m, W, b).sigmoid().log(); F.elu(F.linear(m, W, b)); x.half().float(); x.long().float()
1 / x * y; one / x * y; 1 / x * (y.exp() + 0.0); y.exp() * one[0] * (1 / x); 1 / v * x
x.relu().clamp(-3, -1); F.relu6(d.relu()); (d.relu() + 0.0).clamp(1, 3); F.relu6(i.short())
F.max_pool2d(F.pad(image - 5, [1, 1, 1, 1]), 3); F.avg_pool2d(F.pad(image, [3, 3, 3, 3]), 2)
F.avg_pool2d(F.pad(image, [1, 1, 1, 1]), 3, 1, 1, count_include_pad=False)
F.conv2d(F.pad(image, [1, 2, 0, 1]), K); F.conv2d(F.pad(image, [1, 1, 1, 1], value=2), K)
F.conv2d(image, K, b) * w; F.conv2d(image, K).clamp(1, -1); F.conv2d(image, K, padding=1) + image[:1]
T.einsum("btc,bsc->bts", empty, empty); T.einsum("aba->ba", empty.transpose(0, 1)); empty.topk(2)[0]
T.einsum("...c,d...->cd", empty, empty.movedim(2, 0)); T.einsum("btc,bsc->bts", x, y)
"""


def block(source, module):
    """A function of the inputs that the source names, and those names."""
    code = compile(source, "<idiom>", "eval")
    names = [name for name in INPUTS if name in code.co_names]

    def function(*tensors):
        scope = {"T": module, "F": module.nn.functional, **dict(zip(names, tensors, strict=True))}
        scope |= {name: module.as_tensor(value) for name, value in CONSTANTS.items()}
        exec(BLOCKS, scope)
        return eval(code, scope).flip(0)  # the optimizer leaves some nodes alone if they give an output

    return function, names


def traced(source, opset, is_wrapped=False):
    function, names = block(source, torch if is_wrapped else oxtrace)
    with oxtrace.trace(opset=opset) as g:
        shapes = {name: list(INPUTS[name].shape) for name in names}
        for shape in shapes.values():
            if len(shape) > 2:
                shape[0] = f"n{shape[0]}"
        inputs = [g.input(name, INPUTS[name].dtype, shape) for name, shape in shapes.items()]
        g.output("out", (oxtrace.torch.wrap(function) if is_wrapped else function)(*inputs))
    return g


def compare(source, opset, is_wrapped=False):
    function, names = block(source, torch)
    expected = function(*(INPUTS[name] for name in names)).numpy()
    is_coarse = "h" in names or "half" in source
    tolerance = 3e-2 if is_coarse else 1e-11 if names == ["d"] and "float" not in source else 1e-4
    runner = session(checked(traced(source, opset, is_wrapped)))
    for (actual,) in runner.run_both({name: INPUTS[name].numpy() for name in names}):
        scale = np.abs(expected).max(initial=1)
        note = f"{source} in opset {opset}"
        np.testing.assert_allclose(actual, expected, 0, tolerance * scale, strict=True, err_msg=note)


@pytest.mark.parametrize("source", re.split("; |\n", IDIOMS.strip()))
def test_an_idiom_keeps_its_value(source):
    for opset in (13, 21, 23):
        compare(source, opset)
    compare(source, 21, is_wrapped=True)


STEPS = """
ln({u}); rms({u}); gelu({u}); F.silu({u}); attend({u}); F.layer_norm({u}, [4], w, b); {u} * 0.5; {u} / 3
{u}.mT; {u}.transpose(0, 1).transpose(0, 1); {u} @ {t}; {u} @ W; {u} @ W + b; ({u} @ w)[..., None] + {t}
{u} + {t}; {u} * {t}; {u} + 0.0; {u} * one[0]; {u}.relu(); {u}.clamp(-1, 2); 1 / ({u}.abs() + 1) * {t}
{u}.softmax(-1); {u}.double().float(); ({u}.double().mT @ {t}.double()).float(); {u} + b; {u} * w
{u} * 2 @ {t}.mT; {u} @ {t} / 2; {u}.flatten(0, 1).view(-1, 4, 4); F.gelu({u})
"""


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
def test_random_chains_of_idioms_keep_their_value(seed):
    rng = random.Random(seed)
    for _ in range(40):
        names, steps = ["x", "y"], []
        for number, step in enumerate(rng.choices(re.split("; |\n", STEPS.strip()), k=6)):
            steps.append(f"(t{number} := {step.format(u=rng.choice(names[-2:]), t=rng.choice(names))})")
            names.append(f"t{number}")
        compare(f"[{', '.join(steps)}][-1] + {rng.choice(names)}", rng.choice([13, 18, 21, 23]))


@pytest.mark.parametrize(
    ("source", "fused"),
    [
        ("ln(x)", "LayerNormalization"),
        ("rms(x)", "SimplifiedLayerNormalization"),
        ("gelu(x)", "Gelu"),
        ("tanh_gelu(x)", "FastGelu"),
        ("F.silu(x)", "QuickGelu"),
        ("x * x.sigmoid()", "QuickGelu"),
        ("T.sigmoid(1.702 * x) * x", "QuickGelu"),
        ("x * 0.5 @ y.mT", "FusedMatMul"),
    ],
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_sound_idiom_still_fuses_to_one_node(source, fused, is_wrapped, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(traced(source, 18, is_wrapped).to_bytes(), options, ["CPUExecutionProvider"])
    assert [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node] == [fused, "Slice"]
