"""Any other arrays of floats, stored as the model takes them."""
