"""A graph as text, as a table and as a picture."""
