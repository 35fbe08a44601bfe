"""What model files import from torch and its neighbours, apart from tensors and layers."""
