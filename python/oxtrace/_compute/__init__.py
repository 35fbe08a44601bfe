"""Real values: running a graph, examples, eager mode, and calls outside a trace."""
