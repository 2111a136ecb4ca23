"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.runs._assemble import OwnParts, assemble
from boldsam.runs._certify import train_and_certify
from boldsam.runs._devices import AUTO, resolved, usable_device
from boldsam.runs._export import describe_run
from boldsam.runs._lineage import earlier_runs, warn_of_leaks, with_inherited
from boldsam.runs._train import full_recipe, isolated
