"""What model files import from torch besides tensors and layers."""

import importlib
import inspect
import typing

import numpy as np
import pytest
import torch
from against_torch import check

import oxtrace
from oxtrace import nn

torch.manual_seed(0)
X, Y = torch.randn(5, 4, 3), torch.rand(5, 4, 3)
CLASSES = torch.tensor([[0, 3, -100], [1, 1, 2], [2, -100, 0], [3, 0, 1], [0, 0, 2]])

MODEL_FILE = """
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.autograd import Function, Variable
from torch.autograd.function import once_differentiable
from torch.cuda.amp import autocast
from torch.jit import Final
from torch.jit.annotations import List
from torch.nn import CrossEntropyLoss, CTCLoss
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.utils import _pair
from torch.nn.parameter import Parameter
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from torch.utils.model_zoo import load_url


class Swish(Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.save_for_backward(x)
        ctx.slope = slope
        return x * torch.sigmoid(x * slope)

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        raise NotImplementedError


class Twice(torch.autograd.Function):
    forward = staticmethod(lambda x: x * 2)
    setup_context = staticmethod(lambda ctx, inputs, output: None)


def halved(x: Tensor, generator: torch.Generator | None = None):
    return x / 2


torch.fx.wrap("halved")


class Model(nn.Module):
    width: Final[int]

    def __init__(self):
        super().__init__()
        self.width = _pair(3)[1]
        self.steps = nn.Sequential(nn.modules.linear.Linear(3, 3), nn.BatchNorm1d(4), nn.ReLU())
        self.shift = Parameter(torch.empty(3))
        with torch.no_grad():
            self.shift.uniform_(-0.9, 0.9).erfinv_().mul_(0.1)
        self.losses = nn.ModuleList([CrossEntropyLoss(weight=torch.ones(4)), CTCLoss(blank=1)])
        assert isinstance(self.steps[1], _BatchNorm) and not (dist.is_available() and dist.is_initialized())

    @torch.jit.ignore
    def scaled(self, x, *, by):
        return x * by

    @torch.jit.unused
    @property
    def name(self):
        return "model"

    @torch.compiler.disable(recursive=False)
    @autocast(enabled=False)
    def forward(self, x):
        torch._assert(x.shape[-1] == self.width, "the width fits")
        parts = torch.jit.annotate(List[Tensor], [])
        parts.append(checkpoint(self.scaled, x, by=3, use_reentrant=False))
        parts.append(checkpoint_sequential(self.steps, 2, x, use_reentrant=False))
        with sdpa_kernel(SDPBackend.MATH):
            parts.append(F.scaled_dot_product_attention(x, x, x))
        assert torch.jit.isinstance(parts, List[Tensor]) and self.name == "model"
        return halved(Twice.apply(Swish.apply(sum(parts), 1.5))) + Variable(self.shift)
"""


def swapped(source, tmp_path, monkeypatch):
    """The module of this source, and that of the same with its imports changed."""
    changed = source.replace("import torch\n", "import oxtrace as torch\n")
    changed = changed.replace("import torch.", "import oxtrace.").replace("from torch", "from oxtrace")
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in ("theirs", source), ("ours", changed):
        (tmp_path / f"{name}_{tmp_path.name}.py").write_text(text)
        importlib.invalidate_caches()
        yield importlib.import_module(f"{name}_{tmp_path.name}")


def assert_agree(theirs, ours):
    ours.load_state_dict(theirs.eval().state_dict())
    with oxtrace.trace() as g:
        g.output("y", ours(g.input("x", "float32", ["batch", 4, 3])))
    np.testing.assert_allclose(g(X.numpy()), theirs(X).detach(), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_a_model_file(tmp_path, monkeypatch):
    assert_agree(*(file.Model() for file in swapped(MODEL_FILE, tmp_path, monkeypatch)))


def test_modules_that_read_older_checkpoints(tmp_path, monkeypatch):
    source = """
import torch

class Scaled(torch.nn.Linear):
    def _load_from_state_dict(self, state, prefix, *others):
        state[prefix + "weight"] = state.pop(prefix + "kernel").t() * 2
        super()._load_from_state_dict(state, prefix, *others)
        self.bias.data += 1

class Model(torch.nn.Sequential):
    def __init__(self):
        super().__init__(Scaled(3, 2))
        self.register_load_state_dict_pre_hook(lambda _, old, *rest: old.update({"0.bias": old.pop("b")}))
        self.load_state_dict({"0.kernel": torch.arange(6.0).view(3, 2), "b": torch.ones(2)})
"""
    theirs, ours = (file.Model() for file in swapped(source, tmp_path, monkeypatch))
    np.testing.assert_allclose(ours(X.numpy()), theirs(X).detach(), atol=1e-5)


def test_complex_tables_and_other_weights(tmp_path, monkeypatch):
    source = """
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

@torch.library.custom_op("swapped::thrice", mutates_args=())
def thrice(x: torch.Tensor) -> torch.Tensor:
    return x * 3

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        angles = torch.outer(torch.arange(9.0), torch.arange(2.0))
        self.turns = torch.polar(torch.ones_like(angles), angles)
        self.register_buffer("back", torch.fft.fft(self.turns), persistent=False)
        self.pairs = torch.view_as_real(torch.cat([self.turns, self.turns], -1))[0].T
        self.filter = nn.Parameter(torch.rand(2, dtype=torch.cfloat) / 2)
        self.conv = nn.utils.spectral_norm(nn.ConvTranspose1d(4, 4, 1))
        self.experts = nn.Parameter(torch.randn(2, 4, 4))

    def forward(self, x):
        assert all(isinstance(kept, torch.Tensor) for kept in (self.turns, self.back, self.filter))
        z = torch.view_as_complex(self.conv(x).mT.reshape(-1, 3, 2, 2).contiguous())
        z = z * self.turns[: x.shape[0], None] + self.back[:3].to(self.filter.device.type) * self.filter
        y = torch.view_as_real(z).flatten(2) + self.pairs[0]
        ends = torch.tensor([1, x.shape[0]], dtype=torch.int32)
        mixed = nn.functional.grouped_mm(y[:, 0].contiguous(), self.experts, offs=ends)
        return torch.ops.swapped.thrice(pad_sequence([mixed, y[0, :1]], padding_side="left")) / 99
"""
    assert_agree(*(file.Model() for file in swapped(source, tmp_path, monkeypatch)))


def test_helpers_without_weights_may_stay_in_torch():
    with oxtrace.trace() as g:
        x = g.input("x", "float32", ["batch", 4, 3])
        g.output("y", torch.ones(3) + torch.nn.SiLU()(torch.cat([x, torch.erf(x)])))
        with pytest.raises(TypeError, match="change the imports of its file"):
            torch.nn.Linear(3, 3)(x)
    np.testing.assert_allclose(g(X.numpy()), 1 + torch.nn.SiLU()(torch.cat([X, X.erf()])), atol=1e-6)


def test_eval_reaches_overrides_and_torchs_modules():
    class Child(nn.Module):
        def train(self, mode=True):
            self.table = None if mode else oxtrace.ones(3)
            return super().train(mode)

    model = nn.Sequential(Child())
    model[0].drop = torch.nn.Dropout()
    assert model.eval()[0].table.tolist() == [1, 1, 1] and not model[0].drop.training


def test_a_module_that_holds_a_function_can_branch():
    class Model(nn.Module):
        def __init__(self):
            self.activation = oxtrace.relu

        def forward(self, x):
            if x.shape[0] > 1:
                x = self.activation(x)
            return x

    with oxtrace.trace() as g:
        g.output("y", Model()(g.input("x", "float32", ["n"])))
    assert g(np.float32([-1])).tolist() == [-1] and g(np.float32([-1, 2])).tolist() == [0, 2]


def test_the_old_constructor_takes_a_tuple_of_floats():
    assert oxtrace.Tensor((0.5, 2)).tolist() == torch.Tensor((0.5, 2)).tolist()


def test_einops(tmp_path, monkeypatch):
    pytest.importorskip("einops")
    source = """
import torch
from einops import einsum, pack, rearrange, reduce, repeat

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.token = torch.nn.Parameter(torch.randn(3))

    def forward(self, x):
        x, _ = pack([repeat(self.token, "d -> b 2 d", b=x.shape[0]), x], "b * d")
        x = einsum(rearrange(x, "b (h n) d -> b h n d", h=2), x, "b h n d, b m d -> b h n m") / 9
        return reduce(x, "b h n m -> n b", "max") + reduce(x, "b h n m -> n b", "prod")
"""
    assert_agree(*(file.Model() for file in swapped(source, tmp_path, monkeypatch)))


def test_a_name_that_computes_nothing_raises_when_it_is_used():
    from oxtrace.distributions.normal import Normal

    class Mine(Normal):
        pass

    uses = Mine, oxtrace.hub.load_state_dict_from_url, oxtrace.save, nn.DataParallel, oxtrace.autograd.grad
    for use in (*uses, lambda: bool(oxtrace.backends.cudnn.enabled), lambda: nn.CTCLoss()(X, Y)):
        with pytest.raises(oxtrace.TraceError, match="so that model files import"):
            use()
    assert typing.get_args(Normal | None)[0] is Normal and not isinstance(X, Normal)
    assert not hasattr(oxtrace, "no_such_name") and not hasattr(nn, "NoSuchLayer")
    assert "hub" not in oxtrace.__all__ and "op" in oxtrace.__all__
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("oxtrace.no_such_module")


def test_an_assertion_raises_or_becomes_a_guard():
    with oxtrace.trace() as g:
        x = g.input("x", "float32", ["n"])
        with pytest.raises(AssertionError, match="a matrix"):
            oxtrace._assert(x.ndim == 2, "a matrix")
        oxtrace._assert(x.shape[0] % 2 == 0, "an even length")
        oxtrace._check((x > 0).all(), lambda: "all are positive")
        g.output("y", x * 2)
    assert g(np.float32([1, 2])).tolist() == [2, 4]
    for feed, need in ([1], "an even length"), ([1, -1], "all are positive"):
        with pytest.raises(Exception, match=need):
            g(np.float32(feed))


def test_a_constructor_keeps_its_signature():
    class Block(nn.Module):
        def __init__(self, *, width=3):
            super().__init__()

    assert inspect.getfullargspec(Block.__init__).kwonlydefaults == {"width": 3}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses(reduction):
    def function(torch, x, y, classes):
        nn, F, weight, options = torch.nn, torch.nn.functional, y[0, :, 0], {"reduction": reduction}
        layers = nn.L1Loss, nn.MSELoss, nn.HuberLoss, nn.SmoothL1Loss, nn.BCEWithLogitsLoss, nn.KLDivLoss
        return [
            *(layer(**options)(x, y) for layer in (*layers, nn.CrossEntropyLoss)),
            nn.BCELoss(**options)(y, y.flip(0)),
            nn.NLLLoss(**options)(x, classes),
            nn.MSELoss(size_average=False)(x, y),
            F.smooth_l1_loss(x, y, beta=0.3, **options),
            F.binary_cross_entropy_with_logits(x * 50, y, y[0], pos_weight=y[0, 0], **options),
            F.kl_div(x, y, reduction="batchmean", log_target=True),
            F.cross_entropy(x, classes, weight, label_smoothing=0.2, **options),
            F.cross_entropy(x, y, weight, label_smoothing=0.2, **options),
            F.cross_entropy(x[0, :, 0], classes[0, 1], **options),
        ]

    check(function, X, Y, CLASSES)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_erfinv(dtype):
    near_one = 1 - torch.finfo(dtype).eps
    x = torch.tensor([0, 1e-30, -1e-4, 0.3, 0.5, -0.9, 0.9999, near_one, 1, -1, 2, torch.nan], dtype=dtype)
    check(lambda torch, x: (torch.erfinv(x), torch.special.erfinv(x[1]) * 1e30, x.clone().erfinv_()), x)


def test_dirac():
    ours = nn.init.dirac_(nn.Parameter(oxtrace.empty(6, 2, 3, 2)), groups=2)
    assert ours.tolist() == torch.nn.init.dirac_(torch.empty(6, 2, 3, 2), groups=2).tolist()


@pytest.mark.parametrize(
    "asks", ["jit.is_tracing", "onnx.is_in_onnx_export", "compiler.is_compiling", "compiler.is_exporting"]
)
def test_a_port_takes_the_course_of_plain_torch(asks):
    def forward(x, lib):
        return x * (2 if eval(f"lib.{asks}()") else 3)

    with oxtrace.trace() as g:
        g.output("y", forward(g.input("x", np.float32, ["n"]), oxtrace))
    assert g(np.ones(1, np.float32)).tolist() == forward(torch.ones(1), torch).tolist()
