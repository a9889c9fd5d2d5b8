"""A seller's network as a classifier of RGB pixels in [0, 1]."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from taggant.errors import InvalidInput, blaming_input
from taggant.options import ClassifierSpec
from taggant.tracing import Recipe, load_recipe
from taggant.tracing.catalog import drift_of

from . import networks


class PixelClassifier(nn.Module):
    mean: Tensor
    std: Tensor
    luma: Tensor

    def __init__(self, network: nn.Module, spec: ClassifierSpec) -> None:
        super().__init__()
        self.network = network
        for name, values in (("mean", spec.mean), ("std", spec.std), ("luma", spec.luma)):
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1))
        # Not `eval()`, which an exported network refuses. The network is in that mode already.
        self.training = False
        self.grey = spec.grey
        self.gives_probabilities, self.has_one_output = spec.gives_probabilities, spec.has_one_output

    def forward(self, pixels: Tensor) -> Tensor:
        if self.grey:
            pixels = (pixels * self.luma).sum(1, keepdim=True)
        return as_logits(self.network((pixels - self.mean) / self.std), self.gives_probabilities, self.has_one_output)


def as_logits(scores: Tensor, are_probabilities: bool, is_one_output: bool) -> Tensor:
    if is_one_output:
        scores = scores.reshape(-1, 1)
        scores = torch.cat([1 - scores if are_probabilities else 0 * scores, scores], 1)
    # Probabilities are flat away from a boundary, and would leave a tracer nothing to decide.
    return scores.clamp_min(1e-30).log() if are_probabilities else scores


def restore_classifier(spec: ClassifierSpec, stored: bytes) -> nn.Module:
    return PixelClassifier(networks.restore(spec.kind, spec.architecture, stored), spec).requires_grad_(False)


def restore_recipe(
    spec: ClassifierSpec, network: bytes, recipe: bytes, check_otherwise: Callable[[Recipe], str | None] | None = None
) -> Recipe:
    """A registered model from its stored files. Raises Drifted if today's libraries make something else of them."""
    try:
        with blaming_input("its network cannot be built"):
            classifier = restore_classifier(spec, network)
    except InvalidInput as error:
        raise drift_of(recipe, str(error)) from error
    return load_recipe(recipe, classifier, check_otherwise)
