"""Models, kept ready in this process. A registered model never changes, so none goes stale."""

import safetensors.torch
from torch import Tensor

from taggant.errors import Conflict
from taggant.inputs.classifiers import restore_classifier
from taggant.options import ClassifierSpec
from taggant.store.tables import Model
from taggant.tracing import Recipe, load_recipe

from ..core.site import Site

MODELS_KEPT = 4


def recipe_of(site: Site, model: Model) -> Recipe:
    if model.recipe_file is None:
        raise Conflict(f"the model {model.name!r} is not ready: it is {model.status}")
    return site.remembering(_load_recipe, MODELS_KEPT)(model.id)


def samples_of(site: Site, model: Model) -> tuple[Tensor, Tensor]:
    stored = site.remembering(_load_tensors, 1)(model.samples_file)
    return stored["images"], stored["labels"]


def _load_tensors(site: Site, digest: str) -> dict[str, Tensor]:
    return safetensors.torch.load(site.files.get(digest))


def _load_recipe(site: Site, model_id: str) -> Recipe:
    with site.reading() as session:
        model = session.get_one(Model, model_id)
    classifier = restore_classifier(ClassifierSpec(**model.spec), site.files.get(model.network_file))
    return load_recipe(site.files.get(model.recipe_file or ""), classifier)
