"""The nine posteriors of `--posterior`: which methods each suits, its settings, and building it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import nn
from torch.optim import Optimizer

from boldsam import bayes
from boldsam.errors import InputError
from boldsam.optim import EuclideanBall, HammingBall
from boldsam.runs._methods import METHODS, build_optimizer

_Recipe = dict[str, Any]

_ITERATES = 30


class Setting(NamedTuple):
    recipe: _Recipe
    model: nn.Module
    examples: int
    optimizer: Optimizer | None  # The user's own.

    @property
    def data_weight(self) -> float:
        return self.examples / self.recipe["temperature"]

    @property
    def ball(self) -> EuclideanBall:
        return EuclideanBall(self.recipe.get("rho", 0.0))

    def stepper(self) -> Optimizer:
        return self.optimizer or build_optimizer(self.model, self.recipe)

    def chain(self, count: int) -> dict[str, Any]:
        """Up to `count` iterates, evenly spread from the burn-in to the last step."""
        steps = self.recipe["epochs"] * max(1, self.examples // self.recipe["batch_size"])
        rest = max(1, steps - round(self.recipe["burn_in"] * steps))
        count = min(rest, count)
        return {"burn_in": steps - count * (rest // count), "thin": rest // count}

    def pick(self, *keys: str) -> dict[str, Any]:
        return {key: self.recipe[key] for key in keys}


def _sgvb(s: Setting, **kind: Any) -> bayes.Posterior:
    options = s.pick("lr", "prior_std")
    return bayes.SGVB(s.model, s.data_weight, probe=s.ball, **options, **kind)


def _sgld(s: Setting) -> bayes.Posterior:
    options = s.pick("lr", "prior_std") | s.chain(s.recipe["draws"])
    return bayes.SGLD(s.model, s.data_weight, probe=s.ball, keep=s.recipe["draws"], **options)


def _swag(s: Setting) -> bayes.Posterior:
    rank = s.recipe.get("rank", 0)
    return bayes.SWAG(s.model, s.stepper(), rank=rank, refresh=(), **s.chain(max(rank, _ITERATES)))


def _dropout(s: Setting) -> bayes.Posterior:
    return bayes.MCDropout(s.model, s.stepper(), rate=s.recipe["dropout"] or None)


def _ensemble(s: Setting) -> bayes.Posterior:
    return bayes.Ensemble(s.model, s.stepper())


def _bernoulli(s: Setting) -> bayes.Posterior:
    probe = HammingBall(s.recipe.get("k", 0), rho=s.recipe.get("rho", 0.0))
    options = s.pick("lr", "real_lr", "weight_decay")
    return bayes.Bernoulli(s.model, s.data_weight, probe=probe, **options)


class Kind(NamedTuple):
    build: Callable[[Setting], bayes.Posterior]
    methods: tuple[str, ...]  # The first is the default.
    defaults: dict[str, Any]
    flat: dict[str, Any]  # Further defaults, with a method that probes.
    has_own_update: bool = False  # If so, the method's optimizer and its keys go unused.


_REAL = ("fp-sam", "fp")
_SGVB = {"draws": 30, "refresh": 0, "lr": 3e-3, "temperature": 0.1, "prior_std": 0.1}
_CHAIN = {"draws": 30, "refresh": 20, "burn_in": 0.5, "schedule": "constant"}

POSTERIORS = {
    "sgvb": Kind(_sgvb, _REAL, _SGVB, {"rho": 0.05}, True),
    "sgvb-lrt": Kind(partial(_sgvb, local=True), _REAL, _SGVB, {"rho": 0.05}, True),
    "sgvb-geometry": Kind(partial(_sgvb, geometry=True), _REAL, _SGVB, {"rho": 0.01}, True),
    "sgld": Kind(
        _sgld,
        _REAL,
        _CHAIN | {"lr": 0.3, "temperature": 0.1, "prior_std": 0.1},
        {"rho": 0.05},
        True,
    ),
    "swag": Kind(_swag, _REAL, _CHAIN | {"rank": 20}, {}),
    "swag-diag": Kind(_swag, _REAL, _CHAIN, {}),
    "mc-dropout": Kind(_dropout, _REAL, {"draws": 30, "dropout": 0.35}, {}),
    "ensemble": Kind(_ensemble, tuple(METHODS), {"members": 3}, {}),
    "bernoulli": Kind(
        _bernoulli,
        ("bold-sam", "bold"),
        {"draws": 20, "refresh": 20, "temperature": 0.01}
        | {"lr": 3e-3, "real_lr": 3e-3, "weight_decay": 0.0},
        {"k": 0.0001, "rho": 0.0},
        True,
    ),
}

POSTERIOR_KEYS = frozenset().union(*(kind.defaults for kind in POSTERIORS.values())) - {"schedule"}


def check_pair(posterior: str, method: str, k: Any) -> None:
    """A `method` that is not in the table is the user's own optimizer."""
    kind = POSTERIORS[posterior]
    if method not in METHODS and kind.has_own_update:
        raise InputError(f"{posterior} has an update of its own: leave out your own method")
    if method in METHODS and method not in kind.methods:
        real = ", ".join(name for name, own in POSTERIORS.items() if own.methods == _REAL)
        raise InputError(
            f"{posterior} does not go with {method}. These pairs do: fp or fp-sam with {real}; "
            "bold or bold-sam with bernoulli; and any method with ensemble"
        )
    if k == "search" or (k == "auto" and posterior == "bernoulli"):
        raise InputError(f"{posterior} does not go with k = {k}: give a count or a share")


def build_posterior(
    recipe: _Recipe, model: nn.Module, examples: int, optimizer: Optimizer | None = None
) -> bayes.Posterior:
    return POSTERIORS[recipe["posterior"]].build(Setting(recipe, model, examples, optimizer))


def total_epochs(recipe: _Recipe) -> int:
    """An ensemble's members train one after another."""
    return recipe["epochs"] * recipe.get("members", 1)
