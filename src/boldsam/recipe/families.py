"""What a family of models declares, and the table of all families.

A family is one file in `boldsam/families`. That file imports torch, so it is loaded only when
`family_of` asks for it, and the command can list the names without it.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Literal, NamedTuple, TypeVar

from boldsam._core.spelling import spelt_stages, stages_of
from boldsam.recipe.presets import MOST_EPOCHS

Shape = tuple[int, ...]
Stages = tuple[tuple[int, int], ...]  # Each stage's channels and blocks.
Size = int | Stages  # A width, or stages.
Tuned = Mapping[str, Mapping[str, Any]]

_Build = TypeVar("_Build", bound=Callable[..., Any])


class Cost(NamedTuple):
    """The most bytes that a model's file takes, and the multiply-adds of one example."""

    bytes: int
    binary: int
    real: int


class Budget(NamedTuple):
    """What a family may ask about its sizes, to choose one. The answers come from their graphs."""

    shape: Shape
    cost: Callable[[Any], Cost]
    fits: Callable[[Any], bool]

    def largest(self, ladder: Sequence[Any], adapt: Callable[[Any], Any] = lambda s: s) -> Any:
        """Return the last size of a rising ladder that fits, or the first if none does.

        Each rung passes through `adapt` first. The search doubles its way up from the bottom,
        so that it never builds a model far larger than the budget.
        """

        def is_over(at: int) -> bool:
            return not self.fits(adapt(ladder[at]))

        start, stop = 0, 0
        while stop < len(ladder) and not is_over(stop):
            start, stop = stop + 1, min(2 * stop + 1, len(ladder))
        over = bisect_left(range(stop), True, start, key=is_over)
        return adapt(ladder[max(over - 1, 0)])


class Strength(NamedTuple):
    """How much a run changes its images: the crop, as a share of their side, and mixup."""

    crop: float
    mixup: float = 0


class Hardening(NamedTuple):
    """The probe that `harden` uses."""

    probe: Mapping[str, Any]
    period: int  # Until the norms are fixed, one step in so many probes.
    share_of_k: float  # From then on, since the same probe does far more harm against them.


@dataclass(frozen=True, eq=False)
class Family:
    """A named architecture: its sizes, the inputs that it takes, and its training defaults.

    Attributes:
        size: The default width, or the default stages, which a given width scales.
        for_budget: Chooses the best size within a budget. Without it, a budget is refused.
        for_shape: Chooses the size for inputs of a shape, if a run names no size and no budget.
        for_faults: The family that is the default in this one's place, if a run trains for faults.
            Protecting a real value triples its bytes, so few real values are better there.
        takes: `"images"` are (channels, height, width), and `"series"` have an axis of time and
            one of channels. `"signs"` are a table's columns, encoded as ±1.
        is_dense: Whether it has only dense layers, for which rounded gradients do not pay, and
            threads only at a large size.
        needs_floats: Whether it has layers, such as attention, that no integer model has.
        batch_size: Its own default, except on a small data set.
        crop: A share of the image's side. With 0 there is no flip either.
        for_length: Chooses the crop and mixup from a size, the training examples and the epochs.
        examples_shown: On little data, the epochs rise toward this many examples in all.
        most_epochs: They rise no further than this.
        tuned: Defaults of keys, for `"all"`, a method or a posterior. The more specific wins, and
            `"bold"` covers bold-sam too.
        on_few_examples: Overrides `tuned` on a small data set.
        build: Makes the model from `Parts`, the input's shape, the number of outputs and a size.
            For series it gets `time_axis` too. `register` fills it in.
    """

    name: str
    size: Size
    for_budget: Callable[[Budget], Size] | None = None
    for_shape: Callable[[Shape], Size] | None = None
    for_faults: str | None = None
    takes: Literal["images", "series", "signs", "any"] = "images"
    is_dense: bool = False
    needs_floats: bool = False
    epochs: int = 20
    batch_size: int | None = None
    crop: float = 0
    for_length: Callable[[Any, int, int], Strength] | None = None
    schedule: str = "cosine"
    examples_shown: int = 0
    most_epochs: int = MOST_EPOCHS
    tuned: Tuned = field(default_factory=dict)
    on_few_examples: Tuned = field(default_factory=dict)
    hardening: Hardening = Hardening({"k": 0.015, "mix": 0.3}, 1, 1 / 3)  # noqa: RUF009
    build: Any = None

    @property
    def has_stages(self) -> bool:
        return isinstance(self.size, tuple)

    def size_from(self, width: int | None, stages: str | None) -> Size:
        """Return the size that a recipe's `width` and `stages` stand for."""
        if not isinstance(self.size, tuple):
            return width or self.size
        if stages:
            return tuple(stages_of(stages))
        first = self.size[0][0]
        return tuple((channels * (width or first) // first, n) for channels, n in self.size)


def keys_of(size: Size) -> dict[str, Any]:
    """Return the keys of a recipe that state this size."""
    if isinstance(size, tuple):
        return {"width": size[0][0], "stages": spelt_stages(size)}
    return {"width": size}


# Each name's family, or the file in `boldsam/families` that registers it when it is imported.
FAMILIES: dict[str, Family | str] = {
    "mlp": "mlp",
    "resnet-tiny": "resnet",
    "vgg-small": "vgg",
    "vgg16": "vgg",
    "resnet20": "resnet",
    "resnet18": "resnet",
    "vit": "vit",
    "resnet-budget": "resnet_budget",
    "separable": "separable",
    "resnet-1d": "resnet_1d",
    "causal": "causal",
    "mlp-binary": "mlp",
}
OWN_MODEL = Family("", 0, takes="any")


def register(family: Family) -> Callable[[_Build], _Build]:
    """Return a decorator that enters a function in the table as this family's `build`."""

    def enter(build: _Build) -> _Build:
        FAMILIES[family.name] = replace(family, build=build)
        return build

    return enter


def family_of(model: str) -> Family:
    """Return the family of this name, or the defaults for a model of the user's own."""
    if isinstance(found := FAMILIES.get(model, OWN_MODEL), Family):
        return found
    import_module(f"boldsam.families.{found}")
    return family_of(model)


def default_family(model: str, has_faults: bool) -> str:
    """Name the family that a run gets, if `model` is the default for its inputs."""
    return (family_of(model).for_faults if has_faults else None) or model
