"""Models in onnx's text syntax, given to the checker or to onnxruntime with no oxtrace in between.

Each keyword is an operand: an initializer if its name is a capital, else an input. The output is `y`.
"""

import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def build(nodes, opset=21, shapes=None, ml=None, **operands):
    """`shapes` declares inputs otherwise than their arrays are, with None for an unknown rank."""
    imports = f'"": {opset}' + (f', "ai.onnx.ml": {ml}' if ml else "")
    imports += ', "com.microsoft": 1' if "com.microsoft" in nodes else ""
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g () => () {{ {nodes} }}")
    model.graph.output.add(name="y")
    feeds = {name: np.asarray(value) for name, value in operands.items() if name.islower()}
    for name, value in operands.items():
        if name in feeds:
            dtype = helper.np_dtype_to_tensor_dtype(feeds[name].dtype)
            shape = (shapes or {}).get(name, feeds[name].shape)
            model.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        else:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model, feeds


def execute(model, feeds, optimizes=False, saves_to=""):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.optimized_model_filepath = saves_to
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def run(nodes, **arguments):
    return execute(*build(nodes, **arguments))


def optimized(nodes, **arguments):
    return execute(*build(nodes, **arguments), optimizes=True)


def ops_that_run(nodes, **arguments):
    with tempfile.TemporaryDirectory() as folder:
        execute(*build(nodes, **arguments), optimizes=True, saves_to=f"{folder}/model.onnx")
        return [node.op_type for node in onnx.load(f"{folder}/model.onnx").graph.node]


def inferred(nodes, **arguments):
    """The output's dims by the inference that the checker's full check runs."""
    model = onnx.shape_inference.infer_shapes(build(nodes, **arguments)[0], check_type=True, strict_mode=True)
    tensor = model.graph.output[0].type.tensor_type
    return tuple(dim.dim_value for dim in tensor.shape.dim) if tensor.HasField("shape") else None


def error(action, nodes, **arguments):
    """The message with which `action` fails, or an empty one."""
    build(nodes, **arguments)  # a slip in the text is not the failure that is looked for
    try:
        action(nodes, **arguments)
    except Exception as failure:
        return str(failure)
    return ""


def optimizer_changes(nodes, **arguments):
    plain, fused = run(nodes, **arguments), optimized(nodes, **arguments)
    return plain.shape != fused.shape or not np.allclose(plain, fused, atol=1e-3)


def optimizer_fails(nodes, **arguments):
    run(nodes, **arguments)
    return bool(error(optimized, nodes, **arguments))


CHILD = """
import pickle, sys, onnxruntime
model, feeds = pickle.load(sys.stdin.buffer)
onnxruntime.InferenceSession(model).run(None, feeds)
"""


def crashes(nodes, **arguments):
    """Whether a signal, or on Windows an exception of the processor, ends the process that runs the model."""
    model, feeds = build(nodes, **arguments)
    message = pickle.dumps((model.SerializeToString(), feeds))
    environment = os.environ | {"LD_PRELOAD": ""}  # a sanitizer would turn the signal into an exit status
    child = subprocess.run([sys.executable, "-c", CHILD], input=message, capture_output=True, env=environment)
    return child.returncode < 0 or child.returncode >= 0xC0000000
