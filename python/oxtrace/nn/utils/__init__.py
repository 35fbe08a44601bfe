"""What inference needs of `torch.nn.utils`."""

import functools

from oxtrace._compat.namespaces import attribute
from oxtrace.nn.utils import parametrizations
from oxtrace.nn.utils._spectral_norm import spectral_norm
from oxtrace.nn.utils._weight_norm import remove_weight_norm, weight_norm

__all__ = ["parametrizations", "remove_weight_norm", "spectral_norm", "weight_norm"]
__getattr__ = functools.partial(attribute, __name__)
