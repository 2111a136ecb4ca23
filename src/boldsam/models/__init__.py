"""Architectures by name, each with Boolean, latent or float weights from one definition."""

from boldsam.models.building import MODELS, create_model

__all__ = ["MODELS", "create_model"]
