"""What a run's data contributes to the choice of a model for its budget."""

from boldsam.data import Data
from boldsam.data.internal import digest_of
from boldsam.engine.internal import Graph, compressed
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.models.budget import cost_of
from boldsam.recipe import Recipe
from boldsam.recipe.families import Shape
from boldsam.runs._export import source_of


def header_bytes(recipe: Recipe, data: Data, shape: Shape, preprocessing: Preprocessing) -> int:
    """Count the bytes that a packed file spends on its classes, preprocessing and source."""
    stored = recipe | {"copies": recipe.copies, "reader": recipe.reader}
    classes, source = tuple(data.classes), source_of(stored, digest_of(data))
    graph = Graph(shape, [], (len(classes),), classes, preprocessing, source)
    return len(compressed(graph.interface(), {}))


def what_was_picked(recipe: Recipe, data: Data, shape: Shape, preprocessing: Preprocessing) -> str:
    cost = cost_of(recipe, shape, len(data.classes))
    size = f"stages {recipe.stages}" if recipe.stages else f"width {recipe.width}"
    return (
        f"For {recipe.budget:,} bytes: {recipe.model} with {size}. Its file takes at most "
        f"{cost.bytes + header_bytes(recipe, data, shape, preprocessing):,} bytes, and an example "
        f"{cost.binary:,} binary and {cost.real:,} real multiply-adds."
    )
