"""BOLD-SAM in a plain loop: micro-batches, mixed precision, a scaler, clipping and a schedule."""

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import boldsam
from boldsam.optim import BOLDSAM, passes

EPOCHS, MICRO_BATCHES = 5, 2

torch.manual_seed(0)
digits = boldsam.data.load("digits")
x, y = torch.tensor(digits.train.inputs) / 255, torch.tensor(digits.train.labels)
order = torch.Generator().manual_seed(0)
loader = DataLoader(TensorDataset(x, y), 128, shuffle=True, generator=order)

model = boldsam.create_model("mlp", num_classes=10, input_shape=digits.input_shape, width=128)
optimizer = BOLDSAM(model, k=20)
# One peak for the Boolean group and one for the real group.
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.2, 2e-2], EPOCHS * len(loader))
scaler = torch.amp.GradScaler("cpu")  # float16 needs one. bfloat16 merely allows it.

for _ in range(EPOCHS):
    for x, y in loader:
        optimizer.zero_grad()
        for _ in passes(optimizer):
            for inputs, labels in zip(x.chunk(MICRO_BATCHES), y.chunk(MICRO_BATCHES), strict=True):
                with torch.autocast("cpu", torch.bfloat16):
                    loss = F.cross_entropy(model(inputs), labels) / MICRO_BATCHES
                scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()

predicted = model.eval()(torch.tensor(digits.test.inputs) / 255).argmax(dim=1)
accuracy = (predicted.numpy() == digits.test.labels).mean()
print(f"test accuracy {accuracy:.1%}")
