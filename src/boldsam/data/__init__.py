"""Loading, splitting, augmenting and corrupting data sets of images, sound, series and tables."""

from boldsam._core.spelling import DATASETS
from boldsam.data.corruptions.table import CORRUPTIONS, corrupt
from boldsam.data.data_sets import Data, split
from boldsam.data.loading import load
from boldsam.data.torch_sets import from_dataset
from boldsam.examples.labelled import Examples
from boldsam.inputs.images.augmentation import augment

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
