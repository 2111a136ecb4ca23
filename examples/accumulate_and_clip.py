"""BOLD-SAM with micro-batches, a gradient scaler, clipping and a one-cycle schedule."""

import torch
import torch.nn.functional as F

import boldsam
from boldsam.optim import BOLDSAM, passes

torch.manual_seed(0)
digits = boldsam.data.load("digits")
x, y = torch.from_numpy(digits.train.inputs) / 255, torch.from_numpy(digits.train.labels)

model = boldsam.create_model("mlp", num_classes=10, input_shape=digits.input_shape, width=128)
optimizer = BOLDSAM(model, k=20)
steps, micro_batches = 120, 2
# One peak for the Boolean group and one for the real group.
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 1e-2], total_steps=steps)
scaler = torch.amp.GradScaler("cpu")

for _ in range(steps):
    batch = torch.randint(len(x), (128,))
    optimizer.zero_grad()
    for _ in passes(optimizer):
        for part in batch.chunk(micro_batches):
            with torch.autocast("cpu", torch.bfloat16):
                loss = F.cross_entropy(model(x[part]), y[part]) / micro_batches
            scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    scaler.step(optimizer)
    scaler.update()
    scheduler.step()

predicted = model.eval()(torch.from_numpy(digits.test.inputs) / 255).argmax(dim=1)
accuracy = (predicted.numpy() == digits.test.labels).mean()
print(f"test accuracy {accuracy:.1%}")
