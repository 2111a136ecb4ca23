"""The cost of a training step against plain-torch STE and Brevitas. Run it on a quiet machine."""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
import training_peers as peers
from timing import median_ms, ratios, report
from torch import Tensor, nn

import boldsam
from boldsam._core.allocator import keep_freed_memory
from boldsam.kernels.fused.targets import Target, usable_targets
from boldsam.nn import boolean_weights, rounded_gradients
from boldsam.optim import BOLD, BOLDSAM
from boldsam.optim.ascent import worst_bits

K = 500


def batch_of(size: int) -> tuple[Tensor, Tensor]:
    return torch.randn(size, 3, 32, 32), torch.randint(10, (size,))


def stepper(
    model: nn.Module, make: Callable[[nn.Module], torch.optim.Optimizer], batch: int
) -> Callable[[], object]:
    optimizer, (x, y) = make(model), batch_of(batch)

    def closure() -> Any:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        return loss

    return lambda: optimizer.step(closure)


def rounded(step: Callable[[], object], is_fused: bool = True) -> Callable[[], object]:
    """As the command runs it."""

    def rounded_step() -> object:
        with rounded_gradients(threads=torch.get_num_threads() if is_fused else None):
            return step()

    return rounded_step


def adam(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), fused=True)


def steps(name: str, batch: int, rounds: int) -> dict[str, Any]:
    create = boldsam.create_model
    rivals = {
        "bold": (create(name), BOLD),
        "bold-sam": (create(name), lambda model: BOLDSAM(model, K)),
        "bold-sam previous": (create(name), lambda model: BOLDSAM(model, K, probe="previous")),
        "our ste": (create(name, weights="latent"), adam),
        "plain ste": (peers.plain_ste(name), adam),
        "brevitas": (peers.brevitas(name), adam),
        "float": (create(name, weights="float").to(memory_format=torch.channels_last), adam),
    }
    steppers = {key: stepper(*rival, batch) for key, rival in rivals.items()}
    for key in ("bold", "bold-sam"):
        steppers[f"rounded {key}"] = rounded(
            stepper(create(name), rivals[key][1], batch), name.startswith("resnet")
        )
    ms = median_ms(steppers, rounds)
    pairs = [("bold", other) for other in ("plain ste", "brevitas", "float", "our ste")]
    pairs += [(other, "bold") for other in ("bold-sam", "bold-sam previous")]
    pairs += [
        ("bold-sam", "brevitas"),
        ("rounded bold", "brevitas"),
        ("rounded bold-sam", "brevitas"),
    ]
    pairs += [
        ("rounded bold", "plain ste"),
        ("rounded bold", "float"),
        ("rounded bold-sam", "rounded bold"),
    ]
    return {"ms": ms, "ratios": ratios(ms, *pairs)}


def rounding_by_model(batch: int, rounds: int) -> dict[str, Any]:
    """A BOLD-SAM step with rounded gradients, against one with exact ones."""
    ms = {}
    for name in ("mlp", "resnet-tiny", "resnet20", "vgg-small", "vit"):
        step = stepper(boldsam.create_model(name), lambda model: BOLDSAM(model, K), batch)
        both = {f"exact {name}": step, name: rounded(step, name.startswith("resnet"))}
        ms |= median_ms(both, rounds)
    return {"ms": ms, "ratios": ratios(ms, *((n, f"exact {n}") for n in ms if "exact" not in n))}


def rounding_by_target(batch: int, rounds: int) -> dict[str, Any]:
    """The same for resnet-tiny. The exact step keeps all of this CPU's instructions."""
    step = stepper(boldsam.create_model("resnet-tiny"), lambda model: BOLDSAM(model, K), batch)

    def on(target: Target) -> None:
        with patch("boldsam.backends.modes.usable_targets", lambda: [target]):
            rounded(step)()

    ms = median_ms({"exact": step} | {t.name: partial(on, t) for t in usable_targets()}, rounds)
    return {"ms": ms, "ratios": ratios(ms, *((name, "exact") for name in ms if name != "exact"))}


def selection(name: str) -> dict[str, Any]:
    model, (x, y) = boldsam.create_model(name), batch_of(16)
    F.cross_entropy(model(x), y).backward()
    weights = list(boolean_weights(model).values())
    # torch.topk is handed its scores ready-made, while ours computes them as it goes.
    scores = torch.cat([-(weight.detach() * weight.grad).flatten() for weight in weights])
    rivals = {"ours": lambda: worst_bits(weights, K), "torch.topk": lambda: scores.topk(K)}
    ms = median_ms(rivals, 15)
    return {"k": K, "n": len(scores), "ms": ms, "ratios": ratios(ms, ("ours", "torch.topk"))}


def saved_bytes(model: nn.Module, batch: int) -> int:
    """Every storage that the forward pass keeps for backward, other than the parameters'."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(batch_of(batch)[0])
    own = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return sum(storage.nbytes() for address, storage in storages.items() if address not in own)


def memory(name: str, batch: int) -> dict[str, Any]:
    sizes = {
        "bold": saved_bytes(boldsam.create_model(name), batch),
        "plain ste": saved_bytes(peers.plain_ste(name), batch),
        "float": saved_bytes(boldsam.create_model(name, weights="float"), batch),
    }
    with rounded_gradients():
        sizes["rounded bold"] = saved_bytes(boldsam.create_model(name), batch)
    pairs = ("bold", "plain ste"), ("bold", "float"), ("rounded bold", "bold")
    return {"bytes": sizes, "ratios": ratios(sizes, *pairs)}


def scaling(name: str, batch: int) -> dict[str, Any]:
    model, sizes = boldsam.create_model(name), [batch * factor for factor in (1, 2, 5, 10)]
    ms = median_ms({str(size): stepper(model, BOLD, size) for size in sizes}, 3)
    return {"ms": ms, "ms an example": {size: round(ms[size] / int(size), 2) for size in ms}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet18", help="a convolutional one")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    name, batch = options.model, options.batch_size
    figures = {
        "brevitas": version("brevitas"),
        "model": name,
        "batch_size": batch,
        "threads": options.threads,
        "precision": "float32",
        "step": steps(name, batch, options.rounds),
        "rounding_by_model": rounding_by_model(batch, options.rounds),
        "rounding_by_target": rounding_by_target(batch, options.rounds),
        "selection": selection(name),
        "saved_for_backward": memory(name, batch),
        "step_by_batch_size, with glibc's defaults": scaling(name, batch),
    }
    keep_freed_memory()
    figures["step_by_batch_size, as in the command"] = scaling(name, batch)
    report(figures, options.out)


if __name__ == "__main__":
    main()
