"""The packed file: its graph, how its values are stored, and the checks on reading it."""
