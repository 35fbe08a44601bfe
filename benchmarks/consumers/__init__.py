"""Runs the default output in other programs that read ONNX, beside that of `torch.onnx.export`."""
