"""The recipes by name, and the stored form of a fitted one."""

import json

import safetensors.torch
import torch
from torch import Tensor, nn

from taggant.errors import InvalidInput
from taggant.options import Marking

from .copies import frozen
from .keyed import KeyedRecipe
from .paper import PaperRecipe
from .recipe import Recipe

RECIPES: dict[str, type[Recipe]] = {kind.offer.name: kind for kind in (KeyedRecipe, PaperRecipe)}
FORMAT = 1


def fit_recipe(classifier: nn.Module, images: Tensor, labels: Tensor, marking: Marking | None = None) -> Recipe:
    """Fit a recipe to a classifier that takes RGB pixels in [0, 1], on labelled images (N, 3, H, W)."""
    if getattr(classifier, "training", False):
        raise InvalidInput("the classifier is in training mode; call its eval() first")
    marking = marking or Marking()
    kind = RECIPES[marking.recipe]
    return kind.fit(
        frozen(classifier), images, labels, marking.alpha or kind.offer.default_alpha, marking.accuracy_budget
    )


def dump_recipe(recipe: Recipe) -> bytes:
    """Everything but the classifier, as safetensors."""
    header = {
        "format": FORMAT,
        "name": recipe.offer.name,
        "alpha": recipe.alpha,
        "accuracy_budget": recipe.accuracy_budget,
        "settings": recipe.settings,
    }
    encoded = torch.frombuffer(bytearray(json.dumps(header).encode()), dtype=torch.uint8)
    return safetensors.torch.save(
        {"header": encoded} | {name: tensor.contiguous() for name, tensor in recipe.tensors.items()}
    )


def load_recipe(stored: bytes, classifier: nn.Module) -> Recipe:
    tensors = safetensors.torch.load(stored)
    header = json.loads(tensors.pop("header").numpy().tobytes())
    if header.pop("format") != FORMAT:
        raise InvalidInput("this recipe was stored by a later release of Taggant")
    return RECIPES[header.pop("name")](frozen(classifier), tensors=tensors, **header)
