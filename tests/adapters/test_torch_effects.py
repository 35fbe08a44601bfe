"""What wrapped code leaves in modules, variables and caches: during the trace, and after it."""

import functools
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import op_types, run
from torch import nn
from torch_support import agrees, assert_agrees, module_of, traced

import oxtrace
from oxtrace.torch import wrap

X = {"x": ["n"]}
SIZES = [{"n": n} for n in (1, 2, 3, 10)]


def traced_with(function):
    """`function(x, wrap)` is given the identity in place of `wrap` for torch's result."""
    with oxtrace.trace() as g:
        g.output("y", function(g.input("x", np.float32, ["n"]), wrap))
    return g


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.skip = 0, torch.ones(1)

    def encode(self, x):
        self.skip = x * 2
        return x + 1

    def forward(self, x):
        self.steps += 1
        return x * self.steps


def through_two_methods(model, x, wrap):
    return wrap(lambda y: y + model.skip)(wrap(model.encode)(x)) + model.skip


def with_a_reset(model, x, wrap):
    y = wrap(model)(wrap(model)(x))
    model.steps = 0
    return wrap(model)(y)


def within_another_call(model, x, wrap):
    inner = wrap(model)
    return wrap(lambda y: inner(y) + 1 if y.shape[0] > 2 else inner(y))(x)


@pytest.mark.parametrize("function", [through_two_methods, with_a_reset, within_another_call])
def test_later_code_in_the_trace_sees_what_a_call_has_changed(function):
    model = Stateful()
    before = dict(vars(model))
    g = traced_with(functools.partial(function, model))
    assert vars(model) == before
    assert_agrees(g, lambda x: function(Stateful(), x, lambda f: f), X, *SIZES)


def test_an_object_is_changed_once():
    class Scheduler:
        step = 0

        def __call__(self, x):
            self.step += 1
            return x * (self.step + 1 if x.shape[0] > 2 else self.step)

    scheduler = Scheduler()
    g = traced(lambda x: scheduler(x), X)
    assert scheduler.step == 1
    assert_agrees(g, lambda x: Scheduler()(x), X, *SIZES)


@pytest.mark.parametrize(
    "value", [lambda x: 4 - x.shape[0] if x.shape[0] < 4 else 0, lambda x: bool(x.sum() > 0)]
)
def test_a_value_that_differs_between_the_sides_raises_where_it_is_used(value):
    notes = {"value": None}

    def note(x):
        notes["value"] = value(x)
        return x + 1

    with pytest.raises(oxtrace.TraceError, match="escaped"):
        traced_with(lambda x, wrap: wrap(lambda y: y * notes["value"])(wrap(note)(x)))
    assert notes == {"value": None}


def test_a_write_on_one_side_to_a_tensor_of_the_trace_is_merged():
    def function(x, wrap):
        total = x * 1
        wrap(lambda y: (total.add_(1), y)[1] if y.shape[0] > 4 else y)(x)
        return total

    assert_agrees(traced_with(function), lambda x: function(x, lambda f: f), X, {"n": 2}, {"n": 5})


def test_a_write_to_a_view_that_a_branch_returns_is_not_lost():
    def function(x, wrap):
        y = x * 1
        wrap(lambda z: z[:4] if z.shape[0] > 8 else z[:2])(y).add_(1)
        return y

    with pytest.raises(oxtrace.TraceError, match="share memory"):
        traced_with(function)


def with_a_cached_method():
    class Model(nn.Linear):
        @functools.cache  # noqa: B019
        def scale(self):
            return self.weight.exp().sum()

        def forward(self, x):
            return x * self.scale()

    return Model(2, 2)


def with_a_table_in_its_class():
    class Model(nn.Module):
        table = None

        def positions(self, n):
            if Model.table is None or len(Model.table) < n:
                Model.table = torch.arange(n)
            return Model.table[:n]

        def forward(self, x):
            return x + self.positions(len(x))

    return Model()


def with_a_growing_buffer():
    def forward(self, x):
        if len(x) > self.length:
            self.length = len(x)
            self.register_buffer("table", torch.arange(len(x)), persistent=False)
        return x + self.table[: len(x)]

    return module_of(forward, length=2, table=nn.Buffer(torch.arange(2), persistent=False))


def with_a_module_made_once():
    layer = functools.cache(lambda: nn.Sequential(nn.Tanh()))
    return lambda x: layer()(x)


def with_a_local():
    local, layer = threading.local(), nn.Linear(2, 2)

    def function(x):
        if not hasattr(local, "scale"):
            local.scale = layer.weight.sum()
        return x * local.scale

    return function


@pytest.mark.parametrize(
    "make",
    [
        with_a_cached_method,
        with_a_table_in_its_class,
        with_a_growing_buffer,
        with_a_module_made_once,
        with_a_local,
    ],
)
def test_code_with_a_cache_can_be_called_and_traced_again(make):
    function = make()
    for _ in range(2):
        g = traced_with(lambda x, wrap: wrap(function)(wrap(function)(x)))
        assert_agrees(g, lambda x: function(function(x)), X, *SIZES)


def test_an_array_of_the_module_is_left_as_it_was():
    def forward(self, x):
        self.counts[0] += 1
        return x * self.counts[0].item()

    model = module_of(forward, counts=np.zeros(1))
    g = traced(model, X)
    assert model.counts[0] == 0 and run(g, x=np.float32([3])) == 3


def test_a_write_through_an_array_is_not_lost():
    layer = nn.Linear(2, 2)

    def function(x):
        weight = layer.weight * 1
        np.fill_diagonal(weight.numpy(), 0)
        return x @ weight

    with pytest.raises(oxtrace.TraceError, match="takes an array"):
        traced(function, {"x": [2]})


def test_a_hook_that_another_thread_removes_stays_removed():
    def forward(self, x):
        thread = threading.Thread(target=handle.remove)
        thread.start()
        thread.join()
        return x + 1

    model = module_of(forward)
    handle = model.register_forward_pre_hook(lambda *args: None)
    traced(model, X)
    assert not model._forward_pre_hooks


def test_a_replacement_holds_for_a_direct_call_of_forward():
    model = module_of(lambda self, x: self.part.forward(x), part=nn.ReLU())
    assert op_types(traced(model, X, replace={"part": oxtrace.op.Abs})) == ["Abs"]


def test_a_pass_for_other_sizes_leaves_nothing_behind():
    lengths = []

    def function(x):
        lengths.append(x.ndim)
        return F.pad(x, (0, 2 - len(x))) if len(x) < 2 else x

    g = traced(function, X)
    assert lengths == [1]
    agrees(function, X, *SIZES)
    assert "If" not in op_types(g)
