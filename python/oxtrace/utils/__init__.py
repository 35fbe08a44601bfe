"""`torch.utils` for model files."""

import functools

from oxtrace._compat.namespaces import attribute
from oxtrace.utils import checkpoint as checkpoint

__getattr__ = functools.partial(attribute, __name__)
