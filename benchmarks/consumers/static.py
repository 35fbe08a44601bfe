"""Quantizes ResNet-50 statically with onnxruntime, from both files, and compares the kernels that run."""

import collections
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from zoo.case import Candidate, Case, Input, small_model

from consumers.files import export

# The exporter's last pooling is a ReduceMean, which stays in floats. With guards, two more kernels carry a
# NaN through the max pooling.
EXTRAS = {
    False: ["QLinearGlobalAveragePool"],
    True: ["QLinearGlobalAveragePool", "QLinearAveragePool", "QLinearAdd"],
}


class Pictures(quantization.CalibrationDataReader):
    def __init__(self, feed: dict[str, np.ndarray]) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def kernels(path: Path, feed: dict[str, np.ndarray]) -> collections.Counter[str]:
    quantization.quant_pre_process(path, path)
    quantization.quantize_static(path, path, Pictures(feed), activation_type=quantization.QuantType.QUInt8)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path.with_name("fused.onnx")), 3
    onnxruntime.InferenceSession(path, options)
    return collections.Counter(
        node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node
    )


def fused(counts: collections.Counter[str]) -> collections.Counter[str]:
    return collections.Counter(
        {x: n for x, n in counts.items() if x.startswith(("QLinear", "QGemm", "Nhwc"))}
    )


def main(width: int) -> None:
    """All of ResNet-50's layers, with `width` channels where it has 64."""
    sizes = [width * factor for factor in (4, 8, 16, 32)]
    config = transformers.ResNetConfig(embedding_size=width, hidden_sizes=sizes, num_labels=10)
    model = small_model(lambda: transformers.ResNetForImageClassification(config))
    case = Case(Candidate(model, {"pixel_values": Input(["batch", 3, 64, 64])}))
    feed = {name: x.numpy() for name, x in case.feeds[0].items()}
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        ours, theirs = Path(folder, "oxtrace.onnx"), Path(folder, "exporter.onnx")
        export(case, theirs)
        wanted = kernels(theirs, feed)
        print("exporter:", dict(wanted))
        for guards, extras in EXTRAS.items():
            case.traced(guards=guards).save(ours)
            found = kernels(ours, feed)
            print(f"oxtrace, guards={guards}:", dict(found), flush=True)
            if fused(found) != fused(wanted) + collections.Counter(extras):
                sys.exit("the fused kernels differ")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 64)
