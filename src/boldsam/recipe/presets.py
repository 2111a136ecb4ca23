"""The methods and posteriors that a recipe can name, and the defaults that each brings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Values = Mapping[str, Any]


class Method(NamedTuple):
    weights: str
    optimizer: str  # Its builder in `optim/methods.py`.
    keys: tuple[str, ...]  # The optimizer's keys that it uses at their own defaults.
    defaults: Values = {}  # And those that it uses at others.


class Posterior(NamedTuple):
    family: str  # `bayes/_FAMILY.py` has a function `from_recipe`, which takes the `options`.
    methods: tuple[str, ...]  # The first is the default.
    defaults: Values
    flat: Values = {}  # Further defaults, with a method that probes.
    has_own_update: bool = False  # If so, the method's optimizer and its keys go unused.
    options: Values = {}


FEW_EXAMPLES, MOST_EPOCHS = 5000, 200
IMAGE_MODEL = "separable"  # The default family for photos, and for any image in a budget.

_RATES = ("lr", "real_lr", "weight_decay")
_FLOAT = {"lr": 3e-3, "weight_decay": 0.05}

METHODS = {
    "bold-sam": Method("boolean", "bold-sam", (*_RATES, "rule", "k", "probe", "rho")),
    "bold": Method("boolean", "bold", (*_RATES, "rule")),
    "bop": Method("boolean", "bop", (*_RATES, "threshold"), {"lr": 3e-3}),
    "ste": Method("latent", "adam", _RATES, {"lr": 3e-3}),
    "ste-sam": Method("latent", "adam", (*_RATES, "adaptive"), {"lr": 3e-3, "rho": 0.5}),
    "fp": Method("float", "adam", (), _FLOAT),
    "fp-sam": Method("float", "adam", ("adaptive",), _FLOAT | {"rho": 0.05}),
}
DEFAULT_METHODS = {"boolean": "bold-sam", "latent": "ste-sam", "float": "fp-sam"}

# The shares that `k = "search"` tries. The paper's grid ends at 0.001.
K_GRID = (1e-5, 1e-4, 1e-3, 3e-3, 1e-2)

# The default, if no method and nothing of the probe is named: BOLD, until the model memorises.
AS_NEEDED = "as-needed"
AS_NEEDED_PROBE = {"k": AS_NEEDED, "k_split": "layers", "mix": 0.5}
# With `fault_rate` or `harden`, this share of the steps comes before the norms are fixed.
USUAL_SHARE = 0.8

_REAL = ("fp-sam", "fp")
_GAUSSIAN = {"temperature": 0.1, "prior_std": 0.1}
_SGVB = _GAUSSIAN | {"draws": 30, "refresh": 0, "lr": 3e-3}
_CHAIN = {"draws": 30, "refresh": 20, "burn_in": 0.5, "schedule": "constant"}
_BERNOULLI = {"draws": 20, "refresh": 20, "temperature": 0.01}
_BERNOULLI |= {"lr": 3e-3, "real_lr": 3e-3, "weight_decay": 0.0}

POSTERIORS = {
    "sgvb": Posterior("sgvb", _REAL, _SGVB, {"rho": 0.05}, True),
    "sgvb-lrt": Posterior("sgvb", _REAL, _SGVB, {"rho": 0.05}, True, {"local": True}),
    "sgvb-geometry": Posterior("sgvb", _REAL, _SGVB, {"rho": 0.01}, True, {"geometry": True}),
    "sgld": Posterior("sgld", _REAL, _CHAIN | _GAUSSIAN | {"lr": 0.3}, {"rho": 0.05}, True),
    "swag": Posterior("swag", _REAL, _CHAIN | {"rank": 20}),
    "swag-diag": Posterior("swag", _REAL, _CHAIN),
    "mc-dropout": Posterior("dropout", _REAL, {"draws": 30, "dropout": 0.35}),
    "ensemble": Posterior("ensemble", tuple(METHODS), {"members": 3}),
    "bernoulli": Posterior(
        "bernoulli", ("bold-sam", "bold"), _BERNOULLI, {"k": 0.0001, "rho": 0.0}, True
    ),
}
