"""Run folders: what is written, and reading it back. Internal."""

from boldsam.store._describe import describe
from boldsam.store._environment import describe_environment
from boldsam.store._folder import RunFolder, locked, refuse_existing, unused_folder
from boldsam.store._models import OwnModel, load_model, load_posterior, with_unknown
from boldsam.store._records import (
    DataRecord,
    History,
    Metrics,
    ModelRecord,
    Origin,
    Record,
    RunRecord,
    holdout_digest,
)
from boldsam.store._run import (
    ADAPTED,
    CERTIFICATE,
    FILES,
    PLOT,
    RECORD,
    REPORT,
    RESUME,
    StoredRun,
    is_report,
)
