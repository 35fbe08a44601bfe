"""The `oxtrace` command."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from models import floats, linear, parse
from support import session

import oxtrace
from oxtrace._cli.main import main

MODEL = """lookup (int64[batch, seq] ids) => (float[batch, seq, 2] y) {{
    rows = Gather(table, ids)  h = {}(rows)  same = Identity(h)  y = Mul(same, scale) }}"""


@pytest.fixture
def write(tmp_path):
    def write(name, middle="Relu", last_row=1.0):
        table = np.array([[1, -2], [3, 4], [5, last_row]], np.float32)
        onnx.save(parse(MODEL.format(middle), table=table, scale=floats(2)), tmp_path / name)
        return str(tmp_path / name)

    return write


def test_show_prints_the_interface_the_ops_and_the_nodes(write, capsys):
    assert main(["show", write("a.onnx")]) == 0
    text = capsys.readouterr().out
    assert "ids: int64[batch, seq]" in text and "nodes: 4" in text and "Gather 1" in text
    assert main(["show", write("a.onnx"), "--nodes"]) == 0
    assert "h: float32[batch, seq, 2] = Relu(rows)" in capsys.readouterr().out


@pytest.mark.unsanitized
def test_the_module_runs_and_a_name_stays_text(write, tmp_path):
    model = onnx.load(write("a.onnx"))
    model.graph.name = "\x1b[2Jmodèle"
    onnx.save(model, tmp_path / "a.onnx")
    command = [sys.executable, "-m", "oxtrace", "show", tmp_path / "a.onnx"]
    outcome = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert outcome.returncode == 0 and outcome.stdout.startswith(rb"\x1b[2Jmod\xe8le")


@pytest.mark.onnxruntime
def test_diff_names_what_differs(write, tmp_path, capsys):
    a = write("a.onnx")
    assert main(["diff", a, a]) == 0
    assert main(["diff", a, write("b.onnx", "Abs"), "--shape", "ids=3x5"]) == 1
    text = capsys.readouterr().out
    assert "Relu: 1 -> 0" in text and "First mismatch: h" in text
    # Random ids do not reach the last row.
    assert main(["diff", a, write("c.onnx", last_row=7)]) == 1
    assert "weights changed: table" in capsys.readouterr().out
    np.save(tmp_path / "ids.npy", np.array([[2]]))
    assert main(["diff", a, write("c.onnx", last_row=7), "--feed", f"ids={tmp_path / 'ids.npy'}"]) == 1
    assert "First mismatch: rows" in capsys.readouterr().out


def test_optimize_reshapes_cuts_converts_and_may_write_over_its_source(write, capsys):
    path = write("a.onnx")
    assert main(["optimize", path, path, "--shape", "ids=1,length", "--dtype", "float16"]) == 0
    assert capsys.readouterr().out == "4 nodes -> 4\n"
    model = onnx.load(path)
    assert [node.op_type for node in model.graph.node] == ["Gather", "Relu", "Mul", "Cast"]
    assert session(model).run(None, {"ids": np.array([[0, 1]])})[0].tolist() == [[[2, 0], [6, 8]]]
    assert main(["optimize", write("b.onnx"), path, "--outputs", "h", "--inputs", "rows"]) == 0
    assert repr(oxtrace.load(path)).endswith("(rows: float32[batch, seq, 2]) -> (h: float32[batch, seq, 2])>")


def test_optimize_quantizes_for_the_runtime(tmp_path):
    weight = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    onnx.save(linear(weight), source := str(tmp_path / "a.onnx"))
    assert main(["optimize", source, source, "--quantize", "int4", "--target", "onnxruntime"]) == 0
    assert "MatMulNBits" in [node.op_type for node in onnx.load(source).graph.node]
    result = session(source).run(None, {"x": np.eye(64, dtype=np.float32)})[0]
    assert np.linalg.norm(result - weight) < 0.15 * np.linalg.norm(weight)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "COMMAND"),
        ("shwo {a}", "shwo"),
        ("show {folder}/absent.onnx", "does not exist"),
        ("show {folder}", "is a directory"),
        ("show {a} --depth deep", "deep"),
        ("diff {a}", "B"),
        ("optimize {a} {folder}/b.onnx --outputs row", "did you mean 'rows'"),
        ("optimize {a} {folder}/b.onnx --shape 1,128", "expected a name"),
        ("optimize {a} {folder}/b.onnx --block-size 32", "needs --quantize"),
        ("optimize {a} {folder}/absent/b.onnx", "b.onnx"),
        ("diff {a} {a} --shape idz=1,2", "did you mean 'ids'"),
        ("diff {a} {a} --shape ids=n,2", "numbers alone"),
        ("diff {a} {a} --shape ids=-1,2", "from 0 up"),
        ("diff {a} {a} --feed ids={a}", ".npy"),
    ],
)
def test_a_mistake_gives_one_line(write, tmp_path, capsys, arguments, message):
    try:
        status = main([word.format(a=write("a.onnx"), folder=tmp_path) for word in arguments.split()])
    except SystemExit as stop:
        status = stop.code
    error = capsys.readouterr().err
    assert status == 2 and error.count("\n") == 1 and message in error
