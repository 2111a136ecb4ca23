"""The HTML pages of `report` and `compare`: templates, and the figures that fill them. Internal."""
