"""Images, sound, series and tables; seeded splits, batched augmentation and corruptions."""

from boldsam._core.spelling import DATASETS
from boldsam.data.corruptions.table import CORRUPTIONS, corrupt
from boldsam.data.datasets import from_dataset
from boldsam.data.loading import load
from boldsam.examples.labelled import Data, Examples
from boldsam.inputs.images.augmentation import augment
from boldsam.splits.division import split

__all__ = [
    "CORRUPTIONS",
    "DATASETS",
    "Data",
    "Examples",
    "augment",
    "corrupt",
    "from_dataset",
    "load",
    "split",
]
