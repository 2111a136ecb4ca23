"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.nn._backend import in_memory_order, is_queued, is_rounding, kernel_threads, use_kernels
from boldsam.nn._checkpoint import fitting_state, restore_weights, stored_weights
from boldsam.nn._convert import converted
from boldsam.nn._count_norm import CountNorm
from boldsam.nn._fused import fused_depthwise, fused_residual, fused_stem
from boldsam.nn._integrity import require_bits
from boldsam.nn._layers import BooleanLayer, LatentLayer, as_latent
from boldsam.nn._outputs import (
    BATCH,
    are_probabilities,
    as_logits,
    full_precision,
    heads_of,
    outputs_of,
)
from boldsam.nn._per_channel import along
from boldsam.nn._prelu import PReLU
from boldsam.nn._sign import hard_sign
from boldsam.nn._statistics import fixed_norms, refresh_statistics, running_norms
from boldsam.nn._survey import copy_of, run_example
from boldsam.nn._tensors import Bits, digest_of_state, read_state, write_state
from boldsam.nn._twins import converted_like, has_stock_forward
from boldsam.nn._weights import (
    checked_positions,
    flipped_on_device,
    masks_by_layer,
    split_by_layer,
    weights_of,
)
from boldsam.nn._whitened import WhitenedConv2d
