"""What goes into and comes out of wrapped code, and what becomes of its weights and its state."""

import collections
import copy
import dataclasses
import io
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import checked, op_types, run
from torch import nn
from torch_support import agrees, assert_agrees, module_of, traced

import oxtrace
from oxtrace.torch import wrap

X = {"x": ["n", 4]}
SIZES = [{"n": 3}, {"n": 1}, {"n": 6}]
DATA = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


def initializers(g):
    return {tensor.name for tensor in checked(g).graph.initializer}


def written_mask(x):
    mask = torch.zeros(2, 4)
    mask[0] = x[0]
    return mask + 1


def written_through_an_earlier_view(x):
    table = torch.ones(3, 4)
    row, column = table[1], table[:, 2]
    row += x[0]
    return table, column


def written_through_a_symbolic_slice(x):
    table = torch.zeros(8, 4)
    table[: x.shape[0]].copy_(x)
    return table.sum(0)


def changed_after_use(x):
    step = torch.ones(4)
    y = x + step
    step += 1
    return y * step


def into_out(x):
    out = torch.empty(4)
    torch.sum(x, 0, out=out)
    return out


def with_checks(x):
    torch._check(x.shape[0] >= 1)
    torch._check(x.shape[0] != 100, lambda: "no")
    torch._assert(x.shape[0] < 50, "too long")
    torch._check_tensor_all(x < 100)
    assert not torch.isnan(x).any()
    return x * 2 if x.shape[0] > 0 else None


def in_blocks(x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.device("cpu"):
        y = x @ x.T + torch.ones(x.shape[0])
    with torch.enable_grad(), torch.inference_mode():
        return y.relu()


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * 2


def rotated(x):
    turns = torch.polar(torch.ones(2), torch.tensor([0.3, 1.2]))
    return torch.view_as_real(torch.view_as_complex(x.reshape(-1, 2, 2)) * turns).flatten(1)


@torch.jit.script
def scripted(x):
    return x.view(x.size(0), 2, 2).sum(-1)


FUNCTIONS = {
    "factories": lambda x: (
        torch.arange(x.shape[0]),
        torch.ones(x.size(0), 2, dtype=torch.int32, device=x.device),
        torch.full((2, len(x.shape)), x.shape[0]),
        torch.tensor([x.shape[0], 2]),
        torch.eye(x.shape[0]),
        x.new_zeros(x.shape[:1] + (2,)),  # noqa: RUF005
        x.new(2, 3).fill_(1),
    ),
    "sizes": lambda x: (
        x / x.shape[0] ** 0.5,
        x.long() * (1 / x.shape[0]),
        x[: math.ceil(x.shape[0] / 2)],
        x[: torch.sym_max(x.shape[0] - 2, 1)],
        x.view(torch.Size([2, x.numel() // 2])),
        x * (x.shape[0] > 2),
    ),
    "item": lambda x: (x * x.max().item(), x[: (x[:, 0] > 0).sum().item()], x + sum(x[0].tolist())),
    "casts": lambda x: (x.to("cpu", torch.float64), x.to(x > 0), x.type(torch.LongTensor), x.type(x.type())),
    "named results": lambda x: (x.max(1).values, torch.sort(x, descending=True).indices, x.topk(2)[0]),
    "operators": lambda x: (2 - x, 2**x, -x // 2, 1 / (x.abs() + 1), ~(x > 0) | (x < -1), x.T @ x, x.data),
    "through torchlib": lambda x: (
        torch.addr(x, x[:, 0], x[0]),
        torch.logaddexp2(x, x.long()),
        torch.cross(x[:, :3], x[:, 1:], dim=1),
    ),
    "through a decomposition": lambda x: (torch.kron(x[0], x[0]), F.smooth_l1_loss(x, x * 3), x.hypot(x + 1)),
    "cond": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
    "cond on a size": lambda x: torch.cond(x.shape[0] > 2, lambda: x + 1, lambda: x - 1),
    "while_loop": lambda x: torch.while_loop(
        lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x)
    ),
    "vmap": lambda x: torch.vmap(torch.vmap(lambda i, j: (x[i, j] > 0) & (i >= j), (None, 0)), (0, None))(
        torch.arange(x.shape[0]), torch.arange(4)
    ),
    "autograd function": Doubled.apply,
    "script function": lambda x: scripted(x),
    "aten ops": lambda x: torch.ops.aten.add.Tensor(torch.ops.aten.relu(x), x, alpha=2),
    "padding by a tensor": lambda x: F.pad(x, ((x[0] > 0).sum().clamp(max=3), 1), "reflect"),
    "complex": rotated,
    "spectrum": lambda x: torch.stft(
        x.repeat(1, 8), 8, 4, window=torch.hann_window(8), return_complex=True
    ).abs(),
    "bags": lambda x: F.embedding_bag((x > 0).long(), x.T, mode="max", padding_idx=0),
    **{
        f.__name__: f
        for f in (written_mask, written_through_an_earlier_view, written_through_a_symbolic_slice)
    },
    **{f.__name__: f for f in (changed_after_use, into_out, with_checks, in_blocks)},
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_agrees_with_torch(name):
    if name == "vmap" and torch.__version__ < (2, 13):
        try:
            FUNCTIONS[name](torch.ones(2, 4))
        except RuntimeError:
            pytest.skip("this torch cannot index by a batched scalar itself")
    g = traced(FUNCTIONS[name], X)
    with torch.compiler.set_stance("default"):
        assert_agrees(g, FUNCTIONS[name], X, *SIZES)


def test_a_write_through_torchlibs_view_is_not_lost_silently():
    def function(x):
        y = x[:1].clone()
        y.as_strided((2,), (2 * y.stride(1),)).zero_()
        return y

    with pytest.raises(oxtrace.TraceError, match="share memory"):
        traced(function, X)


def test_autocast_casts_as_torch_does():
    layer = nn.Linear(4, 2)

    def function(x):
        with torch.autocast("cpu", torch.float16):
            return layer(x)

    assert_agrees(traced(function, X), function, X, *SIZES, tolerance=5e-3)


def test_random_numbers_are_drawn_when_the_model_runs():
    g = traced(lambda x: x + torch.randn(4) + torch.empty(4).uniform_(), X)
    assert sum(name.startswith("Random") for name in op_types(g)) == 2


@dataclasses.dataclass(slots=True, frozen=True)
class Batch:
    features: object
    notes: list


Pair = collections.namedtuple("Pair", "first second")


def test_containers_pass_through_and_are_updated():
    def function(batch, *, scale, rows):
        batch.notes.append(batch.features * scale["by"])
        return {"pair": Pair(Batch(-batch.features, []), rows), "text": "same", "table": torch.ones(2)}

    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 4])
        batch = Batch(x, [])
        result = wrap(function)(batch, scale={"by": 3}, rows=x.shape[0])
        assert batch.features is x and result["text"] == "same" and result["pair"].second == x.shape[0]
        for index, y in enumerate([*batch.notes, result["pair"].first.features, result["table"]]):
            assert type(y) is oxtrace.Tensor
            g.output(f"y{index}", y)
    for actual, expected in zip(run(g, x=DATA), [DATA * 3, -DATA, np.ones(2)], strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_write_to_an_argument_shows_outside_once():
    def function(x):
        x += 1
        return x * (2 if x.shape[0] > 1 and x.ndim > 5 else 3)

    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 4]) * 2
        g.output("y", wrap(function)(x))
        g.output("z", x)
    np.testing.assert_array_equal(run(g, x=DATA), [(DATA * 2 + 1) * 3, DATA * 2 + 1])


def test_oxtrace_code_mixes_with_torch_code():
    inner = nn.Linear(4, 4)
    block = module_of(lambda self, x: oxtrace.op.Relu(x))
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 4])
        g.output("y", wrap(lambda y: torch.cat([wrap(inner)(block(y).sin()), x]))(-x))
    expected = torch.cat([inner(torch.tensor(-DATA).relu().sin()), torch.tensor(DATA)]).detach()
    np.testing.assert_allclose(run(g, x=DATA), expected, atol=1e-6)


def test_weights_keep_their_names_and_can_be_replaced():
    def forward(self, x):
        return self.head(self.body(x[None]) * self.gain.exp() + self.shift[:4] + self.table)

    body = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    model = module_of(forward, body=body, head=nn.Linear(4, 2), gain=nn.Parameter(torch.randn(4)))
    model.register_buffer("shift", torch.randn(9))
    model.register_buffer("table", torch.randn(4), persistent=False)
    g = agrees(model, X, *SIZES)
    assert g.state_dict().keys() == model.state_dict().keys() <= initializers(g)
    assert checked(g).graph.node[-1].name.startswith("head")
    other = copy.deepcopy(model)
    other.load_state_dict({key: torch.randn_like(value) for key, value in model.state_dict().items()})
    g.load_state_dict(other.state_dict())
    assert_agrees(g, other, X, *SIZES)


def test_native_batch_norm_saves_no_statistics_outside_training():
    def function(x, weight, mean):
        return torch.native_batch_norm(x, weight, None, mean, mean.exp(), False, 0.1, 1e-3)

    g = agrees(function, X | {"weight": [4], "mean": [4]}, *SIZES)
    assert "BatchNormalization" in op_types(g)


def test_tied_and_reused_weights_are_stored_once():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    model[1].weight = model[0].weight
    wrapped = wrap(model)
    with oxtrace.trace() as g:
        ids = g.input("ids", np.int64, ["b", "n"])
        g.output("y", wrapped(wrapped(ids).argmax(-1)))
    assert list(g.state_dict()) == ["0.weight"]


def test_modules_with_the_same_keys_keep_their_own_weights():
    first, second, third = nn.LayerNorm(4), nn.LayerNorm(4), nn.Linear(4, 4)
    with oxtrace.trace() as g:
        g.output("y", wrap(third, name="top")(wrap(second)(wrap(first)(g.input("x", np.float32, ["n", 4])))))
    assert set(g.state_dict()) == {a + b for a in ("", "layernorm_1.", "top.") for b in ("weight", "bias")}


def test_large_weights_are_not_copied():
    layer = nn.Linear(4, 4096)
    g = traced(layer, {"x": ["b", "n", 4]})
    layer.weight.data[0] += 1
    with pytest.raises(oxtrace.TraceError, match="'weight' was changed"):
        g.to_bytes()


def test_hooks_run():
    model = nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)), nn.Tanh()).eval()
    model[1].register_forward_pre_hook(lambda module, args: args[0] + 1)
    model[1].register_forward_hook(lambda module, args, result: result * 2)
    agrees(model, X, *SIZES)
    assert type(model[0].weight) is torch.Tensor


def test_the_module_is_left_unchanged():
    def forward(self, x):
        self.calls += 1
        self.count += 1
        self.total += x.sum()
        self.last = x
        self.seen.append(x)
        self.register_buffer("table", torch.arange(x.shape[0]), persistent=False)
        return x + self.table[:, None]

    model = module_of(forward, calls=0, seen=[], total=torch.zeros(()), count=nn.Buffer(torch.zeros(())))
    g = traced(model, X)
    assert (model.calls, model.seen, model.total.item(), model.count.item()) == (0, [], 0, 0)
    assert not hasattr(model, "last") and not hasattr(model, "table")
    assert_agrees(g, model, X, *SIZES)


def accumulates(self, x):
    self.state += x.sum(0)
    return x + self.state


def remembers(self, x):
    previous, self.state = self.state, x[0]
    return x - previous


def counts(self, x):
    self.state[0] += 1
    return x * self.state


@pytest.mark.parametrize("forward", [accumulates, remembers, counts])
@pytest.mark.parametrize("kind", [nn.Buffer, torch.clone])
def test_state_that_the_next_call_would_see_raises(forward, kind):
    model = module_of(forward, state=kind(torch.zeros(4)))
    with pytest.raises(oxtrace.TraceError, match="keeps no state"):
        traced(model, X)
    assert type(model.state) is torch.Tensor and not model.state.any()


def test_a_write_into_someone_elses_tensor_raises():
    outside = torch.zeros(4)
    with pytest.raises(oxtrace.TraceError, match=r"test_torch_wrap.py:\d+ writes traced values"):
        traced(lambda x: outside[:2].copy_(x[0, :2]), X)
    assert not outside.any()


def test_values_of_buffers_can_steer_python():
    def forward(self, x):
        return x[:, : int(self.width * 2)] * self.width.item() if self.width > 0 else x

    agrees(module_of(forward, width=nn.Buffer(torch.tensor(1))), X, *SIZES)


TRAINING = {
    "dropout": lambda: nn.Dropout(0.1),
    "batch norm": lambda: nn.BatchNorm1d(4),
    "rrelu": nn.RReLU,
    "lstm": lambda: nn.LSTM(4, 4, 2, dropout=0.5),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8),
    "a function": lambda: module_of(lambda self, x: torch.dropout(x, 0.5, self.training)).train(),
}


@pytest.mark.parametrize("name", TRAINING)
def test_training_mode_raises_where_it_matters(name):
    module = TRAINING[name]()
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(oxtrace.TraceError, match=r"\.eval\(\)"):
        traced(module, X)
    assert module.training and all(map(torch.equal, before.values(), module.state_dict().values()))
    agrees(module.eval(), X, *SIZES)


COMPILERS = {
    "compile": lambda model: torch.compile(model, backend="eager"),
    "script": torch.jit.script,
    "trace": lambda model: torch.jit.trace(model, torch.ones(2, 4)),
    "loaded": lambda model: torch.jit.load(io.BytesIO(torch.jit.script(model).save_to_buffer())),
    "fx": torch.fx.symbolic_trace,
    "export": lambda model: torch.export.export(
        model, (torch.ones(2, 4),), dynamic_shapes=({0: torch.export.Dim("n")},)
    ).module(),
}


@pytest.mark.parametrize("name", COMPILERS)
def test_a_compiled_module_is_traced_with_its_weights(name):
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU())
    g = traced(COMPILERS[name](model), X)
    assert_agrees(g, model, X, *SIZES)
    assert {key.removeprefix("_orig_mod.") for key in g.state_dict()} == model.state_dict().keys()


def test_misuse_is_named():
    with pytest.raises(TypeError, match="not int"):
        wrap(3)
    with pytest.raises(oxtrace.TraceError, match="inside `with oxtrace"):
        wrap(nn.ReLU())(DATA)
    with pytest.raises(oxtrace.ShapeError):
        traced(nn.Linear(5, 2), X)
    with pytest.raises(oxtrace.TraceError, match="needs the elements"):
        traced(lambda x: x.numpy(), X)
    with pytest.raises(oxtrace.TraceError, match="needs the size n"):
        traced(lambda x: [x[i] for i in range(x.shape[0])], X)


@pytest.mark.parametrize("eager", [False, True])
def test_wrapped_code_works_in_bodies_and_in_eager_mode(eager):
    layer = nn.Linear(4, 4)

    def step(x):
        return layer(x).tanh() * (2 if x.shape[0] > 2 else 1) + torch.ones(4)

    with oxtrace.trace(eager=eager) as g:
        x = g.input("x", shape=["n", 4], example=DATA)
        y = oxtrace.fori_loop(0, 2, lambda _, carry: wrap(step)(carry), x)
        y = oxtrace.cond(y.sum() > -100, wrap(layer), lambda y: y, (y,))
        g.output("y", oxtrace.function(wrap(step))(wrap(step)(y)))
    assert_agrees(g, lambda x: step(step(layer(step(step(x))))), X, *SIZES)


def test_what_a_hook_keeps_can_be_an_output():
    model, kept = nn.Sequential(nn.ReLU(), nn.Tanh()), []
    model[0].register_forward_hook(lambda module, args, result: kept.append(result))
    with oxtrace.trace() as g:
        wrap(model)(g.input("x", np.float32, ["n", 4]))
        g.output("y", kept[0])
    np.testing.assert_array_equal(run(g, x=DATA), DATA.clip(0))


@pytest.mark.parametrize(
    "source",
    [
        "torch.arange(1, 1 + n * 0.1, 0.1)",
        "torch.arange(1, end=1 + n * 0.1, step=0.1, dtype=torch.float64)",
        "torch.arange(n * 1.1, dtype=torch.int64)",
        "torch.arange(n * 1.1, dtype=torch.int32)",
        "x[0, 0].sign().half() * (n / 2)",
        "x.long().sum().item() - x[0, 0].int()",
        "x[0, 0].abs().byte().expand((x.abs() >= 0).sum().item() * 100)",
        "x * isinstance(n, int) + isinstance(n / 2, int) + 2 * isinstance(n / 2, (str, float))",
    ],
)
def test_symbolic_numbers_act_as_pythons(source):
    agrees(eval(f"lambda x: (lambda n: {source})(x.shape[0])"), {"x": ["n", 4]}, {"n": 3}, {"n": 5})


def test_a_constant_that_numpy_changes_is_refused():
    def function(x):
        ones = torch.ones(4)
        before = x * ones
        ones.numpy()[:] = 2
        return before + ones

    with pytest.raises(oxtrace.TraceError, match="changed without torch"):
        traced(function, {"x": [4]})


def test_an_offset_into_the_memory_of_a_view():
    agrees(lambda x: (y := x[1:]).as_strided([2], y.stride(), y.storage_offset() + 1), {"x": [4]})
    with pytest.raises(oxtrace.TraceError, match="storage_offset"):
        traced(lambda x: (y := x[1:]).as_strided([2], y.stride(), 0), {"x": [4]})
