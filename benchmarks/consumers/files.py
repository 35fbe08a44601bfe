"""Writes a folder for each case: both models, and the feeds with torch's results."""

import contextlib
import hashlib
import io
import logging
import pickle
from pathlib import Path

import torch
import zoo

from consumers.programs import BROKEN, PROGRAMS

logging.getLogger("torch.onnx").setLevel(logging.ERROR)


def export(case: zoo.Case, path: Path) -> None:
    def name(dim: object) -> str:
        return "_".join(dim.__code__.co_varnames) if callable(dim) else dim

    shapes = [
        {i: name(dim) for i, dim in enumerate(x.dims) if type(dim) is not int} for x in case.inputs.values()
    ]
    with contextlib.redirect_stderr(io.StringIO()):
        torch.onnx.export(
            case,
            tuple(case.feeds[0].values()),
            input_names=list(case.inputs),
            output_names=[f"output{index}" for index in range(len(case.expected[0]))],
            dynamic_shapes=(tuple(shapes),),
            verbose=False,
        ).save(path)


def write(name: str, folder: Path) -> None:
    """The exporter is slow, so its file is kept while torch and torch's results stay the same."""
    case = zoo.Case(PROGRAMS[name]()) if name in PROGRAMS else zoo.build(name)
    runs = [
        ({key: x.numpy() for key, x in feed.items()}, [x.detach().numpy() for x in results])
        for feed, results in zip(case.feeds[:2], case.expected, strict=False)
    ]
    if name in BROKEN:
        runs.append(({key: BROKEN[name](x) for key, x in runs[0][0].items()}, None))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "runs.pickle").write_bytes(pickle.dumps(runs))
    case.traced().save(folder / "oxtrace.onnx")
    stamp = folder / hashlib.sha256(torch.__version__.encode() + runs[0][1][0].tobytes()).hexdigest()
    if not stamp.exists():
        (folder / "exporter.onnx").unlink(missing_ok=True)
        try:
            export(case, folder / "exporter.onnx")
        except torch.onnx.OnnxExporterError as error:
            print(f"{name}: the exporter raises {type(error).__name__}")
        stamp.touch()
