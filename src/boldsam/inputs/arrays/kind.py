"""How arrays of floats are read and scaled, if they are no table and no series."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, Facts
from boldsam.inputs.arrays._npz import read_npz
from boldsam.inputs.arrays.scaling import Scaling, scales_of
from boldsam.inputs.images.kind import Spatial
from boldsam.inputs.kind import Earlier, Rank, Reader
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.recipe.families import family_of

if TYPE_CHECKING:
    from boldsam.recipe import Recipe


class Arrays(Spatial):
    name = "arrays"
    preprocessings: ClassVar[tuple[type[Preprocessing], ...]] = (Scaling,)

    def claims(self, facts: Facts, recipe: Recipe | None) -> bool:
        return True

    def readers(self) -> list[tuple[Rank, Reader]]:
        return [(Rank.OTHER, read_npz)]

    def fit(
        self, data: BaseData, train: Examples, recipe: Recipe, earlier: Earlier
    ) -> Preprocessing:
        if family_of(recipe.model).takes == "signs":
            raise InputError(f"{recipe.model} is for tables, and this data holds none: use mlp")
        return self.scaling(data, train, recipe)

    def scaling(self, data: BaseData, train: Examples, recipe: Recipe) -> Preprocessing:
        """Learn the preprocessing that standardises each channel."""
        return Scaling(columns=list(data.columns or ()) or None, **scales_of(data, train, 1))
