"""Graphs that are derived from others. The core re-traces; these modules check the arguments."""
