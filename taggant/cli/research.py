"""`taggant train` and `taggant evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from taggant.errors import InvalidInput
from taggant.evaluation.experiments import Preset, choose_experiments
from taggant.files import write_whole
from taggant.offers import OFFERS
from taggant.options import QUICK_TRAINING, Architecture, Marking, Training, validated

from . import model_options as model
from .output import AsJson, note, print_json, print_table, say, showing_progress

EVALUATED_SAMPLES = 20_000


def train(
    data: Annotated[str, Argument(help="Labelled images, or cifar10 or gtsrb to download them.")],
    output: Annotated[Path, Option(help="The safetensors file to write.")],
    architecture: Architecture = "small",
    size: Annotated[int | None, Option(show_default="32, or 224 for resnet50 and vgg19")] = None,
    epochs: Annotated[int | None, Option(show_default="200, or 20 for small")] = None,
    learning_rate: Annotated[float | None, Option(show_default="1e-4, or 3e-3 for small")] = None,
    anneal: Annotated[bool | None, Option(help="Let the rate fall to zero over the second half.")] = None,
    batch: int | None = None,
    flip: Annotated[bool, Option(help="Also train on mirror images. Wrong for signs and digits.")] = False,
    pretrained: Annotated[bool, Option(help="Start from ImageNet weights.")] = False,
    seed: int = 0,
    as_json: AsJson = False,
) -> None:
    """Train a classifier, and write what `models add --file` takes."""
    given = {"size": size, "epochs": epochs, "learning_rate": learning_rate, "anneal": anneal, "batch": batch}
    values = (QUICK_TRAINING if architecture == "small" else {}) | {k: v for k, v in given.items() if v is not None}
    options = validated(
        Training,
        values | {"architecture": architecture, "flip": flip, "pretrained": pretrained, "seed": seed},
    )
    if output.exists():
        raise InvalidInput(f"{output} exists already")
    from taggant.evaluation import training

    with showing_progress() as stages:
        trained = training.train(data, options, output.parent / "downloads", stages("Training"))
    write_whole(output, trained.file)
    if as_json:
        print_json({"file": str(output), "accuracy": trained.accuracy, "held_out": trained.held_out})
    else:
        say(f"Wrote {output}: {trained.accuracy:.1f}% right on {trained.held_out} held-out images.")


def evaluate(
    samples: model.Samples,
    output: Annotated[Path, Option(help="The run's folder. Give it again to resume.")] = Path("runs/evaluation"),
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
    held_out: Annotated[Path | None, Option(help="Images to attack.", show_default="half of the samples")] = None,
    preset: Preset = "quick",
    examples: Annotated[int | None, Option(help="For each attack, in tens.")] = None,
    side_examples: Annotated[int | None, Option(help="For each attack of a side experiment.")] = None,
    attack: Annotated[
        list[str] | None, Option(help="boundary, hopskipjump, qeba, surfree, pgd, mi-di, mi-di-ti or di-ti.")
    ] = None,
    budget: Annotated[list[str] | None, Option(help="Queries, as hopskipjump=2000.")] = None,
    experiment: Annotated[
        list[str] | None,
        Option(
            help="tracing, collusion, bare, alpha, untrained, false-accusations, evasion, pooling, logs, readings, "
            "leaks or innocent-leaks."
        ),
    ] = None,
    tactic: Annotated[
        list[str] | None,
        Option(help="Under evasion: an attack, what it attacks and a case's images, as pgd,prune=0.3,30."),
    ] = None,
    leak: Annotated[
        list[str] | None,
        Option(help="Under leaks: what is done to the copy, and file or a number of probes, as prune=0.3,1000."),
    ] = None,
    buyers: Annotated[list[int] | None, Option(help="A number of buyers to trace among.")] = None,
    pooled_buyers: Annotated[int | None, Option(help="The same for ten pooled images.")] = None,
    copies: Annotated[int | None, Option(help="How many are really built.")] = None,
    cases: Annotated[int | None, Option(help="For each attack under pooling, logs and evasion, and each leak.")] = None,
    innocent_cases: Annotated[int | None, Option(help="For each kind of innocent evidence.")] = None,
    format: Annotated[
        str | None, Option(help="What attacks on labels alone query: torchscript, or onnx, which a CPU runs faster.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    processes: Annotated[int | None, Option(min=1, show_default="one a core, or one for a GPU")] = None,
    as_json: AsJson = False,
) -> None:
    """Make copies of a classifier, attack them as a buyer would, and measure how well they are traced."""
    marking = validated(Marking, {"recipe": recipe, "alpha": alpha, "accuracy_budget": accuracy_budget})
    experiments = choose_experiments(
        preset,
        OFFERS[marking.recipe],
        examples=examples,
        side_examples=side_examples,
        attacks=attack,
        budgets=dict(pair.partition("=")[::2] for pair in budget or ()),
        names=experiment,
        tactics=tactic,
        leaks=leak,
        buyers=buyers,
        pooled_buyers=pooled_buyers,
        copies=copies,
        cases=cases,
        innocent_cases=innocent_cases,
        format=format,
    )
    given = model.preprocessing(classes, size=size, mean=mean, std=std, resize=resize, interpolation=interpolation)
    from taggant.evaluation import report
    from taggant.evaluation.stages import run_evaluation
    from taggant.evaluation.workspace import prepare_workspace
    from taggant.inputs.classifiers import inspect, open_network

    with showing_progress() as stages:
        progress = stages("Fitting the recipe")
        network = open_network(architecture, model.model_file(file, weights), trusted=True)
        seller = inspect(network, samples, given, EVALUATED_SAMPLES)
        unseen = inspect(network, held_out, given, EVALUATED_SAMPLES) if held_out else None
        prepare_workspace(output, seller, unseen, marking, seed, progress)
        progress(1)
        results = run_evaluation(output, experiments, stages, processes)
    report.write_reports(output, experiments, results)
    if as_json:
        print(report.as_json(results))
    else:
        for table in results.tables.values():
            print_table(table.rows, table.title)
    note(f"The report is {output / 'report.html'}")
