"""`boldsam.compare`: a grid of runs, and the report on them. Internal."""

from boldsam.grids._compare import compare
from boldsam.grids._report import PAGE
from boldsam.grids._tables import heading, results_table, status_lines
