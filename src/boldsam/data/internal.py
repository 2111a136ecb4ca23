"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.data._augment import augmenter
from boldsam.data._augment_harm import harmful
from boldsam.data._augment_signals import augmented_series, sound_batches
from boldsam.data._corruptions.sets import Release, generated
from boldsam.data._corruptions.table import CORRUPTIONS, SEVERITIES
from boldsam.data._datasets import dataset_pool
from boldsam.data._dealing import balanced, strata, stratified_rows
from boldsam.data._download import RELEASES
from boldsam.data._examples import digest_of, shape_of, unread
from boldsam.data._fitting import (
    fitted,
    has_words_or_gaps,
    is_encoded,
    is_table,
    refuse_marked_labels,
    with_gaps_of,
)
from boldsam.data._from_recipe import (
    DataSource,
    datasets_in,
    is_named,
    loaded,
    reading_in,
    refresh_batches,
)
from boldsam.data._load import frames_in, read_pool
from boldsam.data._marks import fingerprints
from boldsam.data._pool import READING_KEYS, Reading, reread
from boldsam.data._rows import Rows, Spool, write_npy
from boldsam.data._seen import Marks, positions_in, seen_among, spelt_positions, words_in
from boldsam.data._split import (
    Split,
    divided,
    earlier_split,
    holdout_of,
    marks_in,
    originals_of,
    parts_of,
)
from boldsam.data._stretches import stretches_of_log
from boldsam.data._unlabelled import digest_of_inputs, read_unlabelled, without_copies
