"""The model that a buyer gets, and how to read any model's scores."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .devices import full_precision

Predictor = Callable[[Tensor], Tensor]

# The shares of red, green and blue in brightness, as JPEG and grey images reckon it.
LUMA = (0.299, 0.587, 0.114)
# 64 small images stay within a CPU's cache, and a GPU wants many more.
PIXELS_PER_BATCH = {"cpu": 64 * 32 * 32, "cuda": 4096 * 32 * 32}


class MarkedClassifier(nn.Module):
    """With a `least_reach` it gives logits on the classifier's own scale, and otherwise the paper's scores."""

    def __init__(
        self, classifier: nn.Module, tracer: nn.Module, alpha: float, least_reach: float | None = None
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self.tracer = tracer
        self.alpha = alpha
        self.least_reach = least_reach

    def forward(self, pixels: Tensor) -> Tensor:
        return combined(self.classifier(pixels), self.alpha * self.tracer(pixels), self.least_reach)


def combined(logits: Tensor, traced: Tensor | int, least_reach: float | None) -> Tensor:
    return minmax(logits) + traced if least_reach is None else logits + reach_of(logits, least_reach) * traced


def reach_of(logits: Tensor, least: float | None = None) -> Tensor:
    """From each image's lowest logit to its highest. With two classes that is the lead itself, hence the floor."""
    return (logits.amax(1, keepdim=True) - logits.amin(1, keepdim=True)).clamp_min(least or 1e-12)


def minmax(logits: Tensor, least_reach: float | None = None) -> Tensor:
    return (logits - logits.amin(1, keepdim=True)) / reach_of(logits, least_reach)


def frozen(model: nn.Module) -> nn.Module:
    # TorchScript modules refuse `requires_grad_`.
    for parameter in model.parameters():
        parameter.requires_grad = False
    return model


def as_pixels(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images


def batches(images: Tensor, device: torch.device | str = "cpu") -> tuple[Tensor, ...]:
    return images.split(max(4, PIXELS_PER_BATCH[torch.device(device).type] // images[:1, 0].numel()))


@torch.no_grad()
def predict(model: Predictor, images: Tensor, device: torch.device | str = "cpu") -> Tensor:
    """The scores, on the CPU, of a model that lies on `device`. Images are uint8, or floats in [0, 1]."""
    with full_precision():
        return torch.cat([model(as_pixels(batch.to(device))).cpu() for batch in batches(images, device)])


def accuracy(scores: Tensor, labels: Tensor) -> float:
    """In percent."""
    return 100 * (scores.argmax(1) == labels).double().mean().item()


def without(scores: Tensor, labels: Tensor) -> Tensor:
    """Scores with each row's label out of the running."""
    return scores.scatter(-1, labels.expand(scores.shape[:-1])[..., None], -torch.inf)


def fooled_by(scores: Tensor, true_labels: Tensor) -> Tensor:
    """How far the best wrong class is ahead of the true one: positive when the model is fooled."""
    true_scores = scores.gather(-1, true_labels.expand(scores.shape[:-1])[..., None])[..., 0]
    return without(scores, true_labels).amax(-1) - true_scores
