"""What all readers of data share: their options, their result, the cache and CSV. Internal."""
