"""How each consumer reads a file, with its default settings but for float32 and few threads."""

import importlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

Run = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


class Consumer(NamedTuple):
    package: str
    modules: tuple[str, ...]
    read: Callable[..., Run]  # of the path, a path for what it makes of that, and the modules

    def imported(self) -> list[Any]:
        return [importlib.import_module(name) for name in self.modules]

    def load(self, path: Path) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            return self.read(str(path), f"{folder}/model", *self.imported())


def _names(path: str) -> tuple[list[str], list[str]]:
    graph = onnx.load(path, load_external_data=False).graph
    return [x.name for x in graph.input], [x.name for x in graph.output]


def _session(path: str, _: str, onnxruntime: Any) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda feed: session.run(None, {x.name: feed[x.name] for x in session.get_inputs()})


def _pre_process(path: str, made: str, onnxruntime: Any, quantization: Any, _: Any) -> Run:
    quantization.quant_pre_process(path, made)
    return _session(made, "", onnxruntime)


def _symbolic_shapes(path: str, made: str, onnxruntime: Any, inference: Any) -> Run:
    onnx.save(inference.SymbolicShapeInference.infer_shapes(onnx.load(path)), made)
    return _session(made, "", onnxruntime)


def _mnn(path: str, made: str, mnn: Any, converter: Any) -> Run:
    # Not the command `mnnconvert`, which reports each use to a server.
    converter.mnnconvert(["", "-f", "ONNX", "--modelFile", path, "--MNNModel", made])
    inputs, outputs = _names(path)
    module = mnn.nn.load_module_from_file(made, inputs, outputs)

    def variable(x: np.ndarray) -> Any:
        dtype, narrow = (mnn.expr.float, np.float32) if x.dtype.kind == "f" else (mnn.expr.int, np.int32)
        return mnn.expr.const(x.astype(narrow), list(x.shape), mnn.expr.NCHW, dtype)

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        results = module.forward([variable(feed[name]) for name in inputs])
        if len(results) != len(outputs):
            raise RuntimeError("MNN gives no result")
        plain = [mnn.expr.convert(x, mnn.expr.NCHW) for x in results]
        return [np.array(x.read()).reshape(x.shape) for x in plain]

    return run


def _iree(path: str, made: str, importer: Any, compiler: Any, runtime: Any) -> Run:
    importer.main(importer.parse_arguments([path, "-o", made]))
    flags = ["--iree-llvmcpu-target-cpu=generic", "--mlir-disable-threading"]
    code = compiler.compile_file(made, target_backends=["llvm-cpu"], extra_args=flags)
    module = runtime.load_vm_flatbuffer(code, driver="local-sync")
    function, (inputs, _) = module[module.vm_module.function_names[0].removesuffix("$async")], _names(path)

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        results = function(*(feed[name] for name in inputs))
        return [x.to_host() for x in (results if isinstance(results, tuple | list) else [results])]

    return run


def _tract(path: str, _: str, tract: Any) -> Run:
    model, (inputs, _) = tract.onnx().load(path).into_model().into_runnable(), _names(path)
    return lambda feed: [x.to_numpy().copy() for x in model.run([feed[name] for name in inputs])]


def _openvino(path: str, _: str, openvino: Any) -> Run:
    # On one thread it raises no error, and returns what the run before left behind.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 2}
    model = openvino.Core().compile_model(path, "CPU", settings)
    inputs, _ = _names(path)
    return lambda feed: list(model([feed[name] for name in inputs]).to_tuple())


def _opencv(path: str, _: str, cv2: Any) -> Run:
    cv2.setNumThreads(1)
    net, (inputs, outputs) = cv2.dnn.readNetFromONNX(path), _names(path)

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        for name in inputs:
            net.setInput(cv2.Mat(feed[name], wrap_channels=False), name)
        return list(net.forward(outputs))

    return run


_INFERENCE = "onnxruntime.tools.symbolic_shape_infer"
CONSUMERS = {
    "onnxruntime": Consumer("onnxruntime", ("onnxruntime",), _session),
    "quant_pre_process": Consumer(
        "onnxruntime", ("onnxruntime", "onnxruntime.quantization", _INFERENCE), _pre_process
    ),
    "symbolic_shape_infer": Consumer("onnxruntime", ("onnxruntime", _INFERENCE), _symbolic_shapes),
    "mnn": Consumer("mnn", ("MNN", "_tools"), _mnn),
    "iree": Consumer(
        "iree-base-compiler",
        ("iree.compiler.tools.import_onnx.__main__", "iree.compiler", "iree.runtime"),
        _iree,
    ),
    "tract": Consumer("tract", ("tract",), _tract),
    "openvino": Consumer("openvino", ("openvino",), _openvino),
    "opencv": Consumer("opencv-python-headless", ("cv2",), _opencv),
}
