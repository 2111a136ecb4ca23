"""BOLD-SAM in a training loop of your own, with a closure."""

import torch
import torch.nn.functional as F
from torch import nn

import boldsam
from boldsam.nn import BoolLinear
from boldsam.optim import BOLDSAM

torch.manual_seed(0)
digits = boldsam.data.load("digits")
x, y = torch.from_numpy(digits.train.inputs) / 255, torch.from_numpy(digits.train.labels)

model = nn.Sequential(
    nn.Flatten(),
    BoolLinear(64, 128, binarize_input=False),
    nn.BatchNorm1d(128),
    BoolLinear(128, 128),
    nn.BatchNorm1d(128),
    nn.Linear(128, 10),
)
optimizer = BOLDSAM(model, k=0.001, lr=0.1)
epochs = 10
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)

for epoch in range(epochs):
    for batch in torch.randperm(len(x)).split(64):

        def closure(batch=batch):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x[batch]), y[batch])
            loss.backward()
            return loss

        loss = optimizer.step(closure)
    scheduler.step()
    print(f"epoch {epoch + 1}: loss {loss.item():.3f}, {optimizer.last_step}")

predicted = model.eval()(torch.from_numpy(digits.test.inputs) / 255).argmax(dim=1)
accuracy = (predicted.numpy() == digits.test.labels).mean()
print(f"test accuracy {accuracy:.1%}")
