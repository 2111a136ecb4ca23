"""Teachers: other models whose outputs a run learns to match. This package is internal."""

from boldsam.teachers._lessons import Lessons, lessons_for
from boldsam.teachers._pretrained import pretrained
