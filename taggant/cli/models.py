from typing import Annotated, Any, Literal, get_args

from typer import Option, Typer

from taggant.errors import InvalidInput

from . import model_options as model
from .common import Limit, ModelName, Offset, Undo, open_site, operator, show
from .output import AsJson, note, showing_progress

app = Typer(name="models", help="Register, list, rename, retire and delete classifiers.")
COLUMNS = ("id", "name", "version", "status", "recipe", "accuracy", "costs")
State = Annotated[
    Literal["queued", "building", "ready", "failed", "retired", "all"] | None, Option(show_default="all but retired")
]


@app.command()
def add(
    name: str,
    samples: model.Samples,
    file: model.File = None,
    architecture: model.Architecture = None,
    weights: model.Weights = None,
    size: model.Size = None,
    resize: model.Resize = None,
    interpolation: model.InterpolationName = None,
    mean: model.Mean = None,
    std: model.Std = None,
    classes: model.Classes = None,
    recipe: model.Recipe = None,
    alpha: model.Alpha = None,
    accuracy_budget: model.AccuracyBudget = None,
    level: Annotated[
        float | None, Option(help="The chance of a false accusation a case.", show_default="0.001")
    ] = None,
    formats: Annotated[
        list[str] | None, Option("--format", help="onnx, pt2 or safetensors: offered beside TorchScript.")
    ] = None,
    replaces: Annotated[str | None, Option(metavar="MODEL", help="The model that this is the next version of.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a classifier against labelled samples, and make it ready to sell."""
    from taggant.options import TORCHSCRIPT, CopyFormat, ExtraFormat, Marking, Policy, validated

    marking = validated(Marking, {"recipe": recipe, "alpha": alpha, "accuracy_budget": accuracy_budget})
    extras: Any = [name for name in formats or () if name != TORCHSCRIPT]
    if unknown := set(extras) - set(get_args(ExtraFormat)):
        raise InvalidInput(f"{min(unknown)!r} is not a format of copies; they are {', '.join(get_args(CopyFormat))}")
    policy = validated(Policy, {"level": level})
    given = model.preprocessing(classes, size=size, mean=mean, std=std, resize=resize, interpolation=interpolation)
    data, site = model.model_file(file, weights), open_site()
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
            formats=extras,
            replaces=replaces,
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
def list_models(
    search: str = "", state: State = None, offset: Offset = 0, limit: Limit = 100, as_json: AsJson = False
) -> None:
    """List the registered models."""
    from taggant.service.selling import models

    show(models.list_models(open_site(), offset, limit, search, state), as_json, COLUMNS)


@app.command("show")
def show_model(name: ModelName, as_json: AsJson = False) -> None:
    """Show one model."""
    from taggant.service.selling import models

    show(models.get_model(open_site(), name), as_json, (*COLUMNS, "alpha", "level", "error"))


@app.command()
def rename(name: ModelName, new_name: str, as_json: AsJson = False) -> None:
    """Rename a model. Its manifests still verify."""
    from taggant.service.selling import models

    show(models.update_model(open_site(), operator(), name, new_name), as_json, COLUMNS)


@app.command()
def retire(name: ModelName, undo: Undo = False, as_json: AsJson = False) -> None:
    """Hide a model and stop its sales. Its copies are still traced."""
    from taggant.service.selling import models

    show(models.update_model(open_site(), operator(), name, retired=not undo), as_json, (*COLUMNS, "retired"))


@app.command()
def delete(name: ModelName) -> None:
    """Delete a model that has never had a copy."""
    from taggant.service.selling import models

    models.delete_model(open_site(), operator(), name)
