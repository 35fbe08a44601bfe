"""Exists for its stub, which declares the methods that `table` gives to Tensor."""
