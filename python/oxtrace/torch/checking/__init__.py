"""Comparisons with plain torch: of a pass, of a lowering, and of a port."""
