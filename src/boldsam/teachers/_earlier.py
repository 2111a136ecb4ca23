"""Using an earlier run as a teacher. It sees each batch as the student does, augmented."""

from collections.abc import Callable

import torch
from torch import Tensor

from boldsam.data import Data
from boldsam.errors import InputError
from boldsam.inputs.kind import require_same_columns
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.nn.outputs import as_logits
from boldsam.recipe import Recipe
from boldsam.recipe.factories import pass_again
from boldsam.recipe.values import is_factory, is_own
from boldsam.store import StoredRun, load_model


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
    own, shape = run.preprocessing, student(data.train.inputs[:1]).shape[1:]
    student.require_like(own, run.path)
    own.require_like(student, run.path)
    if (run.input_shape, own.name) != (shape, student.name):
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
    later_axes = len(shape) - own.channel_axis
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
