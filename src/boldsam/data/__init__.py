"""Images and tables by name or by path, seeded splits, and batched augmentation."""

from boldsam.data._augment import augment
from boldsam.data._datasets import from_dataset
from boldsam.data._examples import Data, Examples
from boldsam.data._load import DATASETS, load
from boldsam.data._split import split

__all__ = ["DATASETS", "Data", "Examples", "augment", "from_dataset", "load", "split"]
