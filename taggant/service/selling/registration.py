"""Check a seller's classifier against its samples, store it, and fit its recipe."""

from pathlib import Path

import safetensors.torch
from sqlalchemy import select
from sqlalchemy.orm import Session

from taggant.errors import Conflict
from taggant.inputs.classifiers import inspect, open_network, restore_classifier
from taggant.options import Marking, Policy, Preprocessing, validated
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
        **marking.model_dump(),
        **policy.model_dump(),
    )
    kept_samples = safetensors.torch.save({"images": found.images.contiguous(), "labels": found.labels})
    with site.storing(found.network.stored, kept_samples) as (session, (model.network_file, model.samples_file)):
        if earlier := _earlier_failure(session, name):
            # It keeps its record, and gives up its name.
            jobs.cancel(site, session, earlier.id, "it was never finished, and its name was registered again")
            earlier.name_key = f"{earlier.name_key} {earlier.id}"
            session.flush()
        session.add(model)
        session.flush()
        jobs.enqueue(site, session, "fit", model.id)
        journal.record(session, actor.name, "model registered", model.id, name=name, network=model.network_file)
        return ModelView.model_validate(model)


def fit_model(site: Site, held: jobs.Claim, progress: Progress) -> None:
    with site.reading() as session:
        model = session.get_one(Model, held.job_id)
    classifier = restore_classifier(model.classifier_spec, site.files.get(model.network_file))
    marking = validated(Marking, {name: getattr(model, name) for name in Marking.model_fields})
    recipe = fit_recipe(classifier, *samples_of(site, model), marking)
    with site.storing(dump_recipe(recipe)) as (session, (recipe_file,)):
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
    if model is None or model.status == "failed" or jobs.is_abandoned(session, model.id):
        return model
    if model.status == "ready":
        raise Conflict(f"there is a model called {model.name!r} already, and a registered model never changes")
    raise Conflict(f"a model called {model.name!r} is being registered; if that was cut off, its name is soon free")
