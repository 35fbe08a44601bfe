"""Counts the model files of installed packages that agree with torch when only their imports are changed.

    python benchmarks/import_swap.py timm torchvision --most 12 --first 2

A file is swapped as it is imported, together with the helper files of its own package. One process builds a
small model from the file in torch, and stores its weights and results. Another builds it from the swapped
file, loads those weights, traces it with a symbolic batch, and runs the saved bytes in onnxruntime. A file is
left out if torch itself builds or runs no model from it. `pip install --no-deps` is enough for the packages.
"""

from __future__ import annotations

import argparse
import ast
import collections
import contextlib
import importlib
import importlib.machinery
import os
import pickle
import re
import resource
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from import_swap_models import LIBRARIES, Recipe, files_of

TOLERANCE = 1e-3  # of the largest value in each output
MOST_WEIGHTS = 32e6
BATCH = 2
MOST_SECONDS = 30


class SwapImports(ast.NodeTransformer):
    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        names = []
        for alias in node.names:
            if alias.name.partition(".")[0] != "torch":
                names.append(alias)
            elif alias.asname:
                names.append(ast.alias("oxtrace" + alias.name[5:], alias.asname))
            else:
                names += [ast.alias("oxtrace" + alias.name[5:]), ast.alias("oxtrace", "torch")]
        return [ast.copy_location(ast.Import(names), node)]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        if node.module and not node.level:
            node.module = re.sub(r"^torch\b", "oxtrace", node.module)
        return node


def swap_on_import(packages: str) -> None:
    loader = importlib.machinery.SourceFileLoader
    plain = loader.get_code

    def get_code(self: Any, name: str) -> Any:
        if not re.match(rf"({packages})(\.|$)", name) or "torch" not in (source := self.get_source(name)):
            return plain(self, name)
        tree = ast.fix_missing_locations(SwapImports().visit(ast.parse(source)))
        return compile(tree, self.path, "exec", dont_inherit=True)

    loader.get_code = get_code


def leaves(value: Any) -> list[Any]:
    if isinstance(value, Mapping | list | tuple):
        return [x for item in (value.values() if isinstance(value, Mapping) else value) for x in leaves(item)]
    return [value] if hasattr(value, "shape") else []


def example(guess: Any) -> np.ndarray:
    is_shape = isinstance(guess, list)
    return np.random.default_rng(0).standard_normal([BATCH, *guess], np.float32) if is_shape else guess


def called(model: Any, inputs: dict[str, Any]) -> list[Any]:
    """An input whose name begins with an underscore goes by position."""
    keywords = {name: x for name, x in inputs.items() if name[0] != "_"}
    return leaves(model(*(x for name, x in inputs.items() if name[0] == "_"), **keywords))


def built_in_torch(recipe: Recipe) -> Any:
    """Fresh norms, biases and gates are ones and zeros, which would hide it if one were left out."""
    import torch

    count = 0

    def counted(module: Any, name: str, weight: Any) -> None:
        nonlocal count
        count += 0 if weight is None else weight.numel()
        if count > MOST_WEIGHTS:
            raise MemoryError("too many weights")

    with torch.nn.modules.module.register_module_parameter_registration_hook(counted):
        model = recipe.build()
    model.eval()
    for weight in model.state_dict().values():
        if weight.is_floating_point() and weight.numel() and weight.min() == weight.max():
            weight += 0.05 * torch.randn_like(weight).clamp(-2, 2)
    return model


def calibrated(model: Any, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The results, after fitting batch norms: else the input fades out, and so would an early mistake."""
    import torch

    def fit(norm: Any, inputs: Any) -> None:
        x = inputs[0].transpose(0, 1).flatten(1)
        norm.running_mean, norm.running_var = x.mean(1), x.var(1, correction=0) + 0.3 * x.square().mean()

    def run(scale: float) -> list[np.ndarray]:
        inputs = {name: torch.tensor(x * scale if x.dtype.kind == "f" else x) for name, x in feeds.items()}
        return [y.numpy() for y in called(model, inputs)]

    with contextlib.ExitStack() as hooks:
        for norm in model.modules():
            if isinstance(norm, torch.nn.modules.batchnorm._BatchNorm) and norm.track_running_stats:
                hooks.enter_context(norm.register_forward_pre_hook(fit))
        first = run(1 + 2e-7)
    results = run(1)
    if not results or not all(np.isfinite(y).all() for y in results) or difference(first, results) > 3e-4:
        raise ValueError("torch gives nothing, NaN, or other results after a rounding error")
    return results


def in_torch(library: str, file: str) -> tuple[Any, ...] | str:
    failure = "no known model"
    for recipe in LIBRARIES[library].recipes(file):
        try:
            model = built_in_torch(recipe)
        except Exception as error:
            failure = repr(error)
            continue
        for guesses in recipe.inputs:
            feeds = {name: example(guess) for name, guess in guesses.items()}
            try:
                results = calibrated(model, feeds)
                state = model.state_dict()  # which also notes the version of each module
                state.update({key: x.numpy() for key, x in state.items()})
                return recipe, state, feeds, results
            except Exception as error:
                failure = repr(error)
    return failure


def difference(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    if [(x.shape, x.dtype) for x in actual] != [(x.shape, x.dtype) for x in expected]:
        return np.inf
    errors = [
        np.abs(np.float64(x) - y).max(initial=0) / np.abs(np.float64(y)).max(initial=1e-30)
        for x, y in zip(actual, expected, strict=True)
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def in_oxtrace(path: Path, is_fixed: bool) -> str:
    import onnxruntime

    import oxtrace

    recipe, state, feeds, expected = pickle.loads(path.read_bytes())
    model = recipe.build()
    model.eval()
    model.load_state_dict(state)
    with oxtrace.trace() as g:
        symbols = {} if is_fixed else {BATCH: oxtrace.Dim("batch", min=1)}
        shapes = {name: [symbols.get(len(x), len(x)), *x.shape[1:]] for name, x in feeds.items()}
        inputs = {name: g.input(name, x.dtype, shapes[name]) for name, x in feeds.items()}
        for i, result in enumerate(called(model, inputs)):
            g.output(f"output{i}", result)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    error = difference(onnxruntime.InferenceSession(g.to_bytes(), options).run(None, feeds), expected)
    return "right" if error <= TOLERANCE else f"DIFFERENT: by {error:.1e}"


def in_child(function: Callable[..., Any], *args: Any) -> Any:
    """The function's result, or a text about how it failed."""
    read, write = os.pipe()
    if not (pid := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS + 1))
            resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with contextlib.redirect_stdout(None):
                result = function(*args)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = [frame for frame in frames if not re.search("/oxtrace/|<frozen", frame.filename)][-1]
            result = f"raises: {error!r:.250} at {Path(place.filename).name}:{place.lineno}: {place.line}"
        with open(write, "wb") as pipe:
            pickle.dump(result, pipe)
        os._exit(0)
    os.close(write)
    with open(read, "rb") as pipe:
        data = pipe.read()
    os.waitpid(pid, 0)
    return pickle.loads(data) if data else "raises: out of time or memory"


def store_references(library: str, paths: dict[str, Path]) -> None:
    import torch

    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    importlib.import_module(LIBRARIES[library].common)
    for file, path in paths.items():
        result = in_child(in_torch, library, file)
        path.write_bytes(b"" if isinstance(result, str) else pickle.dumps(result))
        if isinstance(result, str):
            print(f"{file}: left out: {result[:100]!r}", flush=True)


def count_swapped(library: str, paths: dict[str, Path]) -> None:
    for name in "onnxruntime", "oxtrace.nn":
        importlib.import_module(name)
    swap_on_import(LIBRARIES[library].swapped)
    importlib.import_module(LIBRARIES[library].common)
    counts: collections.Counter[str] = collections.Counter()
    for file, path in paths.items():
        outcome = in_child(in_oxtrace, path, False)
        if "TraceError" in outcome and in_child(in_oxtrace, path, True) == "right":
            outcome = f"right at a fixed batch: {outcome}"
        counts[outcome.partition(":")[0]] += 1
        print(f"{file}: {outcome}", flush=True)
    print(f"{library}: {counts['right']} of {counts.total()} files; {dict(counts)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("libraries", nargs="*", help=f"by default, those installed of: {' '.join(LIBRARIES)}")
    parser.add_argument("--match", default="", help="a regular expression for the files' module names")
    parser.add_argument("--every", type=int, default=1, help="take every k-th file")
    parser.add_argument("--first", type=int, default=0, help="begin with this file")
    parser.add_argument("--most", type=int, help="take this many files of each library, evenly spread")
    parser.add_argument("--cache", type=Path, help="keeps torch's results for later runs")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ |= {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "critical", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as temporary:
        cache = args.cache or Path(temporary)
        cache.mkdir(exist_ok=True)
        for library in args.step[1:] if args.step else args.libraries or LIBRARIES:
            files = files_of(library)
            files = files[args.first :: max(args.every, len(files) // (args.most or len(files) + 1))]
            paths = {file: cache / f"{file}.pickle" for file in files if re.search(args.match, file)}
            new = {file: path for file, path in paths.items() if not path.exists()}
            if not args.step:
                for step in ["torch"] * bool(new) + ["oxtrace"] * bool(paths):
                    subprocess.run([sys.executable, *sys.argv, "--cache", cache, "--step", step, library])
            elif args.step[0] == "torch":
                store_references(library, new)
            else:
                count_swapped(library, {file: path for file, path in paths.items() if path.stat().st_size})


if __name__ == "__main__":
    main()
