"""The internals of `boldsam.compare`, which trains a grid of runs and writes a report on them."""

from boldsam.grids._compare import compare
from boldsam.grids._report import PAGE
from boldsam.grids._tables import heading, results_table, status_lines
