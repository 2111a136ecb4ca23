"""A flat posterior over the bits of your own model, and how sure it is of each test digit."""

import torch
import torch.nn.functional as F
from torch import nn

import boldsam
from boldsam import bayes, metrics
from boldsam.nn import BoolLinear
from boldsam.optim import HammingBall, passes

torch.manual_seed(0)
data = boldsam.data.load("digits")
x, test_x = (torch.tensor(part.inputs).flatten(1) / 255 - 0.3 for part in (data.train, data.test))
y = torch.tensor(data.train.labels)

model = nn.Sequential(
    BoolLinear(64, 128, binarize_input=False), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10)
)
posterior = bayes.Bernoulli(model, 100 * len(x), probe=HammingBall(8), refresh=[x])

for _ in range(20):
    for rows in torch.randperm(len(x)).split(64):
        posterior.zero_grad()
        for _ in passes(posterior):
            F.cross_entropy(model(x[rows]), y[rows]).backward()
        posterior.step()

prediction = posterior.predict(test_x)
accuracy = metrics.accuracy(prediction.probabilities, data.test.labels)
right = prediction.probabilities.argmax(axis=1) == data.test.labels
print(f"Test accuracy {accuracy:.1%}")
print(f"Entropy {prediction.entropy[right].mean():.2f} when right, ", end="")
print(f"and {prediction.entropy[~right].mean():.2f} when wrong")
