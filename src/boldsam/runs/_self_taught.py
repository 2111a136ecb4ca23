"""The recipes for `teacher = self`, where a float run is trained first and then teaches."""

from pathlib import Path

from boldsam.errors import InputError
from boldsam.recipe import Recipe
from boldsam.recipe.values import CUSTOM, IMAGE_AUGMENTATIONS, is_factory
from boldsam.sources.reading import READING_KEYS

SELF_TEACHER = "self-teacher"

_SHARED = (
    *("data", *READING_KEYS, "holdout", "validation", "train_size", "label_noise", "seed"),
    *("balance", "class_weights", "augment", *IMAGE_AUGMENTATIONS),
    *("time_axis", "width", "stages", "device", "threads", "autocast"),
)


def teachers_recipe(student: Recipe) -> Recipe:
    """Return the recipe of a student's float twin. It gets half the epochs, as it learns faster."""
    if student.model == CUSTOM:
        raise InputError(
            "teacher = self builds the model a second time: name its factory, or train a float "
            "run and pass that"
        )
    shared = {key: v for key, v in student if key in _SHARED or key.startswith("model.")}
    return Recipe(**shared, model=student.model, method="fp", epochs=-(-student.epochs // 2))


def taught_by(student: Recipe, folder: Path) -> Recipe:
    factory = student.model if is_factory(student.model) else None
    return student | {"teacher": str(folder), "teacher_model": factory}
