"""Recording: ops by domain, bodies, control flow, local functions, and calls of graphs."""
