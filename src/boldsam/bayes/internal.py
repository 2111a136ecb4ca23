"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.bayes._fitting import build_posterior
from boldsam.bayes._posterior import can_stop, distribution_of, load_stored
