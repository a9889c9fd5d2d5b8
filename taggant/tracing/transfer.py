"""Attacks that are made to fool other models too: MI (Dong, 2018), DI (Xie, 2019) and TI (Dong, 2019)."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .copies import Predictor

RADIUS = 8 / 255
STEP = RADIUS / 5
# At this share of the steps the model sees the image shrunk, by at most the second share, and padded back.
SHRINKING_STEPS = 0.7
MOST_SHRINKING = 0.15


def transfer(
    model: Predictor,
    images: Tensor,
    labels: Tensor,
    steps: int,
    random: np.random.Generator,
    blurred: bool,
    has_momentum: bool = True,
) -> Tensor:
    # Here, or every trace would wait for it.
    from torchvision.transforms.functional import gaussian_blur

    # 5 wide at 32 x 32, and 15 at 224 x 224.
    reach = round(2 + 5 * (min(images.shape[2:]) - 32) / 192)
    found, momentum = images, torch.zeros_like(images)
    for _ in range(steps):
        pixels = found.detach().requires_grad_()
        shown = _shrunk(pixels, random) if random.random() < SHRINKING_STEPS else pixels
        (gradient,) = torch.autograd.grad(functional.cross_entropy(model(shown), labels), pixels)
        if blurred:
            gradient = gaussian_blur(gradient, [2 * reach + 1] * 2, [reach / math.sqrt(3)] * 2)
        momentum = has_momentum * momentum + gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-20)
        found = (found + STEP * momentum.sign()).clamp(images - RADIUS, images + RADIUS).clamp(0, 1)
    return (found * 255).round() / 255


def _shrunk(pixels: Tensor, random: np.random.Generator) -> Tensor:
    share = random.uniform(0, MOST_SHRINKING)
    rows, columns = (round(share * side) for side in pixels.shape[2:])
    small = functional.interpolate(pixels, (pixels.shape[2] - rows, pixels.shape[3] - columns), mode="bilinear")
    top, left = int(random.integers(rows + 1)), int(random.integers(columns + 1))
    return functional.pad(small, (left, columns - left, top, rows - top))
