"""One small model from each of timm's model files."""

import functools
import re
from collections.abc import Iterator

import timm

from zoo.case import Candidate, Input, small_model

_SMALLEST_FIRST = ("test", "zepto", "atto", "femto", "pico", "nano", "xxs", "xxt", "tiny", "_ti", "xs", "_t")
_SMALLEST_FIRST += ("mini", "small", "_s", "base", "_b")
# What a file's models may take to be shallow, and to accept images of any size.
_SHALLOW = {"depth": 2}, {"depths": (2, 2, 2, 2)}, {}
_ANY_SIZE = {"dynamic_img_size": True}, {}


def names() -> list[str]:
    return [name for name in timm.list_modules() if timm.list_models(module=name)]


def _likely_size(name: str) -> tuple[int, list[int]]:
    rank = next((i for i, word in enumerate(_SMALLEST_FIRST) if word in name), len(_SMALLEST_FIRST))
    return rank, [*map(int, re.findall(r"\d+", name))]


def candidates(name: str) -> Iterator[Candidate | Exception]:
    for variant in sorted(timm.list_models(module=name), key=_likely_size)[:2]:
        for options in (shallow | any_size for shallow in _SHALLOW for any_size in _ANY_SIZE):
            try:
                make = functools.partial(timm.create_model, variant, num_classes=10, **options)
                model = small_model(make)
            except Exception as error:
                if not options:
                    yield error
                continue
            fixed = model.pretrained_cfg["input_size"]
            for dims in [fixed[0], "height", "width"], fixed:
                yield Candidate(model, {"x": Input(["batch", *dims])}, lambda model, x: model(x))
