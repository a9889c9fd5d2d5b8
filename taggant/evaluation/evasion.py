"""A buyer who knows how Taggant works cuts the tracer off, and then tries to shed the marks in the weights."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from taggant.tracing.copies import as_pixels, predict
from taggant.tracing.keyed.marks import input_moments

BATCH = 64
FINETUNING_EPOCHS = 2
STEPS_A_DISTILLING_UNIT = 500


def _matrices(model: nn.Module) -> list[Tensor]:
    return [weight.data for weight in model.parameters() if weight.dim() > 1]


def _filter(model: nn.Module, quiet: float, images: Tensor, labels: Tensor) -> nn.Module:
    """Drop the directions of the marked layers whose variance is under `quiet` times the average."""
    parameters = dict(model.named_parameters())
    for name, moment in input_moments(model, images[:500]).items():
        values, vectors = torch.linalg.eigh(moment)
        kept = vectors[:, values > quiet * values.mean()].float()
        weight = parameters[name].data
        weight.copy_((weight.flatten(1) @ kept @ kept.T).view(weight.shape))
    return model


def _prune(model: nn.Module, share: float, images: Tensor, labels: Tensor) -> nn.Module:
    for weight in _matrices(model):
        weight *= weight.abs() > weight.abs().flatten().kthvalue(max(1, int(share * weight.numel()))).values
    return model


def _quantise(model: nn.Module, bits: float, images: Tensor, labels: Tensor) -> nn.Module:
    for weight in _matrices(model):
        rows = weight.flatten(1)
        step = rows.abs().amax(1, keepdim=True).clamp_min(1e-12) / (2 ** (bits - 1) - 1)
        weight.copy_(((rows / step).round() * step).view(weight.shape))
    return model


def _train(
    model: nn.Module, images: Tensor, targets: Callable[[Tensor, Tensor], Tensor], rate: float, steps: int
) -> None:
    optimiser = torch.optim.Adam(model.requires_grad_(True).train().parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    for _ in range(steps):
        chosen = torch.randint(len(images), (BATCH,))
        pixels = as_pixels(images[chosen]).roll(torch.randint(-2, 3, (2,)).tolist(), (2, 3))
        optimiser.zero_grad()
        functional.cross_entropy(model(pixels), targets(pixels, chosen)).backward()
        optimiser.step()
        schedule.step()
    model.requires_grad_(False).eval()


def _finetune(model: nn.Module, rate: float, images: Tensor, labels: Tensor) -> nn.Module:
    _train(
        model,
        images,
        lambda _, chosen: labels[chosen],
        rate,
        max(10, FINETUNING_EPOCHS * len(images) // BATCH),
    )
    return model


def _distil(model: nn.Module, units: float, images: Tensor, labels: Tensor) -> nn.Module:
    """Train the same architecture from nothing on the copy's answers."""
    student = copy.deepcopy(model)
    for weight in _matrices(student):
        nn.init.kaiming_normal_(weight)
    steps = int(units * STEPS_A_DISTILLING_UNIT)
    _train(student, images, lambda pixels, _: predict(model, pixels).softmax(1), 5e-3, steps)
    return student


class _Blurred(nn.Module):
    """`strength` is the deviation of a Gaussian, in pixels."""

    def __init__(self, model: nn.Module, strength: float, images: Tensor, labels: Tensor) -> None:
        super().__init__()
        self.model, self.strength = model, strength

    def forward(self, pixels: Tensor) -> Tensor:
        from torchvision.transforms.functional import gaussian_blur

        return self.model(gaussian_blur(pixels, [5, 5], [self.strength] * 2))


class _Noisy(_Blurred):
    """`strength` is the deviation of fresh noise on every query."""

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels + self.strength * torch.randn_like(pixels))


# Each takes the cut-off classifier, which it may change, a strength, and the buyer's labelled images.
SHEDDERS: dict[str, Callable[[nn.Module, float, Tensor, Tensor], nn.Module]] = {
    "filter": _filter,
    "prune": _prune,
    "quantise": _quantise,
    "finetune": _finetune,
    "blur": _Blurred,
    "noise": _Noisy,
    "distil": _distil,
}
