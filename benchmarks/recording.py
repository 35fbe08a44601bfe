"""The headline: recording and serializing beside the peers, memory, saving, and import time."""

from __future__ import annotations

import compileall
import importlib
import os
import subprocess
import sys
import sysconfig
import tempfile
import types
from pathlib import Path

import numpy as np
import timing
import workload

import oxtrace

NODES = 10_000
BLOCKS = NODES // workload.NODES_PER_BLOCK
PEERS = {
    "onnx.helper": (workload.with_helper, 10),
    "onnxscript GraphBuilder": (workload.with_graph_builder, 250),
    "spox": (workload.with_spox, None),
}


def check_that_all_build_one_model() -> None:
    import onnxruntime

    assert len(workload.record(BLOCKS).to_proto().graph.node) == NODES
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 3, workload.WIDTH), np.float32)}
    ours = onnxruntime.InferenceSession(workload.with_oxtrace(2)).run(None, feeds)
    for build, _ in PEERS.values():
        np.testing.assert_allclose(onnxruntime.InferenceSession(build(2)).run(None, feeds), ours, atol=1e-5)


def against_peers() -> None:
    timing.heading(f"Record, then serialize, {NODES:,} nodes (times are per node)")
    contestants = {name: lambda build=build: build(BLOCKS) for name, (build, _) in PEERS.items()}
    times = timing.best_times({"ours": lambda: workload.with_oxtrace(BLOCKS), **contestants})
    for name, (_, target) in PEERS.items():
        timing.faster(f"faster than {name}", times["ours"] / NODES, times[name] / NODES, target)


def against_floor(folder: str) -> None:
    flags = ["-O2", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(
        ["cc", *flags, Path(__file__).with_name("floor.c"), "-o", f"{folder}/floor.so"], check=True
    )
    sys.path.append(folder)
    append = importlib.import_module("floor").append
    op = types.ModuleType("op")
    vars(op).update(dict.fromkeys(dir(oxtrace.op), append))
    # A copy of the code, so that the interpreter specializes it for each contestant.
    blocks = types.FunctionType(workload.blocks.__code__.replace(), vars(workload))
    times = timing.best_times(
        {
            "ours": lambda: workload.record(BLOCKS),
            "floor": lambda: blocks(op, append(), [append()] * 8, BLOCKS),
        }
    )
    timing.costs(
        "record alone, over a C callable that only appends", times["ours"] / NODES, times["floor"] / NODES, 3
    )


def bytes_held_per_node(nodes: int) -> float:
    workload.record(1)
    return timing.peak_growth(lambda: workload.record(nodes // workload.NODES_PER_BLOCK)) / nodes


def scaling() -> None:
    timing.heading("Memory and scaling")
    for nodes in (NODES, 100 * NODES):
        held = timing.in_new_process(bytes_held_per_node, nodes)
        timing.row(f"peak while recording, per node, of {nodes:,}", held, "bytes", at_most=160)
    times = timing.best_times({str(n): lambda n=n: workload.with_oxtrace(n * BLOCKS) for n in (10, 100)})
    timing.costs(
        "time per node at 1,000,000 nodes, over 100,000", times["100"] / 100 / NODES, times["10"] / 10 / NODES
    )


def saving(folder: str) -> None:
    timing.heading("Save 1 GiB of weights as one file")
    arrays = [np.full((2048, 2048), i, np.float32) for i in range(64)]
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 2048])
        for i, array in enumerate(arrays):
            x = oxtrace.op.MatMul(x, g.parameter(f"w{i}", array))
        g.output("y", x)

    def write_plainly(path: Path) -> None:
        with open(path, "wb") as file:
            for array in arrays:
                file.write(array.data)
            file.flush()
            os.fsync(file.fileno())

    path = Path(folder, "model.onnx")
    times = timing.best_file_times({"ours": lambda: g.save(path), "plain": lambda: write_plainly(path)}, path)
    timing.costs("time, over a plain write and fsync", times["ours"], times["plain"], 1.5)
    timing.row("extra memory", timing.peak_growth(lambda: g.save(path)) / 2**20, "MiB", at_most=64)


def importing() -> None:
    timing.heading("Import")
    compileall.compile_dir(Path(oxtrace.__file__).parent, quiet=1)  # as an install does
    for label, action, target in [
        ("import oxtrace, after NumPy", "", 10),
        ("the same, and the first use, which loads the rest", "oxtrace.trace();", None),
    ]:
        code = "import numpy; from time import perf_counter as now; "
        code += f"start = now(); import oxtrace; {action} print(now() - start)"
        best = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))
        timing.row(label, best * 1e3, "ms", at_most=target)


def main() -> None:
    check_that_all_build_one_model()
    against_peers()
    with tempfile.TemporaryDirectory() as folder:
        against_floor(folder)
        scaling()
        saving(folder)
    importing()


if __name__ == "__main__":
    main()
