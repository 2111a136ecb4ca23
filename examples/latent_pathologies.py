"""Draw the paper's Figures 1 and 2 from the weights of an STE model as it trains with SAM.

python examples/latent_pathologies.py [DATA [RHO]]    # writes latent-pathologies.png
"""

import sys
from itertools import combinations

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

import boldsam
from boldsam import landscape
from boldsam.nn import latent_weights

given = sys.argv[1:]
source, rho = given[0] if given else "digits", float(given[1]) if given[1:] else 0.05
EPOCHS, BATCH = 15, 128

torch.manual_seed(0)
data = boldsam.data.load(source)
x, test_x = (torch.tensor(part.inputs).movedim(-1, 1) / 255 for part in (data.train, data.test))
y, test_y = torch.tensor(data.train.labels), torch.tensor(data.test.labels)
model = boldsam.create_model("mlp", len(data.classes), data.input_shape, weights="latent")
optimizer = boldsam.optim.SAM(model, torch.optim.Adam(model.parameters(), 3e-3), rho)


def latent() -> torch.Tensor:
    return torch.cat([weight.detach().flatten() for weight in latent_weights(model).values()])


snapshots, reports, probe_flips = [latent()], [], []
for _ in range(EPOCHS):
    flips = []
    for rows in torch.randperm(len(x))[: len(x) // BATCH * BATCH].split(BATCH):
        optimizer.zero_grad()
        for _ in boldsam.optim.passes(optimizer):
            F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        flips.append(optimizer.last_step.probe_flips)
    probe_flips.append(sum(flips) / len(flips))
    snapshots.append(latent())
    reports.append(
        landscape.latent_report(model, lambda: F.cross_entropy(model(x[:BATCH]), y[:BATCH]), rho)
    )

figure = Figure((14, 3.8), layout="constrained")
sizes, along, distances = figure.subplots(1, 3)
for epoch in (0, 1, EPOCHS):
    sizes.hist(
        snapshots[epoch], 101, range=(-1, 1), histtype="step", log=True, label=f"epoch {epoch}"
    )
sizes.axvspan(-rho, rho, color="0.9", zorder=0, label=f"within ρ = {rho:g} of a flip")
sizes.set(
    title="Figure 1: the weights that SAM could flip", xlabel="Latent weight", ylabel="Weights"
)

epochs, w = range(1, EPOCHS + 1), snapshots[-1]
along.plot(epochs, [len(w) * (1 - r.confident_share) for r in reports], label="not confident (3.1)")
along.plot(epochs, [r.expected_flips for r in reports], label="a random step flips (Eq. 29)")
along.plot(epochs, probe_flips, label="SAM's probe flips")
along.set(title="The signs that it does flip", xlabel="Epoch", ylabel="Weights", yscale="log")

# The shortest step that flips j signs takes the j smallest weights just across 0.
nearest = w.abs().sort().values.square().cumsum(0).sqrt()
distances.plot(
    nearest, range(1, len(w) + 1), "k", linewidth=1, label="the most that a step can flip"
)
pairs = {
    "two epochs of this run": list(combinations(snapshots, 2)),
    "a random step": [
        (w, w + s * F.normalize(torch.randn_like(w), dim=0)) for s in (0.1, 1, 10, 100)
    ],
    "the same weights, scaled": [(w, w * scale) for scale in (0.999, 0.99, 0.9, 0.1)],
}
for label, own in pairs.items():
    points = [((a - b).norm(), ((a >= 0) != (b >= 0)).sum()) for a, b in own]
    distances.plot(*zip(*points, strict=True), ".", label=label)
distances.set(title="Figure 2: two distances", xlabel="Euclidean", ylabel="Hamming")
distances.set(xscale="log", yscale="symlog", xlim=(1e-3, None), ylim=(-0.5, 2 * len(w)))
for axes in figure.axes:
    axes.legend(fontsize="small")
figure.savefig("latent-pathologies.png", dpi=90)

accuracy = (model.eval()(test_x).argmax(1) == test_y).float().mean().item()
first, last = reports[0], reports[-1]
print(f"{source}, {len(w):,} latent weights, ρ = {rho:g}, test accuracy {accuracy:.1%}")
print(
    f"Confident: {first.confident_share:.1%} after epoch 1, {last.confident_share:.1%} at the end"
)
print(
    f"The probe flips {probe_flips[0]:.1f} signs a step at first, {probe_flips[-1]:.1f} at the end"
)
print(
    f"At the end Eq. 29 expects {last.expected_flips:.1f}, and Eq. 30 {last.equivalent_radius:.2g}"
)
print(f"A step of length ρ could flip {int((nearest <= rho).sum()):,} signs, or none")
if probe_flips[-1] < 1:
    print("The perturbation vanishes.")
else:
    fades = probe_flips[-1] < probe_flips[0] / 2
    print(f"The perturbation {'fades' if fades else 'holds up'}, and does not vanish.")
