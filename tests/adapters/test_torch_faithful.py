"""Wrapped code gives torch's result or raises: it never silently becomes another model."""

import collections
import copy
import gc
import itertools
import logging
import random
import threading
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import wrapped_helpers as helpers
from support import checked, op_types, run, session
from torch import cond, nn, vmap
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch_support import agrees, assert_agrees, module_of, traced

import oxtrace
from oxtrace.torch import wrap

X = {"x": ["n"]}
SIZES = [{"n": n} for n in (1, 2, 3, 10)]


def fails(g, **feeds):
    try:
        session(checked(g)).run(None, {name: np.float32(x) for name, x in feeds.items()})
    except Exception as error:
        return str(error)
    return ""


ATTEMPTS = {
    "repeat": lambda x: len([1, 2] * x.shape[0]),
    "numpy": lambda x: x.numpy().sum(),
    "cholesky": lambda x: torch.linalg.cholesky(torch.diag(x)).sum(),
    "training": lambda x: F.dropout(x, 0.5, True).sum(),
    "dtype": lambda x: (x & x).sum(),
}


@pytest.mark.parametrize("name", ATTEMPTS)
@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_refusal_that_the_code_catches_fails_the_call(name, caught):
    def function(x):
        try:
            n = ATTEMPTS[name](x)
        except caught:
            n = 1
        return x / n

    with pytest.raises(oxtrace.TraceError) as refusal:
        traced(function, X)
    assert "caught this" in refusal.value.__notes__[-1]


@pytest.mark.parametrize("attempt", [lambda x: int(x.shape[0]), lambda x: sum(1 for _ in range(x.shape[0]))])
def test_code_that_would_catch_a_refusal_is_rewritten_all_the_same(attempt):
    def function(x):
        try:
            n = attempt(x)
        except BaseException:
            n = 1
        return x / n

    agrees(function, X, *SIZES)


def test_the_code_may_catch_its_own_errors_and_those_of_constants():
    def function(x):
        try:
            if x.shape[0] > 2:
                raise KeyError
            scale = torch.linalg.cholesky(-torch.eye(2)).sum()
        except KeyError:
            scale = 2
        except RuntimeError:
            scale = 3
        return x * scale

    agrees(function, X, *SIZES)


@pytest.mark.parametrize("helper", [helpers.by_isinstance, helpers.by_isscalar])
def test_a_size_is_an_int_in_any_file(helper):
    agrees(lambda x: helper(x, x.shape[0]), X, *SIZES)


@pytest.mark.parametrize(
    ("helper", "message"),
    [
        (helpers.by_type, r"another course.*wrapped_helpers.py:\d+"),
        (helpers.by_tensor_type, "another course"),
        (helpers.by_symint, "another course"),
        (helpers.by_type_if_small, "another course"),
        (helpers.by_listed_text, "another course"),
        (helpers.by_text, r"wrapped_helpers.py:\d+ goes on with the text of n"),
        (helpers.by_stored_text, "the text of n"),
        (helpers.by_text_of_shape, "the text of n"),
        (helpers.by_key, "uses the size n as a key"),
    ],
)
def test_code_that_tells_a_symbol_from_a_number_is_refused(helper, message):
    with pytest.raises(oxtrace.TraceError, match=message):
        traced(lambda x: helper(x, x.shape[0]), X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: helpers.by_type(x, x.shape[0]) if x.shape[0] == 3 else x,
        lambda x: x * (2 if type(x.max().item()) is float else 1),
        lambda x: (x, type(x.shape[0]) is int),
        lambda x: x * torch.full((1,), 2 if type(x.shape[0]) is int else 3),
        lambda x: x.clone() if type(x) is torch.Tensor else x.clone().zero_(),
        lambda x: torch.cond(x.sum() > 0, lambda: helpers.by_type(x, x.shape[0]), lambda: -x),
        lambda x: torch.vmap(lambda y: helpers.by_type(y, x.shape[0]))(x),
        lambda x: x * random.random(),
        lambda x: x * 2 if (x.shape[0] == 1) is True else x,
        lambda x: x * 2 if (x.sum() < 0).item() is False else x,
        lambda x: x * torch.from_numpy(np.random.rand(1)),
    ],
)
def test_every_path_is_checked_with_real_numbers(function):
    with pytest.raises(oxtrace.TraceError, match="another course"):
        traced(function, X)


def test_a_size_may_be_shown(capsys):
    def function(x):
        message = f"{x.shape[0]} rows, {x.shape}"
        print(message, x)
        logging.getLogger(__name__).error("%s", x.shape)
        torch._check(x.shape[0] > 0, lambda: message)
        with torch.profiler.record_function(f"block of {x.shape[0]}"):
            return x + 1

    agrees(function, X, *SIZES)
    assert "n rows" in capsys.readouterr().out


def test_code_does_without_a_cache_that_refuses_a_size():
    for _ in range(2):
        agrees(lambda x: x + helpers.ramp(x.shape[0]), X, *SIZES, {"n": 251})


def test_einops():
    einops = pytest.importorskip("einops")  # which the environments of other torches lack
    agrees(lambda x: einops.rearrange(x, "a b -> b a"), {"x": ["n", 3]}, *SIZES)
    agrees(lambda x: einops.reduce(x, "(a k) b -> b a", "sum", k=2), {"x": ["n", 3]}, {"n": 2}, {"n": 6})


@pytest.mark.parametrize("helper", [helpers.refuses_proxies, helpers.needs_a_number])
@pytest.mark.parametrize("test", [lambda x: x.shape[0] > 8, lambda x: x.shape[0] < 8, lambda x: x.sum() > 8])
def test_a_side_that_fails_only_while_it_is_traced_is_not_dropped(helper, test):
    with pytest.raises((oxtrace.TraceError, RuntimeError, AssertionError)):
        traced(lambda x: helper(x, x.shape[0]) if test(x) else x, X)


def test_code_that_refuses_a_compiler_is_traced():
    agrees(lambda x: helpers.refuses_tracing(x, x.shape[0]) if x.shape[0] > 8 else x, X, *SIZES)


def asserts_a_size(x):
    assert x.shape[0] % 2 == 0
    return x[: x.shape[0] // 2 * 2]


def checks_a_size(x):
    torch._check(x.shape[0] % 2 == 0)
    return x + 1


def raises_on_two_tests(x):
    if x.shape[0] > 1 and x.shape[0] < 4:
        raise ValueError(f"{x.shape[0]} is too few")
    return x + 1


def raises_within_a_side(x):
    if x.shape[0] > 2:
        assert x.shape[0] != 3
        return x * 2
    return x + 1


def asserts_data(x):
    assert x.sum() != 3
    return x + 1


def asserts_data_twice(x):
    if (x > 0).any() and x.sum().item() == 3:
        raise ValueError
    return x + 1


def asserts_a_computed_size(x):
    assert x[x > 0].shape[0] != 3
    return x + 1


def asserts_without_waiting(x):
    torch._assert_async(x.sum() != 3, "the sum is not 3")
    return x + 1


@pytest.mark.parametrize(
    "function",
    [
        *(asserts_a_size, checks_a_size, raises_on_two_tests, raises_within_a_side),
        *(asserts_data, asserts_data_twice, asserts_a_computed_size, asserts_without_waiting),
    ],
)
def test_the_model_fails_where_the_code_raises(function):
    g = traced(function, X)
    assert "guard" in fails(g, x=np.ones(3))
    for n in (0, 4, 6):
        np.testing.assert_array_equal(run(g, x=np.ones(n, np.float32)), function(torch.ones(n)))
    with oxtrace.trace(guards=False) as bare:
        bare.output("y", wrap(function)(bare.input("x", np.float32, ["n"])))
    assert not fails(bare, x=np.ones(3))


def test_a_guard_names_the_line_and_no_folder():
    message = fails(traced(asserts_a_size, X), x=np.ones(3))
    assert "guard: n % 2 == 0, at test_torch_faithful.py:" in message


def test_a_proved_assertion_costs_no_node():
    assert op_types(traced(checks_a_size, {"x": [2 * oxtrace.Dim("n")]})) == ["Add"]


@pytest.mark.parametrize("first", [lambda x: x[0], lambda x: x.amax(), lambda x: x[x.shape[0] - 1]])
def test_a_branch_that_protects_an_empty_input_stays(first):
    agrees(lambda x: x - first(x) if x.shape[0] > 0 else x, X, {"n": 0}, *SIZES)


def needs_four(x):
    assert x.shape[0] >= 4 and x.sum() != 5
    return x[:4].sum()


def checks_four(x):
    torch._check(x.shape[0] >= 4)
    torch._check(x.sum().item() != 5)
    return x[:4].sum()


def asserts_an_element(x):
    if len(x) > 3:
        assert x[3] + x.sum() != 6
    return x[:4].sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: cond(x.shape[0] >= 4, needs_four, torch.sum, (x,)),
        lambda x: cond(x.shape[0] >= 4, checks_four, torch.sum, (x,)),
        lambda x: wrap(needs_four)(x) if x.shape[0] >= 4 else x[:4].sum(),
        asserts_an_element,
    ],
)
def test_a_guard_holds_only_where_its_assertion_is_reached(function):
    g = traced(function, X)
    assert [run(g, x=np.ones(n, np.float32)) for n in (0, 2, 4, 6)] == [0, 2, 4, 4]
    assert "guard" in fails(g, x=np.ones(5))


def test_a_side_for_which_no_sizes_are_found_is_kept():
    def function(x):
        return x * 2 if x.numel() == 224 * 224 and x.shape[0] == x.shape[1] else x

    agrees(function, {"x": ["h", "w"]}, {"h": 224, "w": 224}, {"h": 448, "w": 112})


def test_a_division_by_a_size_fails_as_pythons():
    def tolerant(x):
        try:
            return x.sum() + 1 / len(x)
        except ZeroDivisionError:
            return x.sum()

    agrees(tolerant, X, {"n": 0}, *SIZES)
    assert "guard" in fails(traced(lambda x: x.sum() + 1 / len(x), X), x=[])


def reshapes_if_it_must(x):
    try:
        return x.t().view(-1)
    except RuntimeError:
        return x.reshape(-1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (x.view(-1).data_ptr() == x.data_ptr()),
        lambda x: x * (x[1:]._base is None),
        lambda x: x * x.t().stride(0),
        lambda x: x * x[:, :2].is_contiguous(),
        reshapes_if_it_must,
    ],
)
def test_questions_about_the_memory_of_a_view_are_refused(function):
    with pytest.raises(oxtrace.TraceError, match="no memory layout"):
        traced(function, {"x": ["n", 3]})


def squares(y):
    return y * y


def with_backward(x):
    with torch.enable_grad():
        y = x.detach().requires_grad_()
        squares(y).sum().backward()
        return y.grad


def with_dual_numbers(x):
    ad = torch.autograd.forward_ad
    with ad.dual_level():
        return ad.unpack_dual(squares(ad.make_dual(x, x))).tangent


class Squares(torch.autograd.Function):
    @staticmethod
    def forward(context, y):
        return y * y


functional = torch.autograd.functional
GRADIENTS = {
    "jacobian": lambda x: functional.jacobian(squares, x),
    "of a Function": lambda x: functional.jacobian(Squares.apply, x),
    "by a constant": lambda x: functional.jacobian(lambda y: y * x, torch.ones(2)),
    "hessian": lambda x: functional.hessian(lambda y: squares(y).sum(), x),
    "vjp": lambda x: functional.vjp(squares, x, x),
    "jvp": lambda x: functional.jvp(squares, x, x),
    "grad": lambda x: torch.func.grad(lambda y: squares(y).sum())(x),
    "jacfwd": lambda x: torch.func.jacfwd(squares)(x),
    "backward": with_backward,
    "dual": with_dual_numbers,
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_are_refused(name):
    with pytest.raises(oxtrace.TraceError, match="takes a gradient"):
        traced(GRADIENTS[name], {"x": [2]})


def test_gradients_of_constants_are_right():
    agrees(lambda x: x @ functional.jacobian(squares, torch.tensor([1.0, 2.0])), {"x": [2]})


def seeded(x):
    torch.manual_seed(0)
    return x * torch.randn(2) + torch.empty(2).uniform_()


def forked(x):
    with torch.random.fork_rng():
        torch.default_generator.manual_seed(3)
        return x * torch.rand(2)


@pytest.mark.parametrize(
    "function", [seeded, forked, lambda x: x * torch.randn(2, generator=torch.Generator().manual_seed(1))]
)
def test_seeded_numbers_are_torchs(function):
    torch.manual_seed(0)
    agrees(function, {"x": [2]})


GENERATOR = torch.Generator()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (torch.manual_seed(0), torch.randn_like(x))[1],
        lambda x: torch.randn(x.shape[0], generator=torch.Generator()),
        lambda x: x * torch.randn(1, generator=GENERATOR),
    ],
)
def test_seeded_numbers_that_are_no_constants_are_refused(function):
    with pytest.raises(oxtrace.TraceError, match="generator"):
        traced(function, X)


LAYER = nn.Linear(2, 2)
BY_ROW = vmap(torch.dot)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:k] if (k := min(x.shape[0], x.shape[1], 8)) > 2 else x,
        lambda x: x * (2 if statically_known_true(x.shape[0] == 3) else 1),
        lambda x: x * np.minimum(x.shape[0] >> 1, 2) * (x.detach() is not x),
        lambda x: (
            x
            + torch.autograd.Variable(torch.ones(x.shape))
            + nn.Parameter(x * isinstance(x, torch.FloatTensor))
        ),
        lambda x: copy.deepcopy(LAYER)(x[:, :2]),
        lambda x: cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda x: vmap(torch.dot)(x, x) + BY_ROW(x, x),
        lambda x: nn.LayerNorm(4, elementwise_affine=False)(x[:, :1].expand(-1, 4) + torch.arange(4)),
        lambda x: (y := x + 1, s := y.shape, y.unsqueeze_(0), y * len(s) + y.ndim)[-1],
    ],
)
def test_code_that_once_met_internal_errors(function):
    agrees(function, {"x": ["n", "m"]}, {"n": 3, "m": 5}, {"n": 9, "m": 9}, {"n": 2, "m": 4})


def test_istft_of_a_symbolic_batch():
    def function(x):
        window = torch.hann_window(8)
        return torch.istft(torch.stft(x, 8, 2, window=window, return_complex=True) * 2, 8, 2, window=window)

    agrees(function, {"x": ["n", 32]}, *SIZES)


def test_generating_is_refused_quickly():
    from architectures import build

    model = build("GPT2LMHeadModel", {"vocab_size": 50, "n_embd": 8, "n_layer": 1, "n_head": 2})
    calls = itertools.count()
    model.register_forward_hook(lambda *args: (next(calls), None)[1])
    with pytest.raises(oxtrace.TraceError, match="while_loop"):
        traced(lambda ids: model.generate(ids, max_new_tokens=3), {"ids": (np.int64, ["batch", "seq"])})
    assert 0 < next(calls) < 100


def pads_if_needed(x):
    missing = 2 - x.shape[0]
    return F.pad(x, (0, missing)) if missing > 0 else x


def test_what_ports_and_hooks_keep_is_from_the_run_that_counts():
    kept, listed = {}, []
    model = nn.Sequential(module_of(lambda self, x: pads_if_needed(x)), nn.Tanh(), nn.ReLU())
    model[2].register_forward_hook(lambda module, args, result: listed.append(result))
    model[2].register_forward_hook(lambda module, args, result: helpers.keep(-result))
    with oxtrace.trace() as g:
        wrapped = wrap(model, replace={"1": lambda x: kept.setdefault("y", x.tanh())})
        g.output("result", wrapped(g.input("x", np.float32, ["n"])))
        for index, y in enumerate([kept["y"], *listed, helpers.kept.pop("x")]):
            g.output(f"y{index}", y)
    assert op_types(g).count("Tanh") == 1
    assert_agrees(g, lambda x: [model(x), pads_if_needed(x).tanh(), model(x), -model(x)], X, *SIZES)


def test_what_a_port_keeps_for_only_some_sizes_raises():
    kept = {}

    def function(x):
        return port(x * (2 if x.shape[0] > 1 else 3)).shape[0] + x

    port = nn.Identity()
    with oxtrace.trace() as g, pytest.raises(oxtrace.TraceError, match="escaped"):
        wrap(function, replace={port: lambda x: kept.setdefault("y", x + 1)})(g.input("x", np.float32, ["n"]))
        g.output("y", kept["y"])


def test_a_tensor_of_the_check_raises_where_it_is_used():
    hidden = collections.deque()
    keep = hidden.append  # which shows no collection to tracing
    with oxtrace.trace() as g:
        wrap(lambda x: keep(x + 1))(g.input("x", np.float32, ["n"]))
        g.output("y", hidden[0])
        for use in (lambda y: g.output("z", y), torch.sin):
            with pytest.raises(oxtrace.TraceError, match="escaped"):
                use(hidden[1])


def test_an_output_may_be_declared_by_a_hook():
    model = nn.Sequential(nn.Tanh(), nn.ReLU())
    with oxtrace.trace() as g:
        hook = model[0].register_forward_hook(lambda module, args, result: g.output("inner", result) * 1)
        g.output("y", wrap(model)(g.input("x", np.float32, ["n"])))
    hook.remove()
    assert_agrees(g, lambda x: [x.tanh(), model(x)], X, *SIZES)


def test_other_threads_writes_stay():
    def serve():
        model.requests = 41
        model.fresh = True
        model.log.append("request")
        model.settings["mode"] = "fast"
        assert model.cache
        model.register_buffer("late", torch.ones(1))
        model.register_forward_hook(lambda *args: None)

    threads = [threading.Thread(target=serve)]

    def forward(self, x):
        self.calls += 1
        self.seen.append("call")
        self.cache["last"] = x
        while threads:
            threads[0].start()
            threads.pop().join()
        return x + 1

    model = module_of(forward, requests=0, calls=0, log=[], seen=[], settings={}, cache={})
    traced(model, X)
    assert (model.requests, model.fresh, model.log, model.settings) == (
        41,
        True,
        ["request"],
        {"mode": "fast"},
    )
    assert (model.calls, model.seen, list(model.state_dict()), len(model._forward_hooks)) == (
        0,
        [],
        ["late"],
        1,
    )


def test_a_module_whose_method_a_helper_calls_is_left_as_it_was():
    holder = collections.OrderedDict(model=module_of(None))

    def remember(self, x):
        self.last = x
        return x + 1

    agrees(lambda x: remember(holder["model"], x), X, SIZES[0])
    del holder["model"].last
    traced(lambda x: remember(holder["model"], x), X)
    assert not hasattr(holder["model"], "last")


def test_a_tensor_from_outside_is_not_written_to():
    steps = torch.zeros(1)
    with pytest.raises(oxtrace.TraceError, match="has to stay as it is"):
        traced(lambda x: x * steps.add_(1), X)
    assert steps.item() == 0


def test_a_class_that_was_wrapped_can_be_collected():
    class Settings:
        scale = 2

    model = module_of(lambda self, x: x * self.settings.scale, settings=Settings())
    traced(model, X)
    references = [weakref.ref(type(model)), weakref.ref(Settings)]
    del model, Settings
    gc.collect()
    assert [reference() for reference in references] == [None, None]
