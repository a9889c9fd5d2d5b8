"""A buyer who knows how Taggant works cuts the tracer off, and then tries to shed the marks in the weights."""

import copy
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from taggant.tracing import Recipe
from taggant.tracing.copies import as_pixels, batches, predict
from taggant.tracing.keyed import KeyedRecipe
from taggant.tracing.keyed.features import BANDS
from taggant.tracing.keyed.layers import Moment, Pass, layers_of

BATCH = 64
FINETUNING_EPOCHS = 2
STEPS_A_DISTILLING_UNIT = 500
FILTERED_PIXELS = 500 * 32 * 32
# The inputs of a ResNet's widest layer. A VGG's first linear layer would need 5 GB.
WIDEST_FILTERED = 4608


@dataclass(frozen=True)
class Means:
    """What a buyer has: labelled images, and what Taggant's source tells of the recipe."""

    images: Tensor
    labels: Tensor
    recipe: Recipe


def _matrices(model: nn.Module) -> list[Tensor]:
    return [weight.data for weight in model.parameters() if weight.dim() > 1]


def _filter(model: nn.Module, quiet: float, means: Means) -> nn.Module:
    """In every layer but the last, drop the input directions whose variance is under `quiet` times the average."""
    weights, moments = layers_of(model, means.images[0])[0], defaultdict[str, Moment](Moment)
    weights = {name: weight for name, weight in list(weights.items())[:-1] if weight[0].numel() <= WIDEST_FILTERED}
    for batch in batches(means.images[: max(100, FILTERED_PIXELS // means.images[0, 0].numel())]):
        Pass(model, weights, batch, lambda name, use: moments[name].add(replace(use, images=1).patches()))
    for name, weight in weights.items():
        values, vectors = torch.linalg.eigh(moments[name].matrix.float())
        kept = vectors[:, values > quiet * values.mean()]
        weight.data.copy_((weight.flatten(1) @ kept @ kept.T).view(weight.shape))
    return model


def _unmark(model: nn.Module, multiple: float, means: Means) -> nn.Module:
    """Shrink the weights along the marks' own directions, by `multiple` times the marks' share of each.

    The buyer could fit those directions from its copy, and is given the seller's. It lacks the secret signs.
    """
    recipe = means.recipe
    assert isinstance(recipe, KeyedRecipe)
    weights = dict(model.named_parameters())
    for mark, gain in zip(recipe.marks.rows, recipe.tensors["gains"][BANDS:], strict=True):
        for layer in mark.layers:
            weight, sizes = weights[layer.name].data, layer.scales[:, :1].abs().clamp_min(1e-12)
            _, strengths, directions = torch.linalg.svd(layer.filters, full_matrices=False)
            along = weight.flatten(1) @ directions.T
            shares = (gain * strengths) ** 2 / (along / sizes).square().mean(0)
            weight -= ((along * (multiple * shares).clamp(max=1)) @ directions).view(weight.shape)
    return model


def _prune(model: nn.Module, share: float, means: Means) -> nn.Module:
    for weight in _matrices(model):
        weight *= weight.abs() > weight.abs().flatten().kthvalue(max(1, int(share * weight.numel()))).values
    return model


def _quantise(model: nn.Module, bits: float, means: Means) -> nn.Module:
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


def _finetune(model: nn.Module, rate: float, means: Means) -> nn.Module:
    steps = max(10, FINETUNING_EPOCHS * len(means.images) // BATCH)
    _train(model, means.images, lambda _, chosen: means.labels[chosen], rate, steps)
    return model


def with_random_weights(model: nn.Module) -> nn.Module:
    for weight in _matrices(model):
        nn.init.kaiming_normal_(weight)
    return model


def _distil(model: nn.Module, units: float, means: Means) -> nn.Module:
    """Train the same architecture from nothing on the copy's answers."""
    student = with_random_weights(copy.deepcopy(model))
    steps = int(units * STEPS_A_DISTILLING_UNIT)
    _train(student, means.images, lambda pixels, _: predict(model, pixels).softmax(1), 5e-3, steps)
    return student


class _Blurred(nn.Module):
    """`strength` is the deviation of a Gaussian, in pixels."""

    def __init__(self, model: nn.Module, strength: float, means: Means) -> None:
        super().__init__()
        self.model, self.strength = model, strength

    def forward(self, pixels: Tensor) -> Tensor:
        from torchvision.transforms.functional import gaussian_blur

        return self.model(gaussian_blur(pixels, [5, 5], [self.strength] * 2))


class _Noisy(_Blurred):
    """`strength` is the deviation of fresh noise on every query."""

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels + self.strength * torch.randn_like(pixels))


# Each takes the cut-off classifier, which it may change, and a strength.
SHEDDERS: dict[str, Callable[[nn.Module, float, Means], nn.Module]] = {
    "filter": _filter,
    "unmark": _unmark,
    "prune": _prune,
    "quantise": _quantise,
    "finetune": _finetune,
    "blur": _Blurred,
    "noise": _Noisy,
    "distil": _distil,
}
