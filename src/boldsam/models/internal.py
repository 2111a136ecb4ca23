"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.models._own import own_model
from boldsam.models._resnet import is_all_fused
