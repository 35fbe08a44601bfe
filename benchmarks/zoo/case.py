"""A model with symbolic inputs, a feed for each set of sizes, and torch's results for those."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch

import oxtrace

# A model has to run at the first two sets. The last is awkward, and is left out where torch fails on it.
SIZES = {
    "batch": (2, 3, 1),
    "seq": (6, 13, 1),
    "target": (4, 3, 1),
    "past": (5, 11, 0),
    "height": (64, 96, 75),
    "width": (96, 64, 67),
    "large_height": (128, 160, 136),
    "large_width": (160, 128, 152),
    "rows": (8, 16, 11),  # of a latent image or a small one
    "columns": (16, 8, 13),
    "clip": (5, 9, 1),  # the frames of a video
    "frames": (44, 61, 21),
    "samples": (2100, 3200, 1301),
}
MOST_WEIGHTS = 70_000_000


class Unrunnable(Exception):
    pass


def token_ids(shape: list[int]) -> torch.Tensor:
    return torch.randint(4, 60, shape)


def padding_mask(shape: list[int]) -> torch.Tensor:
    """The first row ends in padding."""
    mask = torch.ones(shape, dtype=torch.int64)
    mask[0, 1 + shape[1] * 2 // 3 :] = 0
    return mask


class Input(NamedTuple):
    """A dim is a number, a name from SIZES, or a function of those names, such as `lambda past, seq: ...`."""

    dims: list[Any]
    fill: Callable[[list[int]], torch.Tensor] = torch.randn

    def shape(self, size_of: Callable[[str], Any]) -> list[Any]:
        def size(dim: Any) -> Any:
            if callable(dim):
                return dim(*map(size_of, dim.__code__.co_varnames))
            return size_of(dim) if isinstance(dim, str) else dim

        return [size(dim) for dim in self.dims]


class Candidate(NamedTuple):
    """`call` takes the model, and the inputs by keyword."""

    model: torch.nn.Module
    inputs: dict[str, Input]
    call: Callable[..., Any] = lambda model, **inputs: model(**inputs)


def small_model(make: Callable[[], torch.nn.Module], most_weights: int = MOST_WEIGHTS) -> torch.nn.Module:
    """Gives up as soon as the model is too large, before its weights are filled."""
    sizes: dict[tuple[int, str], int] = {}
    total = 0

    def count(module: torch.nn.Module, name: str, weight: torch.Tensor | None) -> None:
        nonlocal total
        before, sizes[id(module), name] = sizes.get((id(module), name), 0), getattr(weight, "numel", int)()
        total += sizes[id(module), name] - before
        if total > most_weights:
            raise Unrunnable(f"it has more than {most_weights} weights")

    torch.manual_seed(0)
    with torch.nn.modules.module.register_module_parameter_registration_hook(count):
        model = make().eval()
    # A scale of 1 or a bias of 0 would hide a lowering that forgets it.
    for weight in model.state_dict().values():
        if weight.is_floating_point() and weight.numel() and torch.eq(*weight.aminmax()):
            weight += torch.empty_like(weight).uniform_(-0.08, 0.08)
    return model


def tensors_of(result: Any) -> list[torch.Tensor]:
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [tensor for item in result for tensor in tensors_of(item)]
    return [result] if isinstance(result, torch.Tensor) else []


class FirstOfEqualScores(torch.overrides.TorchFunctionMode):
    """Makes `topk` choose among ties as ONNX does. torch leaves that open."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_topk = function is torch.topk or function is torch.Tensor.topk
        return (self._topk if is_topk else function)(*args, **(kwargs or {}))

    @staticmethod
    def _topk(input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
        order = input.argsort(dim=dim, descending=largest, stable=True).narrow(dim, 0, k)
        return torch.return_types.topk((input.gather(dim, order), order))


class Case(torch.nn.Module):
    """Takes a tensor for each of `inputs`, in order, and gives a flat list of tensors."""

    def __init__(self, candidate: Candidate) -> None:
        super().__init__()
        self.model, self.inputs, self._call = candidate
        self.training = False
        torch.manual_seed(1)
        self.feeds = [self._feed(0), self._feed(1)]
        with self._fitting_statistics():
            self.expected = [self.in_torch(self.feeds[0])]
        self.expected.append(self.in_torch(self.feeds[1]))
        if not self.expected[0] or any(x.isnan().any() for results in self.expected for x in results):
            raise Unrunnable("torch gives no tensor, or a NaN")
        with contextlib.suppress(Exception):
            self.expected.append(self.in_torch(awkward := self._feed(2)))
            self.feeds.append(awkward)

    def _feed(self, index: int) -> dict[str, torch.Tensor]:
        return {name: x.fill(x.shape(lambda dim: SIZES[dim][index])) for name, x in self.inputs.items()}

    def _fitting_statistics(self) -> contextlib.ExitStack:
        """Fits each batch norm to what it first sees. Otherwise a deep network's input fades away."""

        def fit(norm: Any, args: tuple[torch.Tensor, ...]) -> None:
            channels = args[0].movedim(1, 0).flatten(1)
            norm.running_mean = channels.mean(1)
            norm.running_var = channels.var(1, correction=0) + channels.square().mean() / 8
            hooks.pop(norm).remove()

        norms = (x for x in self.modules() if getattr(getattr(x, "running_var", None), "ndim", 0) == 1)
        hooks = {norm: norm.register_forward_pre_hook(fit) for norm in norms}
        stack = contextlib.ExitStack()
        for hook in hooks.values():
            stack.enter_context(hook)
        return stack

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        return tensors_of(self._call(self.model, **dict(zip(self.inputs, tensors, strict=True))))

    def in_torch(self, feed: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        with torch.no_grad(), FirstOfEqualScores():
            return self(*map(torch.clone, feed.values()))

    def traced(self, **options: Any) -> oxtrace.Graph:
        """With unbounded symbolic sizes, and the outputs `output0` and so on. `options` go to the trace."""
        with oxtrace.trace(**options) as g:
            inputs = [
                g.input(name, self.feeds[0][name].dtype, x.shape(oxtrace.Dim))
                for name, x in self.inputs.items()
            ]
            for index, result in enumerate(oxtrace.torch.wrap(self)(*inputs)):
                g.output(f"output{index}", result)
        return g


def first_runnable(candidates: Iterable[Candidate | Exception]) -> Case:
    """A source yields an exception for a way of building that failed."""
    reasons = []
    for candidate in candidates:
        try:
            if isinstance(candidate, Exception):
                raise candidate
            return Case(candidate)
        except Exception as error:
            reasons.append(f"{type(error).__name__}: {error}")
    raise Unrunnable(reasons[0] if reasons else "its inputs are not known")
