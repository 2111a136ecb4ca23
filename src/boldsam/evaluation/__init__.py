"""Internal measures of a trained model: scores, corruptions, faults, sharpness, certificates."""

from boldsam.evaluation._bit_flips import measure_bit_flips, require_bits
from boldsam.evaluation._certificates import (
    certify_run,
    check_run,
    require_certifiable,
    require_independent,
    require_prior,
    stored_certificate,
)
from boldsam.evaluation._corrupted import default_source, measure_corruptions, source_for
from boldsam.evaluation._file_faults import measure_file_faults
from boldsam.evaluation._inspection import (
    Inspection,
    Suspect,
    refuse_other_table,
    require_unchanged,
    write_rows,
)
from boldsam.evaluation._plots import draw_reliability, draw_sharpness
from boldsam.evaluation._sharpness import checked_radii, mean_sharpness, measure_sharpness
from boldsam.evaluation._subjects import (
    Subject,
    auroc_against,
    foreign_inputs,
    packed_subject,
    stored_subject,
)
