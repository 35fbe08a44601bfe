"""One symbolic pass through wrapped code."""
