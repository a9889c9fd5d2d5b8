"""The recipes by name, and the stored form of a fitted one."""

import json
from collections.abc import Callable
from importlib.metadata import distributions
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from taggant.errors import Drifted, InvalidInput
from taggant.options import Marking
from taggant.progress import Progress, no_progress

from .copies import frozen
from .keyed import KeyedRecipe
from .paper import PaperRecipe
from .recipe import Recipe
from .reference import Reference

RECIPES: dict[str, type[Recipe]] = {kind.offer.name: kind for kind in (KeyedRecipe, PaperRecipe)}
# A format says which settings a stored recipe leaves unsaid: see `Recipe.implied_settings`.
FORMAT = 2
REFERENCE = "reference."
LIBRARIES = ("torch", "torchvision", "timm", "transformers")


def fit_recipe(
    classifier: nn.Module,
    images: Tensor,
    labels: Tensor,
    marking: Marking | None = None,
    progress: Progress = no_progress,
) -> Recipe:
    """Fit a recipe to a classifier that takes RGB pixels in [0, 1], on labelled images (N, 3, H, W)."""
    if getattr(classifier, "training", False):
        raise InvalidInput("the classifier is in training mode; call its eval() first")
    marking = marking or Marking()
    kind = RECIPES[marking.recipe]
    return kind.fit(
        frozen(classifier), images, labels, marking.alpha or kind.offer.default_alpha, marking.accuracy_budget, progress
    )


def dump_recipe(recipe: Recipe) -> bytes:
    """Everything but the classifier, as safetensors."""
    header = {
        "format": FORMAT,
        "name": recipe.offer.name,
        "alpha": recipe.alpha,
        "accuracy_budget": recipe.accuracy_budget,
        "settings": recipe.settings,
        "versions": _versions(),
    }
    encoded = torch.frombuffer(bytearray(json.dumps(header).encode()), dtype=torch.uint8)
    reference = {REFERENCE + name: tensor for name, tensor in Reference.of(recipe).tensors().items()}
    tensors = {"header": encoded} | recipe.tensors | reference
    return safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})


def load_recipe(
    stored: bytes, classifier: nn.Module, check_otherwise: Callable[[Recipe], str | None] | None = None
) -> Recipe:
    """Raises Drifted unless it answers as it did when it was stored.

    Format 1 kept no answers, so for it `check_otherwise` says how it departs from them, if it does.
    """
    tensors = safetensors.torch.load(stored)
    header = _header(tensors)
    if header["format"] > FORMAT:
        raise InvalidInput("this recipe was stored by a later release of Taggant")
    kind = RECIPES[header["name"]]
    kept = {name.removeprefix(REFERENCE): tensors.pop(name) for name in list(tensors) if name.startswith(REFERENCE)}
    settings = kind.implied_settings.get(header["format"], {}) | header["settings"]
    try:
        recipe = kind(frozen(classifier), header["alpha"], header["accuracy_budget"], settings, tensors)
    except KeyError as error:
        raise drift_of(stored, f"it has no weight called {error}") from None
    check = Reference.from_tensors(kept).departure_of if kept else check_otherwise
    if check and (departure := check(recipe)):
        raise drift_of(stored, departure)
    return recipe


def drift_of(stored: bytes, departure: str) -> Drifted:
    then, now = _header(safetensors.torch.load(stored)).get("versions", {}), _versions()
    changed = [name for name in now if then.get(name) != now[name]]
    libraries = [f"{name} is {now[name]}" + f" and was {then.get(name)}" * (name in then) for name in changed or now]
    return Drifted(
        f"this model does not behave as it did when it was registered: {departure}. "
        f"Install the libraries of that day to trace or sell it; {', '.join(libraries)}"
    )


def _versions() -> dict[str, str]:
    return {name: found.version for name in LIBRARIES for found in distributions(name=name)}


def _header(tensors: dict[str, Tensor]) -> dict[str, Any]:
    return dict(json.loads(tensors.pop("header").numpy().tobytes()))
