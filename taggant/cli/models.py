from typing import Annotated

from typer import Option, Typer

from taggant.errors import InvalidInput

from . import model_options as model
from .common import Limit, ModelName, Offset, open_site, operator, show
from .output import AsJson, note, showing_progress

app = Typer(name="models", help="Register and list classifiers.")
COLUMNS = ("id", "name", "status", "recipe", "accuracy", "expected_cost")


@app.command()
def add(
    name: str,
    samples: model.Samples,
    file: model.File = None,
    architecture: model.Architecture = None,
    weights: model.Weights = None,
    size: model.Size = None,
    mean: model.Mean = None,
    std: model.Std = None,
    classes: model.Classes = None,
    recipe: model.Recipe = None,
    alpha: model.Alpha = None,
    accuracy_budget: model.AccuracyBudget = None,
    level: Annotated[
        float | None, Option(help="The chance of a false accusation a case.", show_default="0.001")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a classifier against labelled samples, and make it ready to sell."""
    from taggant.options import Marking, Policy, validated

    marking = validated(Marking, {"recipe": recipe, "alpha": alpha, "accuracy_budget": accuracy_budget})
    policy, given = validated(Policy, {"level": level}), model.preprocessing(size, mean, std, classes)
    data, site = model.model_bytes(file, weights), open_site()
    from taggant.service.running import waiting
    from taggant.service.selling import models, registration

    with showing_progress() as stages:
        checking = stages("Checking the classifier")
        added = registration.add_model(
            site,
            operator(),
            name,
            samples=samples,
            file=data,
            architecture=architecture,
            preprocessing=given,
            marking=marking,
            policy=policy,
            may_run_programs=True,
        )
        with waiting.cancelled_if_interrupted(site, added.id):
            checking(1)
            waiting.wait_for_job(site, added.id, stages("Fitting the recipe"))
    added = models.get_model(site, added.id)
    if added.error:
        raise InvalidInput(f"the recipe could not be fitted: {added.error}")
    show(added, as_json, COLUMNS)
    for notice in added.notices:
        note(f"note: {notice}")


@app.command("list")
def list_models(offset: Offset = 0, limit: Limit = 100, as_json: AsJson = False) -> None:
    """List the registered models."""
    from taggant.service.selling import models

    show(models.list_models(open_site(), offset, limit), as_json, COLUMNS)


@app.command("show")
def show_model(name: ModelName, as_json: AsJson = False) -> None:
    """Show one model."""
    from taggant.service.selling import models

    show(models.get_model(open_site(), name), as_json, (*COLUMNS, "alpha", "level", "error"))
