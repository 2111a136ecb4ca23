"""`boldsam compare`: a grid of runs, and the report on them."""
