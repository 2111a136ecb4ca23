"""The models, methods and posteriors that a recipe can name, and the defaults that each brings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Values = Mapping[str, Any]


class Hardening(NamedTuple):
    probe: Values
    period: int  # Until the norms are fixed, one step in so many probes.
    share_of_k: float  # From then on, since the same probe does far more harm against them.


class Model(NamedTuple):
    family: str  # `models/_FAMILY.py` has a function of that name, which takes the `options`.
    options: Values
    width: int
    epochs: int
    crop: float  # A share of the image's side. With 0 there is no flip either.
    # By "all", a family of methods ("bold" covers bold-sam), a method or a posterior. Last wins.
    tuned: Mapping[str, Values]
    on_few_examples: Mapping[str, Values] = {}
    schedule: str = "cosine"
    examples_shown: int = 0  # On little data, epochs rise toward this many examples in all.
    hardening: Hardening = Hardening({"k": 0.015, "mix": 0.3}, 1, 1 / 3)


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
BUDGET_MODEL, SERIES_MODEL, TABLE_MODEL = "resnet-budget", "resnet-1d", "mlp-binary"
# For sound, which needs a smaller model and fewer steps than photographs do.
SOUND_STAGES, SOUNDS_SHOWN = "32x1,64x2,64x2", 300_000

_CONVOLUTIONAL: dict[str, Values] = {
    "bold": {"lr": 0.6},
    "bold-sam": {"k": 0.0001},
    "ste": {"lr": 1e-2},
    "ste-sam": {"rho": 0.05},
    "bernoulli": {"real_lr": 1e-2, "temperature": 1e-3},
}
# What the cpu grid's search chose for resnet-tiny. Decay adds up with the steps, so on more data
# these would be too strong.
_ON_FEW_IMAGES: dict[str, Values] = {
    "bold": {"weight_decay": 0.1},
    "bold-sam": {"weight_decay": 0.3},
    "ste": {"lr": 3e-3, "weight_decay": 0.3},
    "ste-sam": {"rho": 0.01},
    "fp": {"lr": 1e-2, "weight_decay": 1.0},
}
_DENSE: dict[str, Values] = {
    "bold": {"lr": 0.1, "real_lr": 3e-3},
    "bold-sam": {"k": 0.0001},
    "ste-sam": {"rho": 0.2},
    "fp": {"lr": 1e-3, "weight_decay": 0.5},
    "swag": {"lr": 3e-3},
    "swag-diag": {"lr": 3e-3},
}
_TINY = {"depths": (1, 2, 2), "stem_stride": 2, "max_pool": True}
_VGG_SMALL = {"stages": ((1, 2), (2, 2), (4, 2))}
_VGG16 = {"stages": ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))}
_BUDGET: dict[str, Values] = _CONVOLUTIONAL | {
    "all": {"real_lr": 0.02, "weight_decay": 0.02},
    "bold": {"lr": 0.2},
    "fp": {"lr": 1e-2, "weight_decay": 0.05},
}
_WIDE_PROBE = Hardening({"k": 0.06, "mix": 0.16}, 2, 1 / 4)
_TABLE: dict[str, Values] = {"bold": {"lr": 0.1, "real_lr": 5e-3}, "bold-sam": {"k": 0.0001}}
# Of the models that have stages, if no budget picks them.
STAGES = {BUDGET_MODEL: ((64, 1), (112, 2), (128, 2)), SERIES_MODEL: ((32, 1), (48, 2), (48, 2))}

MODELS = {
    "mlp": Model("mlp", {}, 256, 15, 0, _DENSE),
    "resnet-tiny": Model("resnet", _TINY, 32, 20, 1 / 32, _CONVOLUTIONAL, _ON_FEW_IMAGES),
    "vgg-small": Model("vgg", _VGG_SMALL, 128, 100, 1 / 8, _CONVOLUTIONAL),
    "vgg16": Model("vgg", _VGG16, 64, 100, 1 / 8, _CONVOLUTIONAL),
    "resnet20": Model("resnet", {"depths": (6, 6, 6)}, 32, 100, 1 / 8, _CONVOLUTIONAL),
    "resnet18": Model("resnet", {"depths": (4, 4, 4, 4)}, 64, 100, 1 / 8, _CONVOLUTIONAL),
    "vit": Model("vit", {}, 192, 100, 1 / 8, {"all": {"real_lr": 1e-3}, "bold-sam": {"k": 0.0001}}),
    BUDGET_MODEL: Model(
        "resnet_budget", {}, 64, 30, 1 / 16, _BUDGET, {}, "linear", 600_000, hardening=_WIDE_PROBE
    ),
    SERIES_MODEL: Model("resnet_1d", {}, 32, 20, 0, _BUDGET, {}, "linear", 100_000),
    TABLE_MODEL: Model("mlp_binary", {}, 128, 15, 0, _TABLE, {}, "linear"),
}
OWN_MODEL = Model("", {}, 0, 20, 0, {})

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


def stages_at(width: int, model: str = BUDGET_MODEL) -> list[tuple[int, int]]:
    return [(channels * width // STAGES[model][0][0], n) for channels, n in STAGES[model]]
