"""Build the posterior that a recipe names, through the `from_recipe` in that kind's file."""

from importlib import import_module
from typing import Any, NamedTuple

from torch import nn
from torch.optim import Optimizer

from boldsam.bayes.posterior import Posterior
from boldsam.optim import EuclideanBall
from boldsam.optim.methods import build_optimizer
from boldsam.recipe import Recipe
from boldsam.recipe.presets import POSTERIORS


class Fitting(NamedTuple):
    recipe: Recipe
    model: nn.Module
    examples: int
    own_optimizer: Optimizer | None

    @property
    def data_weight(self) -> float:
        return self.examples / self.recipe.temperature

    def optimizer(self) -> Optimizer:
        return self.own_optimizer or build_optimizer(self.model, self.recipe)

    def gaussian(self) -> dict[str, Any]:
        """Return the arguments `probe`, `lr` and `prior_std` for SGLD or SGVB, from the recipe."""
        recipe = self.recipe
        return {"probe": EuclideanBall(recipe.rho), "lr": recipe.lr, "prior_std": recipe.prior_std}

    def chain(self, count: int) -> dict[str, Any]:
        """Return the `burn_in` and `thin` with which a chain collects about `count` iterates.

        They are evenly spread from the recipe's burn-in to the run's last step.
        """
        steps = self.recipe.epochs * max(1, self.examples // self.recipe.batch_size)
        rest = max(1, steps - round(self.recipe.burn_in * steps))
        count = min(rest, count)
        return {"burn_in": steps - count * (rest // count), "thin": rest // count}


def build_posterior(
    recipe: Recipe, model: nn.Module, examples: int, optimizer: Optimizer | None
) -> Posterior:
    kind = POSTERIORS[str(recipe.posterior)]
    build = import_module(f"boldsam.bayes._{kind.family}").from_recipe
    return build(Fitting(recipe, model, examples, optimizer), **kind.options)
