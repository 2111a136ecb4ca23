"""accumulate_and_clip.py in Lightning, which ends on the same bits. It runs under torchrun too."""

import os

import lightning
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import boldsam
from boldsam.optim import BOLDSAM, distribute, passes

EPOCHS, MICRO_BATCHES = 5, 2


class Classifier(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.automatic_optimization = False  # Lightning's own accumulation cannot repeat a batch.

    def configure_optimizers(self):
        optimizer = BOLDSAM(self.model, k=20)
        distribute(optimizer, self.trainer.model)
        steps = self.trainer.estimated_stepping_batches
        return [optimizer], [torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.2, 2e-2], steps)]

    def training_step(self, batch):
        optimizer, (x, y) = self.optimizers(), batch
        optimizer.zero_grad()
        for _ in passes(optimizer):
            for inputs, labels in zip(x.chunk(MICRO_BATCHES), y.chunk(MICRO_BATCHES), strict=True):
                self.manual_backward(F.cross_entropy(self.model(inputs), labels) / MICRO_BATCHES)
        optimizer.step()
        self.lr_schedulers().step()

    def on_before_optimizer_step(self, optimizer):
        # Here, and not in training_step, "16-mixed" has unscaled the gradients.
        torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)


torch.manual_seed(0)
digits = boldsam.data.load("digits")
x, y = torch.tensor(digits.train.inputs) / 255, torch.tensor(digits.train.labels)
order = torch.Generator().manual_seed(0)
loader = DataLoader(TensorDataset(x, y), 128, shuffle=True, generator=order)

model = boldsam.create_model("mlp", num_classes=10, input_shape=digits.input_shape, width=128)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=int(os.getenv("LOCAL_WORLD_SIZE", 1)),
    precision="bf16-mixed",
    max_epochs=EPOCHS,
    barebones=True,
)
trainer.fit(Classifier(model), loader)

predicted = model.eval()(torch.tensor(digits.test.inputs) / 255).argmax(dim=1)
accuracy = (predicted.numpy() == digits.test.labels).mean()
print(f"test accuracy {accuracy:.1%}")
