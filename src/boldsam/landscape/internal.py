"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.landscape._attack import attack
from boldsam.landscape._faults import Preprocess, as_batch, draw_faults, outputs_in_batches
from boldsam.landscape._latent import latent_predictions
from boldsam.landscape._sharpness import radius_in_bits
from boldsam.landscape._surface import LossFn, Surface, bit_count, undisturbed
