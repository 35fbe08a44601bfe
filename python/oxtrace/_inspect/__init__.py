"""Looking inside a graph: its nodes, its values and their types."""
