"""What the other packages may use beside the public names. It can change in any release."""

from boldsam._core.spelling import dataset_name, size_of
from boldsam.data._augment import augmenter, check_sizes
from boldsam.data._corruptions.sets import Release, generated
from boldsam.data._corruptions.table import CORRUPTIONS, SEVERITIES
from boldsam.data._datasets import dataset_pool
from boldsam.data._download import RELEASES
from boldsam.data._examples import digest_of, shape_of, unread
from boldsam.data._from_recipe import (
    DataSource,
    datasets_in,
    holdout_of,
    is_named,
    loaded,
    parts_of,
    reading_in,
    refresh_batches,
)
from boldsam.data._load import read_pool
from boldsam.data._pool import READING_KEYS, Reading, reading_of
from boldsam.data._rows import Rows
from boldsam.data._split import balanced, held_out_indices, split_unread, stratified_rows
