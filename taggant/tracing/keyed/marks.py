"""Secret noise in the classifier's first layers, which traces a buyer who cuts the tracer off."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from .. import torchscript
from ..copies import predict
from .features import random_signs
from .gradients import gradients_by_image
from .layout import LAYOUTS
from .patches import PatchMoments, as_rows, inverse_power

MOST_LAYERS = 2
# Each marked layer has this share of the strength of the one before: early layers trace best for their cost.
FADE = 0.4
# A gradient's singular values are raised to this power before it is scored.
EVENING = 0.45
# A layer with more inputs than this would need a shaping matrix too large to fit and to store.
MOST_INPUTS = 1200
# The noise is shaped by this inverse power of its inputs' second moment.
POWER = 0.5
# Directions quieter than this share of the average are not favoured further: they may simply be dead.
FLOOR = 1e-4


class Marks:
    """A fixed linear map from a key to changes of weights, and the way back."""

    def __init__(self, classifier: nn.Module, settings: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        parameters, layers = dict(classifier.named_parameters()), settings["marked_layers"]
        self.layout = LAYOUTS[settings["key_layout"]]
        self.weights = [parameters[name] for name in layers]
        self.shapings = [tensors[f"mark.{index}.shaping"] for index in range(len(layers))]
        self.scales = [
            tensors[f"mark.{index}.signs"] * tensors[f"mark.{index}.scales"][:, None] for index in range(len(layers))
        ]

    @contextmanager
    def applied(self, key: Tensor) -> Iterator[None]:
        """Mark the classifier in place for a while: far cheaper than copying it."""
        sizes = [scale.numel() for scale in self.scales]
        pieces = self.layout.spread(key, sum(sizes)).split(sizes)
        unmarked = [weight.data.clone() for weight in self.weights]
        try:
            for weight, piece, scale, shaping in zip(self.weights, pieces, self.scales, self.shapings, strict=True):
                weight.data += ((piece.view_as(scale) * scale) @ shaping).view(weight.shape)
            yield
        finally:
            for weight, values in zip(self.weights, unmarked, strict=True):
                weight.data.copy_(values)

    @contextmanager
    def differentiable(self) -> Iterator[None]:
        try:
            for weight in self.weights:
                weight.requires_grad_(True)
            with torch.enable_grad(), torchscript.unoptimised():
                yield
        finally:
            for weight in self.weights:
                weight.requires_grad_(False)

    @property
    def takes_batches(self) -> bool:
        """A linear layer may mix a batch's images into one axis, in any order."""
        return all(weight.dim() == 4 for weight in self.weights)

    def directions(self, values: Tensor, key_length: int) -> Tensor:
        """Which keys would raise each image's value, computed under `differentiable`. As long as its gradient."""
        if not self.weights:
            return torch.zeros(len(values), key_length)
        gradients = gradients_by_image(values, self.weights)
        pieces = [
            (_evened((gradient @ shaping.T) * scale.abs()) * scale.sign()).flatten(1)
            for gradient, scale, shaping in zip(gradients, self.scales, self.shapings, strict=True)
        ]
        return self.layout.fold(torch.cat(pieces, 1), key_length)


def _evened(gradients: Tensor) -> Tensor:
    """A few directions carry most of a gradient, and a score is limited by the number that count."""
    if gradients.shape[1] > gradients.shape[2]:
        return _evened(gradients.mT).mT
    lengths = gradients.norm(dim=(1, 2), keepdim=True)
    unit = gradients / lengths.clamp_min(1e-20)
    # Several times faster than a singular value decomposition. The floor is what single precision resolves.
    squares, left = torch.linalg.eigh(unit @ unit.mT)
    evened = (left * squares.clamp_min(1e-7)[:, None] ** ((EVENING - 1) / 2)) @ (left.mT @ unit)
    return evened * lengths / evened.norm(dim=(1, 2), keepdim=True).clamp_min(1e-20)


class _InputRecorder(TorchDispatchMode):
    """Watches operations rather than modules, because TorchScript and exported programs take no hooks."""

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.candidates = {
            weight.data_ptr(): name
            for name, weight in classifier.named_parameters()
            if weight.dim() in (2, 4) and weight[0].numel() <= MOST_INPUTS
        }
        self.moments: dict[str, PatchMoments] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = func.overloadpacket.__name__
        if operation in ("convolution", "_convolution"):
            inputs, weight, _, stride, padding, dilation, transposed, _, groups = args[:9]
            if not transposed and groups == 1 and (moments := self._moments_of(weight, weight[0].numel())):
                moments.add(as_rows(functional.unfold(inputs, weight.shape[2:], dilation, padding, stride)))
        elif operation in ("addmm", "mm"):
            inputs, weight = args[-2:]
            # A linear layer multiplies by its weight transposed.
            if weight.stride(0) == 1 and (moments := self._moments_of(weight, len(weight))):
                moments.add(inputs)
        return func(*args, **(kwargs or {}))

    def _moments_of(self, weight: Tensor, inputs: int) -> PatchMoments | None:
        name = self.candidates.get(weight.data_ptr())
        if name and name not in self.moments and len(self.moments) < MOST_LAYERS:
            self.moments[name] = PatchMoments(inputs)
        return self.moments.get(name or "")


def input_moments(classifier: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """For each weight that can be marked, the second moment of the patches that it multiplies."""
    with torchscript.unoptimised(), _InputRecorder(classifier) as recorder:
        predict(classifier, images)
    return {name: moments.matrix for name, moments in recorder.moments.items()}


def fit_marks(classifier: nn.Module, images: Tensor) -> tuple[list[str], dict[str, Tensor]]:
    """The layers to mark and their maps. A standard normal key changes each output by its own size."""
    moments, parameters = input_moments(classifier, images), dict(classifier.named_parameters())
    tensors = {}
    for index, (name, moment) in enumerate(moments.items()):
        weight = parameters[name].detach().flatten(1).double()
        shaping = inverse_power(moment, POWER, FLOOR * moment.diagonal().mean().item() + 1e-12)
        tensors[f"mark.{index}.shaping"] = (shaping / (shaping @ moment @ shaping).trace().sqrt()).float()
        tensors[f"mark.{index}.scales"] = ((weight @ moment) * weight).sum(1).sqrt().float() * FADE**index
        tensors[f"mark.{index}.signs"] = random_signs(*weight.shape)
    return list(moments), tensors
