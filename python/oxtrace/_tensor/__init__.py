"""The tensor functions that are lowered in Python, and the table that gives all functions their spellings."""
