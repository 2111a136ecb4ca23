"""Using a model that was trained elsewhere as a teacher, by the features that its head reads."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam._core.cpu import cpu_features
from boldsam._core.files import cache_folder
from boldsam._core.progress import counted
from boldsam._core.spelling import size_of
from boldsam._core.user_code import reported_as
from boldsam.errors import BoldsamError, InputError
from boldsam.examples.rows import Spool, chunks, write_npy
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.landscape.surface import undisturbed
from boldsam.nn.outputs import as_logits
from boldsam.recipe import Recipe
from boldsam.recipe.completing import PRETRAINED_KEYS
from boldsam.recipe.values import TIMM

_BATCH = 32


def pretrained(recipe: Recipe) -> nn.Module:
    """Build the model of timm's that the recipe names as its teacher, with its trained weights."""
    try:
        import timm
    except (ImportError, RuntimeError) as error:  # A mismatched torchvision raises the second.
        raise InputError(
            f"the teacher {recipe.teacher} needs timm, with a torchvision that fits this torch "
            f"({error}): pip install '.[timm]' in boldsam's folder"
        ) from error
    name = str(recipe.teacher)[len(TIMM) :].strip().removeprefix("timm/")
    with reported_as(f"cannot get the teacher {recipe.teacher}"), torch.random.fork_rng([]):
        model = timm.create_model(name, pretrained=True)
        if recipe.teacher_size and model.pretrained_cfg.get("fixed_input_size"):
            _resize(model, size_of(recipe.teacher_size))
    return model.to(memory_format=torch.channels_last)


def _resize(model: Any, size: tuple[int, int]) -> None:
    """Make a model that timm built for one size of image take another, or refuse the size.

    Only some families have `set_input_size`, and of those some take only certain sizes. Of the
    others, some take any size as they are. So a blank image is run through to find out.
    """
    channels, *own = model.pretrained_cfg["input_size"]
    problem = f"the teacher is built for images of {own[1]}x{own[0]}, so leave out teacher_size"
    with reported_as(f"{problem}: it cannot take {size[1]}x{size[0]}"), torch.no_grad():
        if hasattr(model, "set_input_size") and list(size) != own:
            model.set_input_size(img_size=size)
        model.eval()(torch.zeros(1, channels, *size))


class Pretrained:
    """Computes a pretrained model's features for the student's examples.

    `is_named` says that timm built it. Its name and weights then identify it, so its features can
    be cached.
    """

    def __init__(
        self,
        model: nn.Module,
        is_named: bool,
        recipe: Recipe,
        student: Preprocessing,
        device: torch.device,
    ) -> None:
        self._model = model.to(device) if is_named else model
        self._is_named, self._student, self._name = is_named, student, recipe.teacher
        if (like := next(model.parameters(), None)) is None:
            raise InputError("the teacher has no parameters: pass a trained model")
        self._like = like
        own: dict[str, Any] = getattr(model, "pretrained_cfg", None) or {}
        named = next((key for key in PRETRAINED_KEYS if key in recipe), None)
        if (own or named) and not student.takes_pixels:
            raise InputError(f"{named or 'this teacher'} is for images, and this data holds none")
        size = size_of(recipe.teacher_size) if recipe.teacher_size else None
        self._size = size or tuple(own.get("input_size", ())[1:])
        mean, std = (getattr(student, name, []) for name in ("mean", "std"))
        self._mean = recipe.teacher_mean or list(own.get("mean", mean))
        self._std = recipe.teacher_std or list(own.get("std", std))
        first = next((m for m in model.modules() if isinstance(m, nn.Conv2d)), None)
        self._channels = first.in_channels if first else None
        if not own and self._channels not in (None, len(mean)):  # It then gets grey images.
            self._mean = recipe.teacher_mean or [fmean(mean)]
            self._std = recipe.teacher_std or [fmean(std)]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, value in self._model.state_dict().items():
            if isinstance(value, Tensor):
                digest.update(name.encode())
                digest.update(
                    value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
                )
        return digest.hexdigest()

    def features(self, inputs: Any, classes: int) -> tuple[np.ndarray, bool]:
        """Return a row of features for each example, and whether the model's outputs end each row.

        They do if the model has as many outputs as there are `classes`.
        """
        with undisturbed(self._model), torch.no_grad():
            has_head = self._seen(np.asarray(inputs[:2]))[1].shape[1] == classes
            if not self._is_named:
                return self._all(inputs, has_head), has_head
            path = cache_folder() / "teachers" / f"{self._key(inputs, has_head)}.npy"
            with suppress(Exception):  # NumPy can raise anything at a damaged header.
                if len(found := np.load(path, "r")) == len(inputs):
                    return found, has_head
            found = self._all(inputs, has_head)
        with suppress(OSError, BoldsamError):  # If so, the next run computes them again.
            write_npy(path, found.dtype, found.shape, chunks(found))
        return found, has_head

    def _key(self, inputs: Any, has_head: bool) -> str:
        view = self._name, self.digest, self._size, self._mean, self._std, inputs.shape, has_head
        digest = hashlib.sha256(json.dumps(view).encode())
        for chunk in chunks(inputs):
            digest.update(chunk.tobytes())
        return digest.hexdigest()[:32]

    def _all(self, inputs: Any, has_head: bool) -> np.ndarray:
        def rows() -> Iterator[np.ndarray]:
            for at in counted(range(0, len(inputs), _BATCH), "Running the teacher", "batches"):
                seen = self._seen(np.asarray(inputs[at : at + _BATCH]))
                if not (row := torch.cat(seen[: 1 + has_head], 1)).isfinite().all():
                    raise InputError("the teacher gives values that are not finite")
                yield row.cpu().numpy()

        first = next(parts := rows())
        spool = Spool(np.float32, first.shape[1:]).extend(first)
        for part in parts:
            spool.extend(part)
        return spool.finish()

    def _seen(self, inputs: np.ndarray) -> tuple[Tensor, Tensor]:
        """Run the model, and return what its last linear layer reads and what it outputs.

        A model that does not end in such a layer gives its outputs for both.
        """
        x, calls = self._prepared(inputs), []
        # Its features only feed a head that is fitted to them, so three digits are plenty.
        is_half = self._is_named and x.is_cpu and "avx512bf16" in cpu_features()
        failure = f"the teacher cannot take inputs of shape {list(x.shape)}"
        with reported_as(failure), torch.autocast("cpu", enabled=is_half), ExitStack() as hooks:
            for layer in (m for m in self._model.modules() if isinstance(m, nn.Linear)):
                hooks.enter_context(layer.register_forward_hook(lambda *call: calls.append(call)))
            outputs = self._model(x)
        outputs = _one_tensor(outputs, len(x))
        if calls and calls[-1][1] and calls[-1][2].shape == outputs.shape:
            return _pooled(calls[-1][1][0]), as_logits(_pooled(outputs))
        return _pooled(outputs), as_logits(_pooled(outputs))

    def _prepared(self, inputs: np.ndarray) -> Tensor:
        """Turn stored examples into the model's input: its channels, size and normalisation."""
        if not self._student.takes_pixels:
            return torch.from_numpy(self._student(inputs)).to(self._like)
        x = torch.tensor(inputs, device=self._like.device).permute(0, 3, 1, 2) / 255
        if self._channels and self._channels != x.shape[1]:
            x = x.mean(1, keepdim=True).expand(-1, self._channels, -1, -1)
        if self._size:
            x = F.interpolate(x, self._size, mode="bicubic", antialias=True).clamp(0, 1)
        for key, values in [("teacher_mean", self._mean), ("teacher_std", self._std)]:
            if len(values) not in (1, x.shape[1]):
                raise InputError(f"{key} needs one value, or one for each of {x.shape[1]} channels")
        mean, std = (x.new_tensor(values)[:, None, None] for values in (self._mean, self._std))
        x = ((x - mean) / std).to(self._like.dtype)
        return x if self._is_named else x.contiguous()


def _one_tensor(outputs: Any, examples: int) -> Tensor:
    """Pick the tensor to use from a model's outputs: logits, pooled features, or else the first."""
    named = [getattr(outputs, name, None) for name in ("logits", "pooler_output")]
    parts = outputs.values() if isinstance(outputs, dict) else outputs
    listed = [*parts] if isinstance(outputs, dict | list | tuple) else [outputs]
    found = next((part for part in (*named, *listed) if isinstance(part, Tensor)), None)
    if found is None or found.shape[:1] != (examples,):
        raise InputError("the teacher must return a tensor with a row for each example")
    return found


def _pooled(x: Tensor) -> Tensor:
    """Average over an image's pixels or a sequence's tokens, to one row for each example."""
    means = x.mean((2, 3)) if x.dim() == 4 else x.mean(1) if x.dim() == 3 else x
    return means.float().reshape(len(x), -1)
