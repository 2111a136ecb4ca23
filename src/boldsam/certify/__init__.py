"""Certificates: proven bounds on a binary model's true error, with or without random bit faults."""

from boldsam.certify.certificate import Certificate, Claim
from boldsam.certify.measure import bound_error, recheck

__all__ = ["Certificate", "Claim", "bound_error", "recheck"]
