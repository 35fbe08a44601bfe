"""The tensors and numbers that wrapped code gets in place of real ones."""
