"""Bayesian posteriors over a model's weights, plain or flat, all with `Posterior`'s interface.

The plain posterior is q ∝ exp(−λ·L)·p. With a `probe`, the data's gradient is taken at the worst
point of a ball, which aims at the sharpness-aware posterior q ∝ exp(−λ·max L)·p (Nguyen et al.,
2023). L is a mean over examples, so λ = m, their number, is Bayes's rule, and a larger λ is colder.
"""

from boldsam.bayes._bernoulli import Bernoulli
from boldsam.bayes._dropout import MCDropout
from boldsam.bayes._ensemble import Ensemble
from boldsam.bayes._sgld import SGLD
from boldsam.bayes._sgvb import SGVB
from boldsam.bayes._swag import SWAG
from boldsam.bayes.posterior import Posterior

__all__ = ["SGLD", "SGVB", "SWAG", "Bernoulli", "Ensemble", "MCDropout", "Posterior"]
