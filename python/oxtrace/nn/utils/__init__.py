"""What inference needs of `torch.nn.utils`."""

from oxtrace.nn.utils import parametrizations
from oxtrace.nn.utils._weight_norm import remove_weight_norm, weight_norm

__all__ = ["parametrizations", "remove_weight_norm", "weight_norm"]
