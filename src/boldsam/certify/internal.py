"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.certify._certificate import Plan
from boldsam.certify._measure import HeldOut, require_same_count
