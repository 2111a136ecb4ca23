"""A table's rows, stored as a float for each column."""
