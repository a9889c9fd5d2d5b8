"""Check a seller's classifier against its samples, store it, and fit its recipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import safetensors.torch
from sqlalchemy import select
from sqlalchemy.orm import Session

from taggant.errors import Conflict, InvalidInput
from taggant.inputs.classifiers import inspect, open_network
from taggant.inputs.wrapping import restore_classifier
from taggant.offers import OFFERS
from taggant.options import WEIGHTS_ALONE, ExtraFormat, Marking, Policy, Preprocessing, validated
from taggant.progress import Progress
from taggant.store.tables import Model, new_id
from taggant.text import name_key
from taggant.tracing import dump_recipe, fit_recipe

from ..core import jobs, journal
from ..core.lookup import clean_name, find
from ..core.site import Site
from ..core.views import Actor
from .formats import checked_file
from .loaded import samples_of
from .versions import versions_of
from .views import ModelView


def add_model(
    site: Site,
    actor: Actor,
    name: str,
    *,
    samples: Path,
    file: bytes | Path | None,
    architecture: str | None,
    preprocessing: Preprocessing,
    marking: Marking,
    policy: Policy,
    formats: Sequence[ExtraFormat] = (),
    replaces: str | None = None,
    may_run_programs: bool = False,
) -> ModelView:
    """Nothing is stored unless the classifier works on the samples. It can be sold once its job has ended."""
    name = clean_name(name)
    with site.reading() as session:
        _earlier_failure(session, name)
        last = None if replaces is None else _last_version(session, replaces)
    if last:
        marking, policy = _as_in_line(last, marking, policy)
        formats = formats or cast(list[ExtraFormat], last.formats)
    if WEIGHTS_ALONE in formats and not OFFERS[marking.recipe].marks_weights:
        raise InvalidInput(f"the recipe `{marking.recipe}` does not mark the weights, so they cannot be sold alone")
    found = inspect(open_network(architecture, file, may_run_programs), samples, preprocessing)
    if last and last.offer.needs_labels and set(last.spec["class_names"]) != set(found.spec.class_names):
        raise InvalidInput(f"under the recipe `{last.recipe}` a new version must keep the class names")
    model = Model(
        id=(model_id := new_id()),
        name=name,
        name_key=name_key(name),
        line_id=last.line_id if last else model_id,
        version=last.version + 1 if last else 1,
        formats=sorted(set(formats)),
        companions=found.network.companions if WEIGHTS_ALONE in formats else {},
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
        if last:
            # Again, since another version may have come while the samples were read.
            _last_version(session, last.id)
        session.add(model)
        session.flush()
        jobs.enqueue(site, session, "fit", model.id)
        facts = {"name": name, "network": model.network_file, "replaces": last and last.id}
        journal.record(session, actor.name, "model registered", model.id, **facts)
        return ModelView.model_validate(model)


def fit_model(site: Site, held: jobs.Claim, progress: Progress) -> None:
    with site.reading() as session:
        model = session.get_one(Model, held.job_id)
    classifier = restore_classifier(model.classifier_spec, site.files.get(model.network_file))
    marking = validated(Marking, {name: getattr(model, name) for name in Marking.model_fields})
    images, labels = samples_of(site, model)
    recipe = fit_recipe(classifier, images, labels, marking, progress)
    if WEIGHTS_ALONE in model.formats and not recipe.marks_weights:
        raise InvalidInput("the weights of this model cannot be marked, so they cannot be sold alone")
    # A format that this network cannot be written in must fail now, and not at the first sale.
    for format in model.formats:
        checked_file(site, model, recipe.build(recipe.untrained_secret(images)), format, images)
    with site.storing(dump_recipe(recipe)) as (session, (recipe_file,)):
        jobs.finish(site, session, held)
        model = session.get_one(Model, held.job_id)
        model.recipe_file, model.alpha = recipe_file, recipe.alpha
        model.costs, model.notices = recipe.settings.get("costs", {}), model.notices + recipe.notices
        model.expected_cost = model.costs["clean"]["points"] if model.costs else None
        journal.record(session, "worker", "recipe fitted", model.id, recipe=recipe_file)


def _last_version(session: Session, reference: str) -> Model:
    model = find(session, Model, reference)
    if model.status != "ready":
        raise Conflict(f"the model {model.name!r} cannot be replaced: it is {model.status}")
    if (latest := versions_of(session, model)[-1]) is not model:
        raise Conflict(f"{model.name!r} has a later version already; replace {latest.name!r}")
    return model


def _as_in_line(last: Model, marking: Marking, policy: Policy) -> tuple[Marking, Policy]:
    """One case covers every version, so they share a recipe and a level."""
    for options, name in ((marking, "recipe"), (policy, "level")):
        if name in options.model_fields_set and getattr(options, name) != getattr(last, name):
            raise InvalidInput(f"a new version keeps the {name} of {last.name!r}, which is {getattr(last, name)}")
    return marking.model_copy(update={"recipe": last.recipe}), Policy(level=last.level)


def _earlier_failure(session: Session, name: str) -> Model | None:
    model = session.scalar(select(Model).filter_by(name_key=name_key(name)))
    if model is None or model.status == "failed" or jobs.is_abandoned(session, model.id):
        return model
    if model.status == "ready":
        raise Conflict(f"there is a model called {model.name!r} already, and a registered model never changes")
    raise Conflict(f"a model called {model.name!r} is being registered; if that was cut off, its name is soon free")
