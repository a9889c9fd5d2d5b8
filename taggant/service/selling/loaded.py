"""Models, kept ready in this process. A registered model never changes, so none goes stale."""

from contextlib import suppress
from functools import partial

import safetensors.torch
from sqlalchemy import select
from torch import Tensor

from taggant.errors import Conflict, Damaged
from taggant.inputs.wrapping import restore_recipe
from taggant.record.signing import sha256
from taggant.store.tables import Copy, Model, StoredSecret
from taggant.tracing import Recipe
from taggant.tracing.copies import accuracy
from taggant.tracing.reference import Reference

from ..core.site import Site

MODELS_KEPT = 4
COPIES_TRIED = 5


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
    network, recipe = site.files.get(model.network_file), site.files.get(model.recipe_file or "")
    return restore_recipe(model.classifier_spec, network, recipe, partial(_departure_from_records, site, model))


def _departure_from_records(site: Site, model: Model, recipe: Recipe) -> str | None:
    """Without stored answers, a sold copy shows what the model was, or failing that its accuracy does."""
    with site.reading() as session:
        sold = select(Copy.sha256, StoredSecret).join(StoredSecret).where(Copy.model_id == model.id)
        rows = session.execute(sold.limit(COPIES_TRIED)).all()
    for file, secret in rows:
        with suppress(Damaged):
            if file and sha256(secret.safetensors) == secret.sha256:
                sold_as = safetensors.torch.load(secret.safetensors), site.files.get(file)
                return Reference.of_sold_copy(recipe, *sold_as).departure_of(recipe)
    images, labels = samples_of(site, model)
    measured = accuracy(recipe.run(images), labels)
    # Another processor may settle one tie the other way.
    if abs(measured - model.accuracy) > 150 / len(labels):
        return f"it gets {measured:.1f}% of its samples right, and got {model.accuracy:.1f}%"
    return None
