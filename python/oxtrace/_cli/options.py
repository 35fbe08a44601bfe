"""The values of options that several commands take."""

from __future__ import annotations

import argparse
import re


def named(text: str) -> tuple[str, str]:
    """NAME=VALUE. The name may hold anything, as a model's names do."""
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected a name, then '=' and its value, not {text!r}")
    return name, value


def named_shape(text: str) -> tuple[str, list[int | str]]:
    """NAME=batch,128 or NAME=1x3x224x224."""
    name, shape = named(text)
    shape = shape.strip().strip("[]")
    parts = shape.split("x") if re.fullmatch(r"\d+(x\d+)+", shape) else re.split(r",(?![^()]*\))", shape)
    sizes = [part.strip() for part in parts] if shape else []
    if any(not size or re.fullmatch(r"-\d+", size) for size in sizes):
        raise argparse.ArgumentTypeError(
            f"each size is a number from 0 up, or a name, as in {name}=batch,128"
        )
    return name, [int(size) if size.isdecimal() else size for size in sizes]


def add_shape_option(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--shape", type=named_shape, action="append", default=[], metavar="NAME=SIZES", help=purpose
    )
