"""Images, sound, series and tables; seeded splits, batched augmentation and corruptions."""

from boldsam._core.spelling import DATASETS
from boldsam.data._augment import augment
from boldsam.data._corruptions.table import CORRUPTIONS, corrupt
from boldsam.data._datasets import from_dataset
from boldsam.data._examples import Data, Examples
from boldsam.data._load import load
from boldsam.data._split import split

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
