"""Listening to a stream: a model's answers along it, the events among those, and their scores."""
