"""Export a Hugging Face model to a folder, with its config and its tokenizer or processor.

A language model's folder runs in onnxruntime-genai.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from pathlib import Path

import oxtrace
from oxtrace._cli.options import add_shape_option
from oxtrace._display.outline import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a name on the hub, or a folder with a checkpoint")
    parser.add_argument("folder", metavar="FOLDER", help="where model.onnx and the other files go")
    parser.add_argument("--quantize", choices=["int8", "int4"], help="the type of the large weights")
    parser.add_argument("--block-size", type=int, metavar="N", help="quantize only weights, in blocks of N")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="the type of the floats")
    parser.add_argument(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="ops and scopes to leave in float32",
    )
    parser.add_argument(
        "--target",
        choices=["onnxruntime", "onnx"],
        default="onnxruntime",
        help="'onnx' uses only standard ops (default: %(default)s)",
    )
    add_shape_option(parser, "each input, in place of the usual ones, as in pixel_values=batch,3,224,224")
    parser.add_argument("--model-class", metavar="NAME", help="a class of transformers, such as AutoModel")
    parser.add_argument("--revision", help="a branch or commit on the hub")
    parser.add_argument("--trust-remote-code", action="store_true", help="run the repository's own code")
    parser.add_argument("--no-guards", action="store_true", help="leave out the model's checks of its inputs")


def _report(path: Path) -> list[str]:
    graph = oxtrace.load(path)
    size = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
    lines = [f"{path}: {size / 1e6:,.1f} MB"]
    for title, tensors in ("inputs", graph.inputs), ("outputs", graph.outputs):
        shown = [name for name in tensors if not name.startswith(("past_key_values.", "present."))]
        lines += [f"{title}:", *(f"  {name}: {tensors[name].value_type}" for name in shown)]
        if len(shown) < len(tensors):
            lines.append(f"  and the {len(tensors) - len(shown)} tensors of its cache")
    return lines


def run(options: argparse.Namespace) -> int:
    from oxtrace.transformers import ExportWarning, export

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ExportWarning)
        export(
            options.source,
            options.folder,
            quantize=options.quantize,
            dtype=options.dtype,
            target=options.target,
            block_size=options.block_size,
            keep=options.keep,
            inputs=dict(options.shape) or None,
            model_class=options.model_class,
            revision=options.revision,
            trust_remote_code=options.trust_remote_code,
            guards=not options.no_guards,
        )
    print(*map(printable, _report(Path(options.folder, "model.onnx"))), sep="\n", flush=True)
    for warning in caught:
        if warning.category is ExportWarning:
            sys.stderr.write(f"oxtrace: exported, but {printable(str(warning.message))}\n")
    return 0
