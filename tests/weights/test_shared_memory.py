"""A write reaches all that shares its memory in torch, or it raises, across NumPy, torch and graphs."""

import operator
import os
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from support import run

import oxtrace
from oxtrace import TraceError, nn

SIZES = pytest.mark.parametrize("size", [2, 100])
FOREIGN = pytest.mark.parametrize(
    "ones", [lambda *shape: np.ones(shape, np.float32), torch.ones], ids=["numpy", "torch"]
)


@SIZES
@FOREIGN
@pytest.mark.parametrize(
    "alias",
    [
        "oxtrace.from_numpy(a)",
        "oxtrace.as_tensor(a, dtype=oxtrace.float32)",
        "oxtrace.transpose(a, 0, 1)",
        "oxtrace.split(a, 1)[0]",
        "oxtrace.einsum('ij->ji', a)",
        "nn.Flatten(0)(a)",
        "nn.functional.relu(a, inplace=True)",
    ],
)
def test_in_a_trace_a_write_that_would_reach_an_array_raises(alias, ones, size):
    with oxtrace.trace(), pytest.raises(TraceError, match="changed in place"):
        eval(alias, {"a": ones(size, size), "oxtrace": oxtrace, "nn": nn}).add_(1)


@pytest.mark.parametrize(
    "copy", ["oxtrace.tensor(a)", "oxtrace.as_tensor(a, dtype=oxtrace.float64)", "oxtrace.flatten(a.T)"]
)
def test_in_a_trace_a_copy_of_an_array_can_be_written_to(copy):
    with oxtrace.trace() as g:
        g.output("y", eval(copy, {"a": (a := np.ones((2, 2), np.float32)), "oxtrace": oxtrace}).add_(1))
    assert (run(g).min(), a.max()) == (2, 1)


def test_the_old_constructors_share_an_array():
    oxtrace.FloatTensor(array := np.ones(2, np.float32)).mul_(2)
    assert array.tolist() == [2, 2]


STEPS = """
x.transpose(0, -1); x.movedim(1, -1); x[1:]; x[..., ::2]; x[:, 1]; x[None]; x.flatten(1); x.contiguous()
x.diagonal(); x.diagonal(1, 0, -1); x.diagonal(-1, -1, 1); x.unfold(0, 2, 1); x.unfold(-1, 2, 2)
x.contiguous(memory_format=torch.channels_last); x.to(memory_format=torch.channels_last)
"""


class Steps(nn.Module):
    def forward(self, x, steps):
        for step in steps:
            x = eval(step, {"x": x, "torch": torch})
        return x


@pytest.mark.parametrize("make", [oxtrace.tensor, torch.tensor, lambda a: nn.Parameter(a.copy())])
@pytest.mark.parametrize("shape", [(3, 4, 3, 4), (2, 1, 4, 4), (5, 6, 7, 8)], ids=str)
def test_what_a_module_returns_outside_a_trace_follows_its_base_as_in_torch(shape, make):
    forms = [form.strip() for line in STEPS.strip().splitlines() for form in line.split(";")]
    values, compared = np.arange(np.prod(shape), dtype=np.float32).reshape(shape), 0
    for seed in range(40 * int(os.environ.get("OXTRACE_ROUNDS", "1"))):
        steps = random.Random(seed).choices(forms, k=1 + seed % 3)
        try:
            expected = Steps().forward(theirs := torch.tensor(values), steps)
        except (RuntimeError, IndexError):
            continue
        actual = Steps()(ours := make(values), steps)
        theirs.neg_(), ours.neg_()
        assert_array_equal(np.asarray(actual), expected.numpy(), str(steps), strict=True)
        compared += 1
    assert compared > 20


def test_a_view_of_a_torch_tensor_survives_a_move_and_takes_writes():
    view = oxtrace.transpose(tensor := torch.zeros(100, 100), 0, 1)
    tensor.share_memory_()
    view[1] = 2
    assert tensor[:, 1].min() == 2 == np.asarray(view)[1].max()


def views(size, *forms):
    p = nn.Parameter(oxtrace.zeros(size, size))
    module = nn.ParameterList([p, *(nn.Parameter(eval(form, {"p": p})) for form in forms)])
    return module, np.arange(size * size, dtype=np.float32).reshape(size, size)


def traced(*parameters):
    with oxtrace.trace() as g:
        for i, parameter in enumerate(parameters):
            g.output(f"y{i}", oxtrace.op.Neg(parameter))
    return g


@SIZES
def test_one_key_loads_all_views_of_a_weight_in_a_graph(size):
    module, values = views(size, "p.T", "p[1]")
    g = traced(*module)
    g.load_state_dict({"1": values})
    for actual, expected in zip(run(g), (values.T, values, values.T[1]), strict=True):
        assert_array_equal(-actual, expected)
    assert not np.asarray(module[0]).any()

    g = traced(module[1])  # the key is then no weight's
    g.load_state_dict({"0": values})
    assert_array_equal(-run(g), values.T)


def test_a_key_that_would_load_a_part_of_a_weight_in_a_graph_raises():
    module, values = views(2, "p[:, 0]", "p[:, 1]")
    with pytest.raises(TraceError, match="'0' shares a part"):
        traced(*module).load_state_dict({"1": values[1]})
    g = traced(module[1], module[2])
    g.load_state_dict({"1": values[1]})
    assert [(-y).tolist() for y in run(g)] == [[2, 3], [0, 0]]


@FOREIGN
def test_parameters_that_were_made_of_one_array_are_tied_in_a_graph(ones):
    module = nn.ParameterList([nn.Parameter(array := ones(2, 2)), nn.Parameter(array.T)])
    g = traced(*module)
    g.load_state_dict({"0": np.float32([[1, 2], [3, 4]])})
    assert g.state_dict()["1"].tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("lib", [torch, oxtrace])
def test_assigning_leaves_the_old_parameter_to_those_who_hold_it(lib):
    first, second = (lib.nn.Linear(1, 1, bias=False) for _ in range(2))
    first.weight = second.weight = lib.nn.Parameter(lib.ones(1, 1))
    first.load_state_dict({"weight": lib.zeros(1, 1)}, assign=True)
    assert (first.weight.item(), second.weight.item()) == (0, 1)


def test_assigning_one_key_of_a_tied_weight_fills_both_and_an_earlier_graph():
    module = nn.ParameterList([nn.Parameter(oxtrace.empty(2))] * 2)
    g = traced(module[0])
    module.load_state_dict({"1": np.ones(2, np.float32)}, assign=True)
    assert module[0] is module[1] and module[0].tolist() == (-run(g)).tolist() == [1, 1]


@SIZES
@FOREIGN
def test_randomising_raises_for_as_long_as_the_array_is_held(ones, size):
    p = nn.Parameter(array := ones(size, size))
    g = traced(p)
    with pytest.raises(TraceError, match="never drawn"):
        nn.init.normal_(p)
    p[1] = 2
    assert array[1, 0] == 2
    del array
    p[0].normal_()
    assert p[1, 0].item() == 2 and run(g).min() == -1
    with pytest.raises(TraceError, match="no values"):
        p.numpy()


def test_randomising_leaves_the_parameters_that_overlap_unfilled():
    table = oxtrace.ones(2, 2)
    first, same, other = map(nn.Parameter, (table[0], table[0], table[1]))
    nn.init.normal_(first)
    assert other.tolist() == [1, 1]
    with pytest.raises(TraceError, match="no values"):
        same.numpy()


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"])
@pytest.mark.parametrize("scalar", [np.log(100), np.int64(3)])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_numpy_scalar_on_the_left_counts_as_a_number(name, scalar, dtype):
    ours, theirs = (
        getattr(operator, name)(scalar, lib.arange(1, 4, dtype=getattr(lib, dtype)))
        for lib in (oxtrace, torch)
    )
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), 1e-5, strict=True)
