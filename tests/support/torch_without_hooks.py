"""Imports oxtrace.torch without each of torch's hooks in turn, and prints what its uses give."""

import contextlib
import importlib
import json
import pkgutil
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import oxtrace

X = torch.arange(8.0).reshape(2, 4) / 8
LAYERS = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).requires_grad_(False)


def traced(function):
    with oxtrace.trace() as g:
        g.output("y", function(g.input("x", np.float32, ["n", 4])))
    return g


def wrapped(function):
    """A use, whose expected result comes from a torch that is still whole."""
    expected = function(X)
    return lambda: np.testing.assert_allclose(traced(oxtrace.torch.wrap(function))(X), expected, atol=1e-6)


def gradient():
    try:
        traced(oxtrace.torch.wrap(lambda x: torch.func.grad(torch.sum)(x)))
    except oxtrace.TraceError as error:
        if "lacks" in str(error):
            raise


def compare():
    assert oxtrace.torch.compare(oxtrace.nn.ReLU(), torch.nn.ReLU(), X).ok


USES = {
    "compare": compare,
    "to_module": lambda: torch.testing.assert_close(oxtrace.torch.to_module(traced(oxtrace.neg))(X), -X),
    "layers": wrapped(LAYERS),
    "decomposition": wrapped(lambda x: torch.ops.aten.hardswish_backward.default(x, x)),
    "vmap": wrapped(lambda x: torch.vmap(torch.sin)(x)),
    "grad": gradient,
}


def outcome_of(use):
    try:
        use()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "works"


def hooks():
    source = Path(oxtrace.__file__).with_name("torch").joinpath("_private.py").read_text(encoding="utf-8")
    names = {name.replace(":", ".") for name in re.findall(r'"(torch\.[\w.:]+)"', source)}
    others = ("torch.vmap", "torch.overrides.redispatch_function", "torch._export")
    return sorted(name for name in names | {"torch._C._special"} if not name.startswith(others))


class Hidden:
    def __get__(self, *args):
        raise AttributeError


@contextlib.contextmanager
def deleted(hook):
    owner, _, name = hook.rpartition(".")
    owner = pkgutil.resolve_name(owner.replace(".", ":", 1))
    with pytest.MonkeyPatch.context() as patch:
        # A class may inherit the member, and so can only hide it.
        patch.setattr(owner, name, Hidden()) if isinstance(owner, type) else patch.delattr(owner, name)
        yield


def outcomes_without(hook):
    for name in [name for name in sys.modules if name.startswith("oxtrace.torch")]:
        del sys.modules[name]
    with contextlib.ExitStack() as absence:
        absence.enter_context(deleted(hook))
        importlib.import_module("oxtrace.torch")
        if not hook.startswith("torch._C."):
            absence.close()  # torch's own Python calls it, and a later torch would have another in its place
        return {name: outcome_of(use) for name, use in USES.items()}


if __name__ == "__main__":
    json.dump({hook: outcomes_without(hook) for hook in hooks()}, sys.stdout, indent=1)
