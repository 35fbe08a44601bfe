"""Loading and saving, and models as onnx_ir has them."""
