"""The package's top-level names but for `_HOMES`, which it loads when the first of them is used."""

from oxtrace._core import Dim as Dim
from oxtrace._core import Tensor as Tensor
from oxtrace._core import scope as scope
from oxtrace._core import sym_max as sym_max
from oxtrace._core import sym_min as sym_min
from oxtrace._graph import Graph as Graph
from oxtrace._ops.control import cond as cond
from oxtrace._ops.control import fori_loop as fori_loop
from oxtrace._ops.control import scan as scan
from oxtrace._ops.control import while_loop as while_loop
from oxtrace._ops.domains import annotate as annotate
from oxtrace._ops.domains import opset as opset
from oxtrace._ops.domains import register_op as register_op
from oxtrace._ops.functions import function as function
from oxtrace._tensor import namespace as _namespace
from oxtrace._tensor.namespace import *  # noqa: F403
from oxtrace._types import ValueType as ValueType

_LAZY_DTYPES = _namespace.LAZY_DTYPES
