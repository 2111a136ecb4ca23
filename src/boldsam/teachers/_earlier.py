"""Using an earlier run as a teacher. It sees each batch as the student does, augmented."""

from collections.abc import Callable

import torch
from torch import Tensor

from boldsam.data import Data
from boldsam.errors import InputError
from boldsam.inputs.images.standardization import WindowScaling
from boldsam.inputs.kinds import SERIES, kind_for
from boldsam.inputs.preprocessing import Preprocessing, pixel_range_of
from boldsam.inputs.tables.encoding import Encoding
from boldsam.nn.outputs import as_logits
from boldsam.recipe import Recipe
from boldsam.recipe.factories import pass_again
from boldsam.recipe.values import is_factory, is_own
from boldsam.store import StoredRun, load_model


def require_same_columns(run: StoredRun, data: Data) -> None:
    if data.columns and run.columns and list(data.columns) != run.columns:
        raise InputError(f"{run.path} was trained on other columns, or on these in another order")


def teacher_from(
    run: StoredRun,
    recipe: Recipe,
    data: Data,
    student: Preprocessing,
    device: torch.device,
    read: Callable[[Tensor], Tensor] = as_logits,
) -> Callable[[Tensor], Tensor]:
    """Return a function from a student's batch to the run's logits, in the student's class order.

    It refuses a run whose inputs or classes do not suit the data.
    """
    require_same_columns(run, data)
    if not run.is_finished:
        raise InputError(f"the teacher {run.path} has not finished: continue it with --resume")
    # With no range stored, deep images were read over all of their 16 bits.
    theirs, ours = (pixel_range_of(p) or (0, 2**16) for p in (run.preprocessing, student))
    if tuple(theirs) != tuple(ours):
        raise InputError(
            f"the teacher {run.path} read its images with another range of values: train both on "
            "one kind"
        )
    own, is_encoded = run.preprocessing, isinstance(student, Encoding)
    rates = [getattr(one, "rate", None) for one in (own, student)]
    if (is_encoded and own != student) or rates[0] != rates[1]:
        raise InputError(
            f"the teacher {run.path} encodes its inputs in another way: train both with one model, "
            "data and seed"
        )
    is_alike = is_encoded or run.input_shape == data.input_shape
    if is_alike and (kind_for(own) is SERIES) != (kind_for(student) is SERIES):
        raise InputError(
            f"only one of the teacher {run.path} and this run takes its inputs as a series: give "
            "both resnet-1d, or neither"
        )
    if not is_alike or kind_for(own) is not kind_for(student):
        raise InputError(
            f"the teacher {run.path} takes inputs of shape {list(run.input_shape)}, and this "
            f"data's are {list(data.input_shape)}: train both on one kind and size"
        )
    if unknown := [name for name in data.classes if name not in run.classes]:
        raise InputError(f"the teacher {run.path} knows no class {unknown[0]!r}")
    if is_own(run.recipe.model) and not recipe.teacher_model:
        spec = run.recipe.model if is_factory(run.recipe.model) else "package.module:factory"
        raise InputError(f"the teacher is a model of your own: {pass_again('teacher_model', spec)}")
    model = load_model(run, recipe.teacher_model).to(device)
    order = torch.tensor([run.classes.index(name) for name in data.classes], device=device)
    later_axes = 0 if isinstance(own, WindowScaling) else len(data.input_shape) - 1
    mean, std, own_mean, own_std = (
        torch.tensor(getattr(one, name, [1]), dtype=torch.float64).view(-1, *[1] * later_axes)
        for one in (student, own)
        for name in ("mean", "std")
    )
    like = next(model.parameters())
    scale, shift = (
        v.to(like.dtype).to(device) for v in (std / own_std, (mean - own_mean) / own_std)
    )
    if limits := getattr(own, "limits", None):  # What never varied for the teacher stays 0.
        varies = torch.tensor(list(map(any, limits)), device=device).view_as(scale)
        scale, shift = scale * varies, shift * varies

    @torch.no_grad()
    def logits(x: Tensor) -> Tensor:
        return read(model(x.to(like) * scale + shift))[:, order]

    return logits
