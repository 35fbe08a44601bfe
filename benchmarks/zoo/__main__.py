"""Traces the zoo's models unmodified, and compares onnxruntime's results with torch's at three sets of sizes.

    python -m zoo                               # all of them
    python -m zoo timm 'transformers/*llama*'   # a library, and some names
    python -m zoo --failed                      # those that were not right the last time
    python -m zoo --sample                      # a few of each kind, which all have to be right

Each outcome is added to the results file, and the table at the end counts the latest one of each case there.
"""

import argparse
import collections
import fnmatch
import gc
import importlib
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

import oxtrace
import zoo
from zoo.measure import RIGHT, UNRUNNABLE, UNSTABLE, measured

SAMPLE = [
    *(
        f"transformers/{name}"
        for name in ("bert", "llama+cache", "mixtral", "mamba", "t5", "dinov2", "wav2vec2")
    ),
    *(f"timm/{name}" for name in ("convnext", "efficientnet", "vision_transformer")),
    *(
        f"torchvision/{name}"
        for name in ("shufflenetv2", "segmentation.lraspp", "detection.maskrcnn_resnet50_fpn")
    ),
    *(f"diffusers/{name}" for name in ("UNet2DConditionModel", "AutoencoderKL", "FluxTransformer2DModel")),
]


def chosen(patterns: list[str]) -> list[str]:
    patterns = [pattern if "/" in pattern else f"{pattern}/*" for pattern in patterns]
    libraries = [x for x in zoo.LIBRARIES if any(fnmatch.fnmatch(x, p.partition("/")[0]) for p in patterns)]
    names = [name for library in libraries for name in zoo.names(library)]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            sys.exit(f"no case matches {pattern}")
    return [name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]


def print_table(outcomes: dict[str, dict[str, Any]]) -> None:
    for library in *zoo.LIBRARIES, "":
        rows = [row for name, row in outcomes.items() if name.startswith(library)]
        counts = collections.Counter(row["status"] for row in rows)
        if runnable := counts.total() - counts[UNRUNNABLE] - counts[UNSTABLE]:
            right, slowest = counts.pop(RIGHT, 0), max(row.get("seconds", 0) for row in rows)
            others = "".join(f"; {count} {status}" for status, count in sorted(counts.items()))
            share = f"{right} of {runnable} right ({right / runnable:.1%})"
            print(f"{library or 'all':13}{share}; slowest {slowest:.1f} s{others}")


def warm_up() -> None:
    """Does the imports that come with a first trace, so that no case is timed with those."""
    for module in "oxtrace.torch.lowerings.torchlib", "torch._dynamo":
        importlib.import_module(module)
    with oxtrace.trace() as g:
        oxtrace.torch.wrap(torch.relu)(g.input("x", torch.float32, ["n"]))
    gc.freeze()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=zoo.LIBRARIES, help="LIBRARY or LIBRARY/NAME, with *")
    parser.add_argument("--failed", action="store_true", help="only those that failed the last time")
    parser.add_argument("--new", action="store_true", help="only those without a result, to resume a run")
    parser.add_argument("--sample", action="store_true", help="the quick sample")
    parser.add_argument("--results", type=Path, default=Path("build/zoo.jsonl"), help="default: %(default)s")
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"  # some default configs would download a backbone
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a+", encoding="utf-8") as file:
        file.seek(0)
        outcomes = {row["name"]: row for row in map(json.loads, file)}
        failed = {
            name for name, row in outcomes.items() if row["status"] not in (RIGHT, UNRUNNABLE, UNSTABLE)
        }
        names = chosen(SAMPLE if options.sample else options.patterns)
        if options.failed or options.new:
            names = [
                x for x in names if (options.failed and x in failed) or (options.new and x not in outcomes)
            ]
        warm_up()
        for name in names:
            outcomes[name] = row = {"name": name} | measured(name)
            print(json.dumps(row), file=file, flush=True)
            print(f"{name}: {row['status']} {row.get('seconds', 0):.2f} s", row.get("detail", ""), flush=True)
    print_table({name: outcomes[name] for name in names} if options.sample else outcomes)
    if options.sample and any(outcomes[name]["status"] != RIGHT for name in names):
        sys.exit("a case of the sample is not right")


if __name__ == "__main__":
    main()
