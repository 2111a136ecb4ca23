"""The class in which users pass and get a data set."""

from dataclasses import dataclass, fields

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, Facts
from boldsam.inputs.kinds import kind_of
from boldsam.recipe import Recipe
from boldsam.sources.pool import Pool
from boldsam.splits.division import divided


@dataclass(frozen=True, eq=False)
class Data(BaseData):
    """Training and test examples.

    Attributes:
        train: Validation data is split from these.
        test: Scored once, after training.
        classes: The name of each class. For regression, the one name of what is measured.
        columns: For a table, the name of each input, and NaN is then a gap. For windows of
            [n, time, channels], the name of each channel.
        standardize: False if the inputs are floats that a model should get just as they are.
        pixel_range: If the images had over 8 bits, the values that became level 0 and level 256.
        categories: For each column that holds words, those words. Its values count among them.
        sample_rate: For sound, the samples in a second: 8000 or 16000.
        clock: For a log, the `column` of times, the `step` from one row to the next, and whether
            that is `in_seconds`.
        kind: The name of the kind of input. It is needed only if the inputs do not show that.
        group_names: The name of each group, if the examples' `groups` are numbers that count them.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        kind_of(self).check(self)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """One example's shape as `create_model` takes it: (channels, height, width) for images.

        For sound it is that of the spectrogram. A table's encoding may give a model more inputs.
        """
        return kind_of(self).input_shape(self)


def data_in(pool: Pool) -> Data:
    """Divide a pool into its training and test examples."""
    whole, count = pool.examples, pool.train_size
    if pool.is_split_here and not pool.unused < count < len(whole):
        unit = "examples" if whole.groups is None else "groups"
        raise InputError(
            f"there are too few {unit} in each class to set a fifth aside as test. Near copies "
            "count as one: if they are alike by chance, set copies = apart"
        )
    train, test = whole.take(np.s_[pool.unused : count]), whole.take(np.s_[count:])
    facts = {field.name: getattr(pool, field.name) for field in fields(Facts)}
    return Data(train, test, pool.classes, **facts)


def split(
    data: Data,
    validation: float = 0.1,
    *,
    train_size: int | None = None,
    label_noise: float = 0.0,
    seed: int = 0,
) -> tuple[Examples, Examples]:
    """Divide the training data into (training, validation) examples, each stratified by class.

    Args:
        data: Only its training part is read. Near copies stay together, as do `groups`.
        validation: The share held out. These labels get no noise.
        train_size: How many of the rest to keep. A smaller subset lies within a larger one.
        label_noise: The share of the kept labels that are drawn again, uniformly from all the
            classes, so one in `len(data.classes)` of them comes out unchanged.
        seed: Fixes all three choices.
    """
    recipe = Recipe.model_construct(
        validation=validation, train_size=train_size, label_noise=label_noise, seed=seed
    )
    parts = divided(data, recipe, tests=0).parts(data)
    train, held = (part.take(np.arange(len(part))) for part in parts)
    return train, held
