"""TransformerEncoder with the results of its fast path, whose nested tensors cannot be traced or compared."""

from __future__ import annotations

from typing import Any

import torch

from oxtrace._patches import copy_of
from oxtrace.nn.layers._transformer import with_padding_zeroed

_ordinary_forward = copy_of(torch.nn.TransformerEncoder.forward)


def forward(
    self: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
) -> Any:
    """Stands in for the method while the fast path is off."""
    output = _ordinary_forward(self, src, mask, src_key_padding_mask, is_causal)
    return with_padding_zeroed(self, output, mask, src_key_padding_mask)
