"""Modules and parameters: keys, names, sharing, and the habits of torch code."""

import collections
import copy
import gc
import pickle
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from support import checked, op_types, run

import oxtrace
import oxtrace.nn.functional as F
from oxtrace import TraceError, nn, op

X = np.arange(6, dtype=np.float32).reshape(1, 2, 3) - 2


def traced(function, example=X, **options):
    with oxtrace.trace(**options) as g:
        g.output("y", function(g.input("x", example=example)))
    return g


def initializers(g):
    return {
        tensor.name: list(tensor.dims)
        for tensor in checked(g).graph.initializer
        if "const" not in tensor.name
    }


class Shift(nn.Module):
    def __init__(self, amount):
        super().__init__()
        self.amount = nn.Parameter(np.float32(amount))

    def forward(self, x):
        return x + self.amount


class Holder(nn.Module):
    def __init__(self, forward, **members):
        super().__init__()
        self.function = forward
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def zoo(library):
    """Every kind of member, written once for both libraries."""
    nn = library.nn

    class Zoo(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", library.arange(4).float().sin())
            self.register_buffer("scratch", library.ones(3), persistent=False)
            self.register_parameter("absent", None)
            self.gain = nn.Parameter(library.ones(3) * 2)
            self.offset = nn.Buffer(library.zeros(3))
            self.stack = nn.Sequential(collections.OrderedDict(fc=nn.Linear(3, 3), act=nn.ReLU()))
            self.layers = nn.ModuleList([nn.Linear(3, 3), nn.BatchNorm1d(2)])
            self.layers.insert(1, nn.LayerNorm(3))
            self.heads = nn.ModuleDict({"z": nn.Linear(3, 3), "a": self.stack.fc})
            self.mix = nn.ParameterList(nn.Parameter(library.randn(3) * 0.1) for _ in range(2))
            self.named = nn.ParameterDict({name: nn.Parameter(library.empty(3)) for name in "ba"})
            self.apply(self.initialize)

        @staticmethod
        def initialize(module):
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                module.weight.data[0].zero_()
                module.bias.data.zero_()

        def forward(self, x):
            x = self.stack(x * self.gain + self.table[:3] + self.offset) * self.scratch
            for layer in self.layers[:2]:
                x = layer(x)
            x = self.heads["z"](self.layers[-1](x)) + self.heads["a"](x)
            return x * self.mix[0].exp() - self.mix[1] / (1 + self.named["a"] ** 2) + self.named["b"][0]

    return Zoo().eval()


def randomized(reference):
    torch.manual_seed(0)
    for parameter in reference.requires_grad_(False).parameters():
        parameter.normal_()
    return reference


def test_members_have_torchs_keys_and_order():
    port, reference = zoo(oxtrace), zoo(torch)
    assert list(port.state_dict()) == list(reference.state_dict())
    for walk in ("named_modules", "named_children", "named_parameters", "named_buffers"):
        assert [name for name, _ in getattr(port, walk)()] == [name for name, _ in getattr(reference, walk)()]
    assert sum(p.numel() for p in port.parameters()) == sum(p.numel() for p in reference.parameters())
    assert port.get_submodule("heads.a") is port.stack[0]
    assert port.get_parameter("mix.1") is port.mix[-1]
    assert "(fc): Linear(in_features=3, out_features=3)" in repr(port)


@pytest.mark.parametrize("inside_the_trace", [False, True])
def test_a_port_matches_torch(inside_the_trace):
    reference = randomized(zoo(torch))

    def loaded():
        port = zoo(oxtrace)
        assert port.load_state_dict(reference.state_dict()) == ([], [])
        return port

    g = traced((lambda x: loaded()(x)) if inside_the_trace else loaded())
    np.testing.assert_allclose(run(g, x=X), reference(torch.tensor(X)), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(loaded()(X), reference(torch.tensor(X)), rtol=1e-5, atol=1e-5)
    assert set(g.state_dict()) < set(reference.state_dict())


def test_a_graph_takes_torchs_whole_state_dict():
    g, reference = traced(zoo(oxtrace)), randomized(zoo(torch))
    g.load_state_dict(reference.state_dict())
    np.testing.assert_allclose(run(g, x=X), reference(torch.tensor(X)), rtol=1e-5, atol=1e-5)
    with pytest.raises(KeyError, match="weigth"):
        g.load_state_dict({"stack.fc.weigth": np.eye(3)})


def test_paths_become_scopes():
    model = Holder(
        lambda self, x: self.blocks[1](x), blocks=nn.ModuleList([Shift(1), nn.Sequential(Shift(2))])
    )
    assert [node.name for node in checked(traced(model)).graph.node] == ["blocks.1/0/Add_1"]


@pytest.mark.parametrize(
    "call", [lambda m, x: m(x), lambda m, x: m.forward(x), lambda m, x: m.a(x) + m.b.amount]
)
def test_names_are_keys_however_the_module_is_entered(call):
    model = Holder(lambda self, x: self.b(self.a(x)), a=Shift(1), b=Shift(2))
    assert list(initializers(traced(lambda x: call(model, x)))) == ["a.amount", "b.amount"]


def test_modules_with_equal_keys_keep_their_own_weights():
    first, second = Shift(10), Shift(100)
    in_a_list = Holder(lambda self, x: self.plain[1](self.plain[0](x)), plain=[Shift(10), Shift(100)])
    for function in (lambda x: second(first(x)), lambda x: Shift(100)(Shift(10)(x)), in_a_list):
        g = traced(function)
        assert len(initializers(g)) == 2
        np.testing.assert_array_equal(run(g, x=X), X + 110)
        assert g.to_bytes() == traced(function).to_bytes()


def test_a_key_gives_way_to_an_input_of_that_name():
    with oxtrace.trace() as g:
        g.output("y", Shift(1)(g.input("amount", example=X)))
    g.load_state_dict({"amount": np.float32(5)})
    np.testing.assert_array_equal(run(g, amount=X), X + 5)


def test_one_weight_serves_both_branches_a_loop_and_a_function():
    shift = Shift(3)

    def function(x):
        x = oxtrace.cond(x.sum() > 0, lambda: shift(x), lambda: -shift(x))
        return oxtrace.function(shift)(oxtrace.fori_loop(0, 2, lambda _, x: shift(x), x))

    g = traced(function)
    assert initializers(g) == {"amount": []}
    np.testing.assert_array_equal(run(g, x=X), X + 12)


def test_each_graph_keeps_the_weights_it_was_traced_with():
    shift = Shift(1)
    first = traced(shift)
    shift.load_state_dict({"amount": np.float32(2)})
    second = traced(shift)
    second.load_state_dict({"amount": np.float32(3)})
    assert [run(g, x=X)[0, 0, 2] for g in (first, second, traced(shift))] == [1, 3, 2]


def test_the_slopes_of_images_are_stored_as_prelu_reads_them():
    model = nn.PReLU(3)
    model.load_state_dict({"weight": np.float32([1, 2, 3])})
    images = -np.ones((1, 3, 2, 2), np.float32)
    with oxtrace.trace() as g:
        g.output("y", model(g.input("x", np.float32, images.shape)))
    g = oxtrace.load(g.to_bytes())
    assert [node.op_type for node in g.nodes] == ["PRelu"]
    assert g.state_dict()["weight"].tolist() == [1, 2, 3]
    g.load_state_dict({"weight": np.float32([4, 5, 6])})
    assert run(g, x=images)[0, :, 0, 0].tolist() == [-4, -5, -6]


@pytest.mark.parametrize("embeds_first", [True, False])
def test_a_tied_weight_is_stored_once(embeds_first):
    table = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    steps = [lambda m, x: m.embed([1, 4]).sum(), lambda m, x: m.head(x)][:: 1 if embeds_first else -1]
    model = Holder(
        lambda self, x: sum(step(self, x) for step in steps),
        embed=nn.Embedding(5, 3),
        head=nn.Linear(3, 5, False),
    )
    model.head.weight = model.embed.weight
    model.load_state_dict({"embed.weight": table})
    g = traced(model)
    assert initializers(g) == {"embed.weight": [3, 5]}
    for weights in (table, table * 2):
        g.load_state_dict({"head.weight": weights})
        np.testing.assert_array_equal(g.state_dict()["embed.weight"], weights)
        np.testing.assert_allclose(run(g, x=X), X @ weights.T + weights[[1, 4]].sum(), rtol=1e-5)


def test_a_transposed_weight_is_a_plain_initializer_also_in_a_caller():
    weight = np.arange(9, dtype=np.float32).reshape(3, 3)
    parameter = nn.Parameter(weight, name="proj")
    inner = traced(lambda x: F.linear(x, parameter) + x @ parameter.T)
    outer = traced(inner)
    assert "Transpose" not in op_types(outer)
    (key,) = outer.state_dict()
    np.testing.assert_array_equal(outer.state_dict()[key], weight)
    outer.load_state_dict({key: weight**2})
    np.testing.assert_array_equal(run(outer, x=X), 2 * X @ (weight**2).T)
    np.testing.assert_array_equal(run(inner, x=X), 2 * X @ weight.T)
    assert outer.to_ir().graph.initializers[key].const_value.tobytes() == (weight**2).T.tobytes()


@pytest.mark.parametrize("layer", ["Linear", "RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("width", [3, 80])
def test_a_saved_model_still_takes_torchs_layout(layer, width, tmp_path):
    x = np.ones((1, 2, width), np.float32) / width
    port, reference = getattr(nn, layer)(width, width), getattr(torch.nn, layer)(width, width)
    port.load_state_dict(copy.deepcopy(reference.state_dict()))
    traced(lambda x: port(x)[0], x).save(tmp_path / "m.onnx")
    state = randomized(reference).state_dict()
    for g in (oxtrace.load(tmp_path / "m.onnx"), traced(oxtrace.load(tmp_path / "m.onnx"), x)):
        g.load_state_dict(state)
        np.testing.assert_allclose(run(g, x=x), reference(torch.tensor(x))[0], atol=1e-5)
        again = oxtrace.load(g.to_bytes()).state_dict()
        assert all(np.array_equal(again[key], state[key]) for key in state)
        with pytest.raises(oxtrace.ShapeError):
            g.load_state_dict({key: weight[:2] for key, weight in state.items()})


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor, nn.Parameter, op.Identity])
def test_functions_take_any_kind_of_weight(kind):
    weight, bias = np.arange(12, dtype=np.float32).reshape(4, 3), np.ones(4, np.float32)
    g = traced(lambda x: F.layer_norm(F.linear(x, kind(weight), kind(bias)), [4], kind(bias)))
    expected = torch.nn.functional.layer_norm(torch.tensor(X @ weight.T + bias), [4])
    np.testing.assert_allclose(run(g, x=X), expected, atol=1e-5)
    np.testing.assert_array_equal(F.linear(X, kind(weight)), X @ weight.T)


def test_building_allocates_no_weights():
    tracemalloc.start()
    model = nn.Sequential(nn.Embedding(10**6, 10**4), nn.Linear(10**4, 10**6)).half()
    nn.init.zeros_(model[1].bias)
    traced(model, np.zeros((1, 2), np.int64))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def written(shape):
    array = oxtrace.empty(shape)
    array[:] = 2
    return array


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LayerNorm(3).weight,
        lambda: nn.Parameter(oxtrace.empty(3)),
        lambda: nn.Parameter(0.5 * oxtrace.randn(1, 3).squeeze(0) + 1),
        lambda: nn.Parameter(oxtrace.empty(3).normal_(std=0.02).to(oxtrace.float32).clone()),
        lambda: nn.Parameter(nn.init.normal_(oxtrace.zeros(3))),
        lambda: nn.init.kaiming_uniform_(nn.Parameter(oxtrace.ones(3))),
        lambda: nn.Parameter(nn.Parameter(oxtrace.ones(3)).data.normal_(0, 0.02).mul_(2)),
        lambda: nn.Parameter(torch.empty(3, device="meta")),
        lambda: nn.Parameter(nn.Linear(3, 3).weight[0] * 2),
    ],
)
def test_an_unfilled_parameter_raises_by_name_until_it_is_filled(make, tmp_path):
    model = nn.Sequential(Holder(lambda self, x: x * self.gain, gain=make()))
    g = traced(model)
    for export in (g.to_bytes, g.to_ir, g.state_dict, lambda: g.save(tmp_path / "m.onnx"), lambda: g(X)):
        with pytest.raises(TraceError, match=r"'0\.gain' has no values"):
            export()
    assert not list(tmp_path.iterdir())
    model.load_state_dict({"0.gain": oxtrace.full((3,), 2)})
    np.testing.assert_array_equal(run(g, x=X), X * 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Parameter(oxtrace.ones(3) * 2),
        lambda: nn.Parameter(torch.full((3,), 2.0)),
        lambda: nn.Parameter(np.full(3, 2, ">f4")),
        lambda: nn.Parameter(written(3)),
        lambda: nn.Parameter(oxtrace.empty(3).fill_(2)),
        lambda: nn.Parameter(nn.init.constant_(oxtrace.empty(3), 2)),
        lambda: nn.init.constant_(nn.LayerNorm(3).weight, 2),
        lambda: nn.init.ones_(nn.LayerNorm(3).weight).data.add_(1),
        lambda: nn.LayerNorm(3).state_dict()["weight"].copy_(torch.tensor(2)),
    ],
)
def test_real_values_are_kept(make):
    gain = make()
    np.testing.assert_array_equal(run(traced(lambda x: x * gain), x=X), X * 2)


def test_editing_a_parameter_outside_a_trace():
    array = np.zeros((2, 2), np.float32)
    parameter = nn.Parameter(array)
    parameter.data[0, 1] = 3
    parameter.data *= 2
    assert parameter.tolist() == array.tolist() == [[0, 6], [0, 0]]
    assert (parameter.T + 1).tolist() == [[1, 1], [7, 1]]
    before = traced(lambda x: x * parameter.sum())
    row, corner = parameter.data[0], parameter.data[1, 1]
    row.fill_(1), corner.add_(4)
    assert parameter.tolist() == [[1, 1], [0, 4]] and parameter in {parameter}
    np.testing.assert_array_equal(run(before, x=X), X * 6)
    assert parameter.clone().zero_().sum() == parameter[[0]].zero_().sum() == 0
    layer = nn.Linear(2, 2)
    layer.weight.data[:] = parameter
    assert layer.weight.tolist() == parameter.tolist()


def test_a_transposed_copy_of_a_parameter_may_be_changed():
    weight = nn.Parameter(np.ones((3, 3), np.float32))
    g = traced(lambda x: x @ weight.t().contiguous().mul_(2))
    np.testing.assert_array_equal(run(g, x=X), X @ np.full((3, 3), 2))


def test_a_function_cannot_change_a_parameter_in_place():
    with pytest.raises(TraceError, match="changed in place"):
        nn.functional.relu(nn.Parameter(-np.ones(2, np.float32)), inplace=True)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.count.add_(1) + x,
        lambda self, x: self.count.copy_(x[0, 0]),
        lambda self, x: setattr(self, "count", x),
        lambda self, x: self.count[0].add_(1) + self.count,
        lambda self, x: self.count[0].add_(1) + x,
        lambda self, x: self.count.unfold(0, 1, 1).add_(1).sum() + x,
        lambda self, x: oxtrace.flatten(self.count).add_(1) + x,
        lambda self, x: nn.functional.relu(self.count, inplace=True) + x,
        lambda self, x: x * self.count.sum().item(),
        lambda self, x: x if self.count else -x,
    ],
)
def test_state_that_a_model_cannot_keep_raises(forward):
    module = Holder(forward, count=nn.Buffer(np.zeros(3, np.float32)))
    for entry in (module, module.forward):
        with pytest.raises(TraceError):
            traced(entry)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_changed_array_raises_by_name(transposed, dtype):
    weight = np.ones((600, 600), dtype)
    layer = nn.Linear(600, 600, bias=False)
    layer.load_state_dict({"weight": weight})
    g = traced(layer, np.ones((1, 1, 600)[not transposed :], np.float32))
    g.to_bytes()
    weight[-1, -1] = 2
    for export in (g.to_bytes, g.state_dict):
        with pytest.raises(TraceError, match="'weight' was changed"):
            export()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_casts_round_as_torchs_do(dtype):
    reference = randomized(torch.nn.Sequential(torch.nn.Linear(700, 500), torch.nn.BatchNorm1d(2)))
    port = nn.Sequential(nn.Linear(700, 500), nn.BatchNorm1d(2))
    port.load_state_dict(copy.deepcopy(reference.state_dict()))
    port.to("cpu", getattr(torch, dtype)).to(device="cuda:0")
    assert port[0].weight.dtype == dtype and port[1].num_batches_tracked.dtype == np.int64
    stored = checked(traced(port.float(), np.ones((1, 2, 700), np.float32))).graph.initializer[0]
    assert stored.raw_data == reference.to(getattr(torch, dtype)).float()[0].weight.T.numpy().tobytes()


def test_keys_that_differ_by_a_prefix_are_pointed_out():
    state = {"weight": np.ones((4, 3)), "bias": np.ones(4)}
    with pytest.raises(RuntimeError, match=r"keys lack the prefix '0\.', in 2 of 2"):
        nn.Sequential(nn.Linear(3, 4)).load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"keys have the prefix 'module.head\.', in 2 of 2"):
        nn.Linear(3, 4).load_state_dict({f"module.head.{key}": x for key, x in state.items()})


def test_all_problems_are_reported_at_once_and_nothing_is_loaded():
    model = nn.Sequential(Shift(1), nn.Linear(3, 4))
    state = {"0.amount": np.float32(9), "1.weight": np.ones((3, 4)), "extra": np.ones(1)}
    with pytest.raises(
        RuntimeError, match=r"(?s)missing: '1.bias'.*unexpected: 'extra'.*'1.weight' is \[3, 4\]"
    ):
        model.load_state_dict(state)
    with pytest.raises(oxtrace.ShapeError, match="misshapen"):
        model.load_state_dict(state, strict=False)
    assert model[0].amount.item() == 1
    del state["1.weight"]
    assert model.load_state_dict(state, strict=False) == (["1.weight", "1.bias"], ["extra"])
    model.load_state_dict({"0.amount": np.float16(2)}, strict=False, assign=True)
    assert model[0].amount.dtype == np.float16


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weight_norm_loads_older_keys_and_can_be_removed():
    reference = randomized(torch.nn.utils.weight_norm(torch.nn.Conv1d(2, 4, 2)))
    newer, older = (utils.weight_norm(nn.Conv1d(2, 4, 2)) for utils in (nn.utils.parametrizations, nn.utils))
    older.weight.data.normal_(0, 0.01)
    for port in (newer, older):
        port.load_state_dict(reference.state_dict())
    assert list(nn.utils.remove_weight_norm(older).state_dict()) == ["bias", "weight"]
    for port in (newer, older):
        np.testing.assert_allclose(run(traced(port), x=X), reference(torch.tensor(X)), atol=1e-5)


def test_hooks_change_inputs_and_outputs():
    shift = Shift(1)
    before = shift.register_forward_pre_hook(lambda module, args: args[0] * 2)
    with shift.register_forward_hook(lambda module, args, kwargs, result: -result, with_kwargs=True):
        np.testing.assert_array_equal(shift(X), -(X * 2 + 1))
    before.remove()
    np.testing.assert_array_equal(shift(X), X + 1)


def test_training_mode_is_refused():
    model = nn.Dropout()
    assert model.train(False).eval() is model and not model.training
    with pytest.raises(TraceError, match="inference"):
        model.train()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_has_weights_of_its_own(clone):
    original = nn.Sequential(Shift(1), nn.Linear(3, 3))
    twin = clone(original)
    twin.load_state_dict({"0.amount": 5.0, "1.weight": np.eye(3), "1.bias": np.zeros(3)})
    g = traced(lambda x: twin[1](twin[0](x)))
    assert list(initializers(g)) == ["0.amount", "1.weight", "1.bias"]
    np.testing.assert_array_equal(run(g, x=X), X + 5)
    assert original[0].amount.item() == 1
    with pytest.raises(TraceError, match="no values"):
        traced(original).to_bytes()


def test_sequential_chains_anything(tmp_path):
    traced(lambda x: x * 2).save(tmp_path / "double.onnx")
    linear = randomized(torch.nn.Linear(3, 3))
    chain = nn.Sequential(oxtrace.load(tmp_path / "double.onnx"), linear, op.Relu, Shift(1), lambda x: -x)
    g = traced(chain)
    np.testing.assert_allclose(run(g, x=X), -(linear(torch.tensor(X * 2)).relu() + 1), rtol=1e-5)
    assert (list(g.inputs), list(g.outputs)) == (["x"], ["y"])
    assert set(g.state_dict()) >= {"1.weight", "1.bias", "3.amount"}


def test_sequential_takes_strings_and_several_values():
    with oxtrace.trace() as encoder:
        text = encoder.input("text", str, ["n"])
        encoder.output("ids", op.LabelEncoder(text, keys_strings=["a", "b"], values_int64s=[1, 2]))
        encoder.output("is_a", op.Equal(text, "a"))
    with oxtrace.trace() as scorer:
        scorer.output("score", scorer.input("ids", np.int64, ["n"]) + 10 * scorer.input("flag", bool, ["n"]))
    words = np.array(["b", "a"], object)
    assert run(traced(nn.Sequential(encoder, scorer, torch.nn.Identity()), words), x=words).tolist() == [
        2,
        11,
    ]
    for last in (lambda ids, flag=None: ids * flag, lambda pair: pair[0] * pair[1]):
        assert nn.Sequential(encoder, last)(words).tolist() == [0, 1]
    assert nn.Sequential(lambda a, b: (a - b, b > 0), scorer)(np.array([5]), np.array([1])).tolist() == [14]


def test_a_graph_in_a_cycle_with_its_module_is_collected():
    model = Holder(lambda self, x: setattr(self, "last", self.shift(x)) or self.last, shift=Shift(1))
    references = weakref.ref(traced(model)), weakref.ref(model)
    del model
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_porting_imports_no_framework():
    code = "import oxtrace, sys; assert 'oxtrace.nn' not in sys.modules; oxtrace.nn.GRU(1, 1); "
    code += "print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert not {"torch", "onnx", "onnxruntime", "safetensors"} & set(modules.split())
