"""An interpreter of ONNX in torch, behind `to_module`.

`module` turns the graph's weights into inputs and converts it to one opset. `compiler` checks each node
against its kernel in `table`, and makes the steps that `program` runs. `kernels/` has a file for each family
of ops.
"""

from oxtrace.torch.training import kernels  # noqa: F401  # fills the table
