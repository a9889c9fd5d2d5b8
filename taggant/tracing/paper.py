"""The recipe `paper`: Fang et al., arXiv 2301.01218v1. A small network is trained for each buyer."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional

from taggant.errors import InvalidInput
from taggant.offers import PAPER
from taggant.progress import Progress, no_progress

from .copies import MarkedClassifier, as_pixels, batches, minmax, predict, without
from .devices import chosen_device
from .evidence import Exhibit
from .history import History
from .recipe import MOST_DRAWS, Keyring, Recipe, Scores, Secret, Testimony

# Published.
TRAINING_IMAGES = 1000
NOISE = 0.03
LEARNING_RATE = 1e-4
# Left open by the paper. docs/paper-results.md says how they were chosen.
WIDTH = 16
EPOCHS = 30
BATCH = 32
# The deviation of each output on clean images, before Tanh.
SPREAD = 0.26
# The fully connected layer reads a map of about this side, whatever the size of the image.
LAST_SIDE = 8
# For one image. Whatever its size, a tracer works on a small map of it.
TRACERS_AT_ONCE = 32


def _conv_bn(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv_bn(width, width), nn.ReLU(), _conv_bn(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.body(x))


class PaperTracer(nn.Module):
    def __init__(self, classes: int, width: int, size: Sequence[int], last_side: int) -> None:
        super().__init__()
        stride = max(2, min(size) // (4 * last_side))
        sides = [(side - 1) // stride + 1 for side in size]
        last_stride = max(1, min(sides) // last_side)
        self.first = nn.Conv2d(3, width, 3, stride, 1, bias=False, padding_mode="replicate")
        self.trunk = nn.Sequential(
            nn.BatchNorm2d(width),
            nn.ReLU(),
            ResidualBlock(width),
            ResidualBlock(width),
            nn.Conv2d(width, width, 3, last_stride, 1),
            nn.Flatten(),
        )
        height, breadth = ((side - 1) // last_stride + 1 for side in sides)
        self.head = nn.Linear(width * height * breadth, classes)

    def before_tanh(self, pixels: Tensor) -> Tensor:
        return self.head(self.trunk(self.first(pixels)))

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.tanh(self.before_tanh(pixels))


@dataclass
class PaperRecipe(Recipe):
    """A secret is the trained tracer's weights."""

    offer = PAPER
    scoring = 1
    implied_settings: ClassVar = {1: {"most_draws": 3, "last_side": 8}}

    @classmethod
    def fit(
        cls,
        classifier: nn.Module,
        images: Tensor,
        labels: Tensor,
        alpha: float,
        accuracy_budget: float,
        progress: Progress = no_progress,
    ) -> Self:
        classes = predict(classifier, images[:1]).shape[1]
        if classes == 2:
            raise InvalidInput(
                "with two classes the tracer of the recipe `paper` never changes an answer, so its leads would mean "
                "nothing; use `keyed`"
            )
        settings = {"classes": classes, "size": list(images.shape[2:]), "width": WIDTH, "epochs": EPOCHS}
        settings |= {"last_side": LAST_SIDE, "most_draws": MOST_DRAWS}
        return cls(classifier, alpha, accuracy_budget, settings, {})

    @property
    def notices(self) -> list[str]:
        return [
            "The recipe `paper` has no error rate, so it gives leads and never names a buyer. "
            "It cannot trace a buyer who cuts the tracer off."
        ]

    def draw_secret(
        self, images: Tensor, random: np.random.Generator | None = None, progress: Progress = no_progress
    ) -> Secret:
        random = random or np.random.default_rng()
        device = chosen_device()
        pixels = as_pixels(images[random.permutation(len(images))[:TRAINING_IMAGES]].to(device))
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        tracer = self._tracer().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        _initialise(tracer, random)
        _train(tracer, pixels, self.settings["epochs"], random, progress)
        _standardise(tracer, pixels)
        return {name: value.cpu().contiguous() for name, value in tracer.state_dict().items()}

    def untrained_secret(self, images: Tensor, random: np.random.Generator | None = None) -> Secret:
        return replace(self, settings=self.settings | {"epochs": 0}).draw_secret(images, random)

    def build(self, secret: Secret) -> MarkedClassifier:
        return MarkedClassifier(copy.deepcopy(self.classifier), self._tracer(secret), self.alpha)

    def run(self, images: Tensor, secret: Secret | None = None) -> Tensor:
        scores = minmax(self.unmarked_logits(images))
        return scores if secret is None else scores + self.alpha * predict(self._tracer(secret), images)

    @torch.no_grad()
    def score(
        self,
        exhibits: Sequence[Exhibit],
        keyring: Keyring,
        history: History | None = None,
        testimony: Testimony | None = None,
        progress: Progress = no_progress,
    ) -> Scores:
        images = torch.stack([each.image for each in exhibits])
        true_labels = torch.tensor([each.true_label for each in exhibits])
        stated = torch.tensor([-1 if each.attacked_label is None else each.attacked_label for each in exhibits])
        wrong, tracer = without(self.run(images), true_labels), self._tracer().eval()
        # With many classes the last layer is most of a tracer, and few of them are within its reach.
        is_in_reach = (wrong >= wrong.amax(1, keepdim=True) - 2 * self.alpha).any(0)
        classes = torch.cat([is_in_reach.nonzero().flatten(), true_labels, stated[stated >= 0]]).unique()

        def outputs_of(secret: Secret) -> Tensor:
            head = {name: secret[name].index_select(0, classes) for name in ("head.weight", "head.bias")}
            return functional_call(tracer, secret | head, images)

        outputs = vmap(outputs_of, chunk_size=max(1, TRACERS_AT_ONCE // len(images)))(keyring)
        # Where no attacked label is reported, each copy answers for the wrong label that it likes best.
        liked = (wrong[:, classes] + self.alpha * outputs).argmax(2)
        attacked = torch.where(stated < 0, liked, torch.searchsorted(classes, stated))
        pairs = outputs.gather(2, torch.stack([torch.searchsorted(classes, true_labels).expand_as(liked), attacked], 2))
        dol = pairs.diff()[..., 0].mean(1)
        return Scores(dol, dol)

    def _tracer(self, secret: Secret | None = None) -> PaperTracer:
        tracer = PaperTracer(*(self.settings[name] for name in ("classes", "width", "size", "last_side")))
        if secret is not None:
            tracer.load_state_dict(secret)
            tracer.eval().requires_grad_(False)
        return tracer


@torch.no_grad()
def _initialise(tracer: PaperTracer, random: np.random.Generator) -> None:
    """Torch's usual law, but not from its global generator, which starts alike in every worker."""
    for layer in tracer.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            bound = layer.weight[0].numel() ** -0.5
            for parameter in layer.parameters():
                parameter.copy_(torch.from_numpy(random.uniform(-bound, bound, parameter.shape)))
    # Filters that start blind to flat colour and to brightness reach noise in a fraction of the epochs.
    first = tracer.first.weight
    first -= first.mean((2, 3), keepdim=True)
    first -= first.mean(1, keepdim=True)


def _train(tracer: PaperTracer, pixels: Tensor, epochs: int, random: np.random.Generator, progress: Progress) -> None:
    optimiser = torch.optim.Adam(tracer.parameters(), LEARNING_RATE, fused=True)
    for epoch in range(epochs):
        for chosen in torch.from_numpy(random.permutation(len(pixels))).split(BATCH):
            clean = pixels[chosen]
            noise = NOISE * torch.from_numpy(random.random(clean.shape, np.float32)).to(clean.device)
            # Two passes: with shared batch statistics the tracer learns to detect noise, not to follow it.
            cosine = functional.cosine_similarity(tracer(clean), tracer(clean + noise))
            optimiser.zero_grad()
            cosine.abs().mean().backward()
            optimiser.step()
        progress((epoch + 1) / epochs)


@torch.no_grad()
def _standardise(tracer: PaperTracer, pixels: Tensor) -> None:
    """The loss is blind to the size of the outputs, which decides the cost in accuracy. So set it here."""
    tracer.eval()
    outputs = torch.cat([tracer.before_tanh(batch) for batch in batches(pixels)])
    scale = SPREAD / outputs.std(0, correction=0).mean().clamp_min(1e-6)
    tracer.head.bias.sub_(outputs.mean(0)).mul_(scale)
    tracer.head.weight.mul_(scale)
