"""Weights: where their elements come from, how they are stored, and state dicts."""
