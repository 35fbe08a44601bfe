"""The `oxtrace` command."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from models import floats, parse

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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "COMMAND"),
        ("shwo {a}", "shwo"),
        ("show {folder}/absent.onnx", "does not exist"),
        ("show {folder}", "is a directory"),
        ("show {a} --depth deep", "deep"),
        ("diff {a}", "B"),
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
