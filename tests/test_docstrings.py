"""Every public name explains itself to `help`, and in the manual."""

import importlib
import inspect
import re
import subprocess
import sys

import api_reference
import pytest

import oxtrace
from oxtrace import nn
from oxtrace._tensor import docstrings
from oxtrace._tensor.lowering import FUNCTIONS
from oxtrace.nn.layers._linear import Layer
from oxtrace.nn.layers._stateless import FunctionLayer

MODULES = (
    "nn nn.functional nn.init nn.utils nn.utils.parametrizations linalg special torch onnxscript transformers"
    " autograd fft jit utils.checkpoint"
)
CLASSES = "Module Parameter Buffer Sequential ModuleList ModuleDict ParameterList ParameterDict"
# What is said of a base class says nothing of what one subclass does.
GENERAL = {base.__doc__ for base in (object, nn.Module, Layer, FunctionLayer)}


def undocumented(owner, names):
    for name in names:
        member = getattr(owner, name)
        if name[0] == "_" or not (callable(member) or inspect.isdatadescriptor(member)):
            continue  # a constant has nowhere to keep a docstring
        if inspect.ismemberdescriptor(member) or member is nn.Module:
            continue
        text = member.__doc__ or ""
        is_inherited = text in GENERAL or (not inspect.isclass(member) and text == type(member).__doc__)
        is_filler = re.match(r"Records `|Another name|The result is|`dtype` sets", text)
        is_unfinished = re.search(r"\{0|\. None$", text)
        if len(text.split()) < 2 or is_inherited or is_filler or is_unfinished:
            yield name


@pytest.mark.parametrize("path", ["oxtrace", *(f"oxtrace.{name}" for name in MODULES.split())])
def test_each_name_of_a_module(path):
    if path.endswith(("torch", "onnxscript", "transformers")):
        pytest.importorskip(path.removeprefix("oxtrace."))
    module = importlib.import_module(path)
    own = [name for name in dir(module) if getattr(getattr(module, name), "__module__", "")[:7] == "oxtrace"]
    assert module.__doc__ and own
    assert not list(undocumented(module, {*own, *getattr(module, "__all__", ())}))


@pytest.mark.parametrize(
    "owner", [oxtrace.Graph, oxtrace.Tensor, oxtrace.Dim, *(getattr(nn, name) for name in CLASSES.split())]
)
def test_each_member_of_a_class(owner):
    assert not list(undocumented(owner, dir(owner)))


def test_the_api_pages_are_fresh():
    for path, text in api_reference.pages().items():
        assert path.read_text(encoding="utf-8") == text, f"{path} is stale; run `make generate`"


def test_the_manual_has_every_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in api_reference.FOLDER.glob("*.md"))
    written = set(re.findall(r"(?m)^(?:#+ `|\| `)?(?:oxtrace\.)?([\w.]+)", text))
    wanted = {name for name in dir(oxtrace) if not inspect.ismodule(getattr(oxtrace, name))}
    for path in "op", "nn", "nn.functional", "linalg", "special":
        module = importlib.import_module(f"oxtrace.{path}")
        wanted |= {f"{path}.{name}" for name in module.__all__ if callable(getattr(module, name))}
    for owner in oxtrace.Graph, oxtrace.Tensor, oxtrace.Dim, nn.Module:
        wanted |= {f"{owner.__name__}.{name}" for name in dir(owner)}
    wanted |= {f"ops.{name}" for name in dir(oxtrace.opset("com.microsoft", 1))}
    wanted = {name for name in wanted if not re.search(r"(^|\.)_", name)} - {"Module.training"}
    assert len(wanted) > 1000
    assert sorted(wanted - written) == []


def test_the_check_notices_what_is_missing():
    class Owner:
        bare = property(lambda self: 0)
        layer = type("Inheriting", (Layer,), {"__doc__": Layer.__doc__})

        def filler(self):
            """Records `torch.filler`."""

    assert list(undocumented(Owner, dir(Owner))) == ["bare", "filler", "layer"]


def test_families_are_derived_from_one_sentence():
    assert oxtrace.Tensor.multiply_.__doc__.startswith(oxtrace.mul.__doc__)
    assert "written into" in oxtrace.Tensor.multiply_.__doc__
    assert "`F.conv3d`" in nn.Conv3d.__doc__ and "reflect" in nn.ReflectionPad1d.__doc__
    assert nn.MaxPool2d.__doc__.endswith(nn.functional.max_pool2d.__doc__)
    assert docstrings._ROWS.keys() <= FUNCTIONS.keys()


def test_tracing_does_not_load_the_docstrings():
    program = """if True:
        import sys, oxtrace, oxtrace.nn
        with oxtrace.trace() as g:
            g.output("y", oxtrace.nn.ReLU()(g.input("x", "float32", [2, 2]).T.sum(0)))
        assert "oxtrace._tensor.docstrings" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)
