"""Export a Hugging Face model to a folder, with its config and its tokenizer or processor.

A language model's folder runs in onnxruntime-genai.
"""

from __future__ import annotations

import argparse
import sys
import warnings

from oxtrace._cli.options import add_shape_option
from oxtrace._display.outline import printable
from oxtrace._errors import BadValueError, suggestion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a name on the hub, or a folder with a checkpoint")
    parser.add_argument("folder", metavar="FOLDER", help="where model.onnx and the other files go")
    parser.add_argument("--quantize", choices=["int8", "int4"], help="the type of the large weights")
    parser.add_argument("--block-size", type=int, metavar="N", help="quantize only weights, in blocks of N")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="the type of the floats")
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


def run(options: argparse.Namespace) -> int:
    from oxtrace.transformers import ExportWarning, export

    transformers, model_class = sys.modules["transformers"], None
    if (name := options.model_class) and (model_class := getattr(transformers, name, None)) is None:
        raise BadValueError(f"transformers has no class {name}{suggestion(name, dir(transformers))}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ExportWarning)
        export(
            options.source,
            options.folder,
            quantize=options.quantize,
            dtype=options.dtype,
            target=options.target,
            block_size=options.block_size,
            inputs=dict(options.shape) or None,
            model_class=model_class,
            revision=options.revision,
            trust_remote_code=options.trust_remote_code,
            guards=not options.no_guards,
        )
    for warning in caught:
        if warning.category is ExportWarning:
            sys.stderr.write(f"oxtrace: exported, but {printable(str(warning.message))}\n")
    return 0
