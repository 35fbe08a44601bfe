"""`torch.autograd` for model files: a `Function` records its `forward`, and there are no gradients."""

import functools

from oxtrace._compat.namespaces import attribute
from oxtrace._tensor.placement import no_grad as no_grad
from oxtrace.autograd.function import Function as Function
from oxtrace.autograd.function import Variable as Variable

__all__ = ["Function", "Variable", "no_grad"]
__getattr__ = functools.partial(attribute, __name__)
