"""From a module in memory to bytes, beside the default mode of torch.onnx.export: `python -m zoo.speed`.

Each contestant has exported a small module before, so that no import is timed. Then it meets the case for
the first time. The arguments are patterns, as for `python -m zoo`.
"""

import gc
import logging
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable

import timing
import torch

import zoo
from zoo.__main__ import SAMPLE, chosen, warm_up
from zoo.case import Candidate, Input


def ours(case: zoo.Case) -> bytes:
    return case.traced().to_bytes()


def theirs(case: zoo.Case) -> bytes:
    shapes = tuple(
        {axis: torch.export.Dim.AUTO for axis, dim in enumerate(x.dims) if not isinstance(dim, int)}
        for x in case.inputs.values()
    )
    program = torch.onnx.export(case, tuple(case.feeds[0].values()), dynamic_shapes=(shapes,), verbose=False)
    return program.model_proto.SerializeToString()


def seconds(export: Callable[[zoo.Case], bytes], case: zoo.Case) -> float:
    gc.collect()
    start = time.process_time()
    export(case)
    return time.process_time() - start


def prepare() -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    small = zoo.Case(Candidate(torch.nn.Linear(4, 4).eval(), {"input": Input(["batch", 4])}))
    for export in ours, theirs:
        export(small)
    warm_up()


def main() -> None:
    names = chosen(sys.argv[1:] or SAMPLE)
    prepare()
    timing.heading("Module to bytes, faster than torch.onnx.export (CPU time)")
    ratios = []
    for name in names:
        case = zoo.build(name)
        own = seconds(ours, case)
        try:
            other = seconds(theirs, case)
        except torch.onnx.OnnxExporterError:
            print(f"  {name}: the exporter gives no model", flush=True)
            continue
        timing.faster(name, own, other, 50)
        ratios.append(other / own)
    timing.row("median", statistics.median(ratios), at_least=100)


if __name__ == "__main__":
    main()
