"""What shares memory in torch sees a later write to it, or something raises."""

import numpy as np
import pytest
import torch
from support import run

import oxtrace
from oxtrace import TraceError, nn, op

SIZES = pytest.mark.parametrize("size", [2, 100])


@SIZES
@pytest.mark.parametrize("ones", [np.ones, torch.ones])
@pytest.mark.parametrize("view", ["t", "t[0]", "t.reshape(-1)", "t.unfold(0, 1, 1)"])
def test_a_tensor_of_an_array_that_has_changed_raises(view, ones, size):
    with pytest.raises(TraceError, match="was changed"):
        with oxtrace.trace() as g:
            tensor = eval(view, {"t": oxtrace.from_numpy(array := ones((size, size)))})
            array[0] = 5
            g.output("y", tensor + g.input("x", np.float32, [1]))
        g.to_bytes()


def test_a_small_array_may_change_once_its_tensor_has_been_used():
    array = np.zeros(2, np.float32)
    with oxtrace.trace() as g:
        total, copy = 0, oxtrace.tensor(array)
        for array[0] in (1, 2, 4):
            total = total + oxtrace.from_numpy(array)
        g.output("y", total + copy)
    assert run(g).tolist() == [7, 0]


@pytest.mark.parametrize("function", [oxtrace.meshgrid, oxtrace.broadcast_tensors])
@pytest.mark.parametrize("place", [0, 1])
def test_a_write_through_any_result_to_an_array_raises(function, place):
    with oxtrace.trace(), pytest.raises(TraceError, match="changed in place"):
        function(np.ones(1, np.float32), np.ones(1, np.float32))[place].add_(1)


def loaded(values):
    layer = nn.Linear(*values.shape, bias=False)
    layer.load_state_dict({"weight": values})
    return layer.weight


@SIZES
@pytest.mark.parametrize("make", [loaded, nn.Parameter, lambda a: nn.Parameter(oxtrace.tensor(a))])
@pytest.mark.parametrize("read", ["p.detach().numpy()", "np.asarray(p.data.T)", "p.data[0].numpy()"])
@pytest.mark.parametrize("write", ["p.fill_(3)", "p.add_(2)", "p[0] = 3", "p.copy_(p.numpy().T * 3)"])
def test_the_array_of_a_parameter_follows_it(write, read, make, size):
    names = {"p": make(np.ones((size, size), np.float32)), "np": np}
    array, copy = eval(read, names), np.array(names["p"])
    exec(write, names)
    assert (array.flat[0], copy.max()) == (3, 1)


def test_randomising_raises_for_as_long_as_the_array_of_a_parameter_is_held():
    array = (p := loaded(np.ones((2, 2), np.float32))).numpy()
    with pytest.raises(TraceError, match="never drawn"):
        p.normal_()
    assert p.add_(1).tolist() == array.tolist() == [[2, 2], [2, 2]]
    del array
    assert "unfilled" in repr(p.normal_())


@pytest.mark.parametrize("share", [oxtrace.from_numpy, oxtrace.t, oxtrace.diagonal])
def test_randomising_raises_where_it_would_miss_a_plain_array(share):
    p = nn.Parameter(share(array := np.ones((2, 2), np.float32)))
    with pytest.raises(TraceError, match="never drawn"):
        nn.init.normal_(p)
    with pytest.raises(TypeError, match="draws no values"):
        nn.init.normal_(share(array))
    del array
    assert "unfilled" in repr(p.normal_())


class Head(nn.Module):
    def forward(self, x, clones):
        head = x[: (x > 0).sum()]
        return head.clone() if clones else head


def test_a_returned_view_that_cannot_share_its_base_raises():
    x = np.arange(1000, dtype=np.float32)
    assert Head()(x, True).shape == (999,)
    with pytest.raises(TraceError, match="cannot share"):
        Head()(x, False)


class Counting(nn.Module):
    calls = 0

    def forward(self, x, step):
        self.calls += step
        return op.RMSNormalization(x, x) * self.calls


def test_a_forward_that_needs_a_newer_opset_runs_once():
    module = Counting()
    np.testing.assert_allclose(module(np.ones(2, np.float32), 1), [1, 1], rtol=1e-4)
    with oxtrace.trace(opset=24) as swish:
        swish.output("y", op.TensorScatter(x := swish.input("x", np.float32, [1, 2, 1]), x))
    chain = nn.Sequential(lambda x: calls.append(1) or x, swish)
    calls = []
    assert chain(np.ones((1, 2, 1), np.float32)).shape == (1, 2, 1)
    assert module.calls == len(calls) == 1


def test_a_body_outside_a_trace_may_need_a_newer_opset():
    def forward(x):
        return oxtrace.cond(x.sum() > 0, lambda: op.RMSNormalization(y := x.view(1, -1), y), lambda: x[None])

    np.testing.assert_allclose(nn.Sequential(forward)(np.full(2, 3, np.float32)), [[3, 3]], rtol=1e-4)


@pytest.mark.parametrize("mapped", [False, True])
def test_the_array_of_memory_that_may_move_follows_writes(mapped, tmp_path):
    memory = np.memmap(tmp_path / "data", np.float32, "w+", shape=3) if mapped else torch.zeros(3)
    p, q = nn.Parameter(memory), nn.Parameter(memory)
    array = p.data[1:].numpy()
    q.data[1] = 5
    assert array.tolist() == [5, 0]
    p.data.add_(1)
    assert array.tolist() == [6, 1]


@SIZES
@pytest.mark.parametrize("view", ["p[0]", "p.T", "p.float()", "oxtrace.flatten(p)", "p.data[1:]"])
@pytest.mark.parametrize("write", ["array[0] = 5", "p.data[0] = 5"])
def test_a_tensor_of_a_parameter_that_has_changed_raises(view, write, size):
    p = nn.Parameter(array := np.ones((size, size), np.float32))
    with pytest.raises(TraceError, match="was changed"):
        with oxtrace.trace() as g:
            tensor = eval(view, {"p": p, "oxtrace": oxtrace})
            exec(write, {"p": p, "array": array})
            g.output("y", tensor + g.input("x", np.float32, [1]))
        g.to_bytes()


def test_an_array_of_a_parameter_keeps_it_from_being_randomised():
    p = nn.Parameter(oxtrace.zeros(3))
    array = p.numpy()[1:]
    with pytest.raises(TraceError, match="never drawn"):
        nn.init.normal_(p)
    del array
    assert "unfilled" in repr(nn.init.normal_(p))


def test_results_that_are_views_of_one_tensor_share_memory_or_cannot_be_written():
    x = np.ones(1000, np.float32)
    first, second = nn.Sequential(lambda x: ((y := x + 1)[:3], y[1:]))(x)
    first[1] = 7
    assert second[0] == 7
    for result in nn.Sequential(lambda x: (y := x + 1, y[: x.sum().long() // 2]))(x):
        with pytest.raises(ValueError, match="read-only"):
            result[0] = 7


def test_a_guarded_model_may_have_an_output_of_uncountable_size():
    with oxtrace.trace() as g:
        g.output("head", g.input("x", np.float32, [oxtrace.Dim("n", max=2)])[:2])
        g.output("y", g.input("huge", np.uint8, [2**63 - 1] * 2))
    assert len(g.to_proto().graph.node) > 2  # those of the guard


@pytest.mark.parametrize("mapped", [False, True])
def test_the_array_of_memory_that_may_move_follows_its_owner(mapped, tmp_path):
    memory = np.memmap(tmp_path / "data", np.float32, "w+", shape=3) if mapped else torch.zeros(3)
    p = nn.Parameter(memory)
    arrays = p.numpy(), np.asarray(p)
    memory[1] = 5
    del p, memory
    assert [array.tolist() for array in arrays] == [[0, 5, 0]] * 2
    with pytest.raises(ValueError, match="read-only"):
        arrays[0][0] = 1


def test_torchs_memory_is_held_in_place_only_for_an_array_of_the_users():
    p = nn.Parameter(tensor := torch.ones(1 << 18))
    with oxtrace.trace() as g:
        g.output("y", p + g.parameter("copy", p.data))
    assert run(g).min() == 2 and tensor.untyped_storage().resizable()
    array = p.numpy()
    with pytest.raises(RuntimeError, match="not resizable"):  # as after torch's own `numpy`
        tensor.untyped_storage().resize_(0)
    if hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        tensor.share_memory_()
        assert array.sum() == 1 << 18


def test_the_array_behind_a_randomised_parameter_is_not_given_out():
    nn.init.normal_(nn.Parameter(zeros := oxtrace.zeros(3)))
    with pytest.raises(TraceError, match="draws none"):
        zeros.numpy()
    assert np.isnan(np.asarray(zeros)).all()
    p = nn.Parameter(zeros := oxtrace.zeros(3))
    array = zeros.numpy()
    with pytest.raises(TraceError, match="never drawn"):
        nn.init.normal_(p)
    assert p.tolist() == array.tolist()


def test_a_filled_part_of_an_unfilled_weight_keeps_its_values_in_a_graph():
    layer = nn.Linear(2, 2, bias=False)
    row = layer.weight.data[0].fill_(3)
    with oxtrace.trace() as g:
        g.output("y", op.Neg(row))
    layer.load_state_dict({"weight": np.ones((2, 2))})
    assert run(g).tolist() == [-3, -3]


def test_an_element_of_a_parameter_can_be_written_to_an_array():
    array = oxtrace.zeros(2)
    array[0] = nn.Parameter(np.float32([1, 2]))[1:]
    assert array.tolist() == [2, 0]


@pytest.mark.parametrize("conj", ["a.conj()", "lib.conj(a)", "a[:].conj()[:]"])
@pytest.mark.parametrize("write", ["a[0] = 5j", "a *= 1j", "a[1:] -= 1j"])
def test_a_conjugate_follows_its_array(write, conj):
    results = []
    for lib in (oxtrace, torch):
        names = {"a": lib.tensor(np.complex64([1j, 2])), "lib": lib}
        results.append(eval(conj, names))
        exec(write, names)
    assert results[0].tolist() == results[1].tolist()
    with pytest.raises(ValueError, match="read-only"):
        results[0][0] = 1
