"""Helpers that wrapped code imports: oxtrace changes nothing in the names of this file."""

import functools
import operator

import numpy as np
import torch

SCALES = {"10": 0.1, 10: 0.1}
kept = {}


def by_isinstance(x, n):
    return x / n if isinstance(n, int) else x


def by_isscalar(x, n):
    return x / n if np.isscalar(n) else x


def by_type(x, n):
    return x / n if type(n) is int else x


def by_type_if_small(x, n):
    return x / n if type(n) is int and 4 < n < 8 else x


def by_listed_text(x, n):
    keys = []
    keys.append(f"{n}x3")
    return x * 2 if "10x3" in keys else x


def by_tensor_type(x, n):
    return x / n if type(x) is torch.Tensor else x


def by_symint(x, n):
    return x if isinstance(n, torch.SymInt) else x / n


def by_text(x, n):
    return x * SCALES.get(f"{n}", 1)


def by_stored_text(x, n):
    key = str(n)
    return x * (0.1 if key in SCALES else 1)


def by_text_of_shape(x, n):
    return x * (0.1 if str(tuple(x.shape)) == "(10,)" else 1)


def by_key(x, n):
    try:
        return x * SCALES[n]
    except (KeyError, TypeError):
        return x


def refuses_tracing(x, n):
    if torch.compiler.is_compiling():
        raise RuntimeError("not while tracing")
    return x / n


def refuses_proxies(x, n):
    assert type(n) is int
    return x / n


def needs_a_number(x, n):
    return x / operator.index(n)


@functools.lru_cache
def _cached_ramp(n):
    return torch.arange(n)


def ramp(n):
    try:
        return _cached_ramp(n)
    except TypeError:
        return torch.arange(n)


def keep(x):
    kept["x"] = x
