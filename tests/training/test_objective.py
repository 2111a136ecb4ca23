"""The loss of a step: smoothing, mixup and distillation."""

import numpy as np
import torch
import torch.nn.functional as F

import boldsam
from boldsam.nn.outputs import as_logits
from boldsam.tasks import task_for
from boldsam.training.batches import Batch
from boldsam.training.objective import Objective, criterion_for


def test_the_loss_is_the_formula():
    x, y, logits = torch.randn(6, 4), torch.arange(6) % 3, torch.randn(6, 3)
    recipe = boldsam.Recipe(mixup=1, label_smoothing=0.3, distill=0.25, distill_temperature=2)
    criterion = criterion_for(recipe, task_for({}), None, y.numpy(), "abc", logits, as_logits)
    objective = Objective(recipe, task_for({}), criterion, lambda x: x[:, :3], as_logits, [3])
    mixed, loss_of = objective.prepared(Batch(x, y), np.random.default_rng(1))
    share = max(drawn := np.random.default_rng(1).beta(1, 1), 1 - drawn)
    torch.testing.assert_close(mixed, share * x + (1 - share) * x.roll(1, 0))
    target = 0.7 * (share * F.one_hot(y) + (1 - share) * F.one_hot(y.roll(1))) + 0.1
    hard = -(target * logits.log_softmax(1)).sum(1).mean()
    p, q = (mixed[:, :3] / 2).softmax(1), (logits / 2).softmax(1)
    torch.testing.assert_close(loss_of([logits]), 0.75 * hard + (p * (p / q).log()).sum(1).mean())


def test_logits_that_were_found_beforehand_are_mixed_as_the_labels_are():
    x, y, logits, known = torch.randn(6, 4), torch.arange(6) % 3, *torch.randn(2, 6, 3)
    recipe, task = boldsam.Recipe(mixup=1, distill=1, distill_temperature=1), task_for({})
    objective = Objective(recipe, task, F.cross_entropy, None, as_logits, [3])
    loss = objective.prepared(Batch(x, y, known), np.random.default_rng(1))[1]
    share = max(drawn := np.random.default_rng(1).beta(1, 1), 1 - drawn)
    target = share * known.softmax(1) + (1 - share) * known.roll(1, 0).softmax(1)
    (found,) = torch.autograd.grad(loss([logits.requires_grad_()]), logits)
    torch.testing.assert_close(found, (logits.softmax(1) - target) / 6)
