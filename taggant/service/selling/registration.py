"""Check a seller's classifier against its samples, store it, and fit its recipe."""

from pathlib import Path

import safetensors.torch
from sqlalchemy import select
from sqlalchemy.orm import Session

from taggant.errors import Conflict
from taggant.inputs.classifiers import inspect, open_network, restore_classifier
from taggant.options import ClassifierSpec, Marking, Policy, Preprocessing, validated
from taggant.progress import Progress
from taggant.store.tables import Model, new_id
from taggant.tracing import dump_recipe, fit_recipe

from ..core import jobs, journal
from ..core.lookup import clean_name, name_key
from ..core.site import Site
from ..core.views import Actor
from .loaded import samples_of
from .views import ModelView


def add_model(
    site: Site,
    actor: Actor,
    name: str,
    *,
    samples: Path,
    file: bytes | None,
    architecture: str | None,
    preprocessing: Preprocessing,
    marking: Marking,
    policy: Policy,
    may_run_programs: bool = False,
) -> ModelView:
    """Nothing is stored unless the classifier works on the samples. It can be sold once its job has ended."""
    name = clean_name(name)
    with site.reading() as session:
        _earlier_failure(session, name)
    found = inspect(open_network(architecture, file, may_run_programs), samples, preprocessing)
    model = Model(
        id=new_id(),
        name=name,
        name_key=name_key(name),
        status="queued",
        spec=found.spec.model_dump(mode="json"),
        accuracy=found.accuracy,
        sample_count=len(found.labels),
        seconds_an_image=found.seconds_an_image,
        notices=found.notices,
        network_file=site.files.put(found.network.stored),
        samples_file=site.files.put(
            safetensors.torch.save({"images": found.images.contiguous(), "labels": found.labels})
        ),
        **marking.model_dump(),
        **policy.model_dump(),
    )
    with site.writing() as session:
        if failed := _earlier_failure(session, name):
            # It keeps its record, and gives up its name.
            failed.name_key = f"{failed.name_key} {failed.id}"
            session.flush()
        session.add(model)
        session.flush()
        jobs.enqueue(site, session, "fit", model.id)
        journal.record(session, actor.name, "model registered", model.id, name=name, network=model.network_file)
        return ModelView.model_validate(model)


def fit_model(site: Site, held: jobs.Claim, progress: Progress) -> None:
    with site.reading() as session:
        model = session.get_one(Model, held.job_id)
    classifier = restore_classifier(ClassifierSpec(**model.spec), site.files.get(model.network_file))
    marking = validated(Marking, {name: getattr(model, name) for name in Marking.model_fields})
    recipe = fit_recipe(classifier, *samples_of(site, model), marking)
    recipe_file = site.files.put(dump_recipe(recipe))
    with site.writing() as session:
        jobs.finish(site, session, held)
        model = session.get_one(Model, held.job_id)
        model.recipe_file, model.alpha = recipe_file, recipe.alpha
        model.expected_cost, model.notices = (
            recipe.settings.get("expected_cost"),
            model.notices + recipe.notices,
        )
        journal.record(session, "worker", "recipe fitted", model.id, recipe=recipe_file)


def _earlier_failure(session: Session, name: str) -> Model | None:
    model = session.scalar(select(Model).filter_by(name_key=name_key(name)))
    if model and model.status != "failed":
        raise Conflict(f"there is a model called {model.name!r} already, and a registered model never changes")
    return model
