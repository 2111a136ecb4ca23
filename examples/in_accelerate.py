"""accumulate_and_clip.py in Accelerate, which ends on the same bits. It runs under torchrun too."""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

import boldsam
from boldsam.optim import BOLDSAM, distribute, passes

EPOCHS, MICRO_BATCHES = 5, 2

torch.manual_seed(0)
digits = boldsam.data.load("digits")
x, y = torch.tensor(digits.train.inputs) / 255, torch.tensor(digits.train.labels)
order = torch.Generator().manual_seed(0)
loader = DataLoader(TensorDataset(x, y), 128, shuffle=True, generator=order)

model = boldsam.create_model("mlp", num_classes=10, input_shape=digits.input_shape, width=128)
accelerator = Accelerator(cpu=True, mixed_precision="bf16")
wrapped, optimizer, loader = accelerator.prepare(model, BOLDSAM(model, k=20), loader)
distribute(optimizer, wrapped)
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.2, 2e-2], EPOCHS * len(loader))

for _ in range(EPOCHS):
    for x, y in loader:
        optimizer.zero_grad()
        parts = list(zip(x.chunk(MICRO_BATCHES), y.chunk(MICRO_BATCHES), strict=True))
        for _ in passes(optimizer):
            for number, (inputs, labels) in enumerate(parts, 1):
                with accelerator.no_sync(wrapped) if number < len(parts) else nullcontext():
                    accelerator.backward(F.cross_entropy(wrapped(inputs), labels) / MICRO_BATCHES)
        accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()

model = accelerator.unwrap_model(wrapped, keep_fp32_wrapper=False)
predicted = model.eval()(torch.tensor(digits.test.inputs) / 255).argmax(dim=1)
accuracy = (predicted.numpy() == digits.test.labels).mean()
accelerator.print(f"test accuracy {accuracy:.1%}")
