"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.training._batches import Batch, Batches
from boldsam.training._fit import train_to_end
from boldsam.training._loop import Trainer
from boldsam.training._objective import Loss, Objective, criterion_for
from boldsam.training._step import take_step
from boldsam.training._stopping import epoch_words
from boldsam.training._tensorboard import require_tensorboard
from boldsam.training._world import ALONE, World, is_launched, world_of
