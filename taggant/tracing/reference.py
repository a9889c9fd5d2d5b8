"""What a recipe answered on the day that it was stored, so that a library's drift cannot pass in silence."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from . import torchscript
from .copies import predict
from .recipe import Recipe, Secret

IMAGES = 2
# As a share of the largest output. Processors differ by about a hundredth of this.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Reference:
    # Generated, since an arbiter is given the recipe and not the seller's samples.
    images: Tensor
    secret: Secret
    # A copy's scores under that secret, and the unmarked classifier's logits if they are known.
    scores: Tensor
    logits: Tensor | None

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        images = _generated(recipe)
        secret = recipe.untrained_secret(images, np.random.default_rng(0))
        with torchscript.unoptimised():
            return cls(images, secret, recipe.run(images, secret), predict(recipe.classifier, images))

    @classmethod
    def of_sold_copy(cls, recipe: Recipe, secret: Secret, file: bytes) -> Self:
        """For a recipe that was stored without one. The file holds the whole computation of its day."""
        images = _generated(recipe)
        with torchscript.unoptimised():
            return cls(images, secret, predict(torchscript.load(file), images), None)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        secret = {name.removeprefix("secret."): value for name, value in tensors.items() if name.startswith("secret.")}
        return cls(tensors["images"], secret, tensors["scores"], tensors["logits"])

    def tensors(self) -> dict[str, Tensor]:
        assert self.logits is not None
        secret = {f"secret.{name}": value for name, value in self.secret.items()}
        return secret | {"images": self.images, "scores": self.scores, "logits": self.logits}

    def departure_of(self, recipe: Recipe) -> str | None:
        """How the recipe answers otherwise today, if it does."""
        with torchscript.unoptimised():
            if self.logits is not None and not _agree(predict(recipe.classifier, self.images), self.logits):
                return "its classifier gives other outputs"
            if not _agree(recipe.run(self.images, self.secret), self.scores):
                return "a secret gives another copy"
        return None


def _agree(now: Tensor, then: Tensor) -> bool:
    return now.shape == then.shape and bool((now - then).abs().max() <= TOLERANCE * then.abs().max())


def _generated(recipe: Recipe) -> Tensor:
    """Clouds of colour under faint grain, which stir a classifier much as a photograph does."""
    generator, size = torch.Generator().manual_seed(0), recipe.settings["size"]
    clouds = functional.interpolate(torch.rand(IMAGES, 3, 6, 6, generator=generator), size, mode="bilinear")
    return (245 * clouds + 10 * torch.rand(clouds.shape, generator=generator)).byte()
