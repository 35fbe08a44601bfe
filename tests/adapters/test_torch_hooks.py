"""The private parts of torch that tracing relies on, and that it leaves torch as it found it."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch_support import agrees, assert_agrees, traced

import oxtrace
from oxtrace.torch import _private

X = {"x": ["n", 4]}
aten = torch.ops.aten


def torchs_state():
    return [
        *((getattr(owner, name), getattr(owner, name).__code__) for owner, name, _ in _private.ANSWERS),
        dict(vars(nn.Module)),
        vars(torch.autograd.Function)["apply"],
        vars(torch.jit.ScriptFunction)["__call__"],
        [function.__code__ for function in (torch.cond, torch.while_loop, _private.VMAP.hook)],
        (torch.is_grad_enabled(), torch.compiler.is_compiling(), torch._C._is_torch_function_enabled()),
        (torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()),
        hasattr(oxtrace.Tensor, "__torch_function__"),
        ("len" in globals(), "len" in vars(nn.modules.linear)),
    ]


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_every_exit_restores_torch(error):
    def lowering(x):
        assert not torch.compiler.is_compiling()
        if error:
            raise error
        return x

    def function(x):
        assert not torch.compiler.is_compiling() and not torch.compiler.is_exporting()
        return x.sin()

    before = torchs_state()
    with pytest.raises(error or oxtrace.ShapeError):
        traced(lambda x: function(x) @ x[:1], X, replace={aten.sin.default: lowering})
    assert torchs_state() == before


def test_threads_trace_and_compute_side_by_side():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    all_inside = threading.Barrier(3, timeout=60)
    before = torchs_state()

    have_met = set()

    def function(x):
        is_first_run = threading.get_ident() not in have_met
        have_met.add(threading.get_ident())
        if is_first_run:
            all_inside.wait()
        result = model(x), torch.compiler.is_compiling()
        if is_first_run:
            all_inside.wait()
        return result

    with ThreadPoolExecutor(2) as pool:
        graphs = [pool.submit(traced, function, X) for _ in range(2)]
        y, is_compiling = function(torch.ones(1, 4))
    assert type(y) is torch.Tensor and y.requires_grad and not is_compiling
    assert graphs[0].result().to_bytes() == graphs[1].result().to_bytes()
    assert_agrees(graphs[0].result(), model, X, {"n": 2})
    assert torchs_state() == before


def test_cpp_asks_a_tensor_without_storage_for_its_sizes():
    agrees(lambda x: torch.zeros(torch.numel(x)) + torch.is_same_size(x, x), X, {"n": 3})


def test_composite_ops_arrive_whole_and_decompose():
    seen = []
    x = torch.ones(2, 2)
    with _private.aten_calls(lambda op, args, kwargs: seen.append(op) or x):
        torch.nn.functional.linear(x, x)
    assert seen == [aten.linear.default] and _private.is_composite(seen[0])
    assert _private.decomposition(aten.linear.default)(x, x).tolist() == [[2, 2], [2, 2]]
    assert not _private.is_composite(aten.silu.default) and _private.decomposition(aten.silu.default)
    assert [formal.name for formal in _private.schema(seen[0]).arguments] == ["input", "weight", "bias"]


def test_views_share_a_storage_id():
    x = torch.ones(4)
    assert _private.storage_id(x[1:]) == _private.storage_id(x) != _private.storage_id(torch.ones(4))


def test_members_are_those_of_the_state_dict():
    module = nn.BatchNorm1d(2)
    module.register_buffer("table", torch.ones(1), persistent=False)
    assert list(_private.members(module)[1]) == list(module.state_dict())


@pytest.mark.parametrize("package", ["torch", "onnxscript"])
def test_a_missing_package_gives_the_pip_command(package):
    code = f"import sys; sys.modules[{package!r}] = None; import oxtrace; oxtrace.{package}"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ImportError" in stderr and "pip install 'oxtrace[torch]'" in stderr


def test_nothing_keeps_a_traced_module_alive():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    traced(model, X, replace={"1": oxtrace.op.Relu})
    references = [weakref.ref(part) for part in (*model, model[0].weight)]
    del model
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
