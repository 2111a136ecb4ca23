"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.kernels._compile import cpu_features, cpu_name
from boldsam.kernels._threads import run_in_parts
