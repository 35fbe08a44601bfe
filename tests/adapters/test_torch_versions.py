"""What differs between the versions of torch, and a later torch that lacks one of our hooks."""

import cProfile
import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import run
from torch_support import agrees

import oxtrace
from oxtrace.torch import _private

X = {"x": ["n", 4]}


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_an_integer_range_with_fractions_is_this_torchs(dtype):
    def ranges(x):
        arange, n = functools.partial(torch.arange, dtype=dtype), x.shape[0]
        return arange(0.5, n + 2, 1.5), arange(-n * 0.5, 2), arange(n * 1.1)

    agrees(ranges, X, {"n": 3}, {"n": 5})
    with oxtrace.trace() as g:
        g.output("y", oxtrace.arange(0.5, 5.2, 1.5, dtype=np.int32))
    assert run(g).tolist() == torch.arange(0.5, 5.2, 1.5, dtype=torch.int32).tolist()


def test_an_exported_module_keeps_its_demands_on_sizes():
    class Join(torch.nn.Module):
        def forward(self, x, y):
            return x.sum(0) + y.sum(0)

    n = torch.export.Dim("n", max=4)
    program = torch.export.export(
        Join(), (torch.ones(3, 2), torch.ones(6, 2)), dynamic_shapes=({0: n}, {0: 2 * n})
    )
    g = agrees(program.module(), {"x": ["a", "c"], "y": ["b", "c"]}, {"a": 2, "b": 4, "c": 2})
    for a, b, c in [(5, 10, 2), (2, 6, 2), (2, 5, 2), (2, 4, 3)]:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run(g, x=np.ones((a, c), np.float32), y=np.ones((b, c), np.float32))


def test_looking_inside_torchs_python_without_its_help(monkeypatch):
    def function(x):
        pooled = torch.nn.functional.lp_pool1d(x[None], 2, 2)
        return pooled, torch.nn.functional.triplet_margin_loss(x, 1 - x, x * x)

    monkeypatch.setattr(_private, "_redispatch", _private._skip_one_check)
    with cProfile.Profile() as profiler:
        before = sys.getprofile()
        agrees(function, X, {"n": 3})
        assert sys.getprofile() is before
    assert profiler.getstats()


def test_this_torch_has_every_hook():
    values = [x for value in vars(_private).values() for x in (value if type(value) is tuple else [value])]
    hooks = [x.hook if isinstance(x, _private.HookSite) else x for x in values]
    assert [x._name for x in hooks if isinstance(x, _private._Missing)] == []
    assert len(_private.ANSWERS) == 6


def test_only_one_file_reaches_into_torch():
    for path in Path(oxtrace.__file__).parent.glob("**/*.py"):
        text = re.sub(r"#.*|`[^`\n]*`", "", path.read_text(encoding="utf-8"))
        assert path.name == "_private.py" or not re.search(r"(?<![\w.])torch(\.\w+)*\._[A-Za-z]", text), path


@pytest.fixture(scope="module")
def without_hooks():
    """For each hook, what the uses give when it is gone."""
    script = Path(__file__).parents[1] / "support" / "torch_without_hooks.py"
    outcome = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    return json.loads(outcome.stdout)


@pytest.mark.unsanitized
def test_without_a_hook_each_use_works_or_names_it(without_hooks):
    assert len(without_hooks) > 25
    for hook, uses in without_hooks.items():
        assert uses["compare"] == uses["to_module"] == "works", hook
        for use, outcome in uses.items():
            assert outcome == "works" or re.match(f"TraceError: .*this needs {hook},", outcome), (hook, use)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("hook", "needed_by"),
    [
        ("torch._functorch.vmap.vmap_impl", "vmap"),
        ("torch._C._functorch.is_functorch_wrapped_tensor", "vmap"),
        ("torch._functorch.eager_transforms.grad_increment_nesting", "grad"),
        ("torch._C._push_on_torch_dispatch_stack", "decomposition"),
        ("torch._decomp.decomposition_table", "decomposition"),
    ],
)
def test_code_that_never_reaches_a_hook_does_without_it(without_hooks, hook, needed_by):
    assert without_hooks[hook]["layers"] == "works" != without_hooks[hook][needed_by]
