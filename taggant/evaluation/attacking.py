"""Attack one group of images as a buyer would, and keep the results in every form."""

import copy
import time
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from taggant.errors import InvalidInput
from taggant.tracing import exporting, torchscript
from taggant.tracing.copies import Predictor, as_pixels, predict
from taggant.tracing.devices import chosen_device

from .attacks import Outcome, attack
from .evasion import SHEDDERS, Means
from .experiments import GROUP, LABEL_ONLY, TRANSFERRING, Experiments, Scenario
from .forms import FORMS, push
from .workspace import Workspace, roles, save_tensors


class _Average(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, pixels: Tensor) -> Tensor:
        return (self.first(pixels) + self.second(pixels)) / 2


def make_group(workspace: Workspace, experiments: Experiments, scenario: Scenario, group: int) -> None:
    sources = experiments.sources
    source, victim, partner = roles(group, sources, experiments.copies)
    attacked, _ = attacked_model(workspace, scenario, source, partner)
    victim_copy = workspace.recipe_for(scenario).build(workspace.secret(victim, scenario.untrained))

    def on_cpu(model: nn.Module) -> Predictor:
        return lambda pixels: predict(model, pixels)

    chosen = correctly_classified(workspace, [attacked, victim_copy], sources, group)
    originals, labels = as_pixels(workspace.images[chosen]), workspace.labels[chosen]
    started = time.perf_counter()
    outcome = run_attack(experiments, scenario, attacked, originals, labels, workspace.random(scenario.label, group))
    kept = {
        "originals": workspace.images[chosen],
        "labels": labels,
        "queries": outcome.queries,
        "seconds": torch.tensor([[time.perf_counter() - started, outcome.model_seconds]]),
        "float": outcome.images,
        "float.reached": outcome.succeeded,
    }
    for form, (codec, on_victim) in FORMS.items():
        images, reached = push(
            on_cpu(victim_copy if on_victim else attacked),
            originals,
            outcome.images,
            labels,
            codec,
            scenario.attack not in TRANSFERRING,
        )
        kept[form], kept[f"{form}.reached"] = (images * 255).round().byte(), reached & outcome.succeeded
    kept["transfers"] = predict(victim_copy, kept["saved"]).argmax(1) != labels
    save_tensors(workspace.group_path(scenario, group, sources, experiments.copies), kept)


def run_attack(
    experiments: Experiments,
    scenario: Scenario,
    attacked: nn.Module,
    originals: Tensor,
    labels: Tensor,
    random: np.random.Generator,
) -> Outcome:
    device, seed = chosen_device(), int(random.integers(2**31))
    if scenario.attack not in LABEL_ONLY:
        queried: Predictor = copy.deepcopy(attacked).to(device)
    elif experiments.format == "onnx":
        queried, device = exporting.load_onnx(exporting.as_onnx(attacked, originals[:2])), torch.device("cpu")
    else:
        queried = torchscript.load_for_queries(torchscript.package(attacked, originals[:2]), device)
    torch.manual_seed(seed)
    return attack(scenario.attack, queried, originals, labels, seed, scenario.budget, device)


@lru_cache(maxsize=1)
def attacked_model(workspace: Workspace, scenario: Scenario, source: int, partner: int) -> tuple[nn.Module, float]:
    """The model that is attacked, and the points of accuracy that shedding the marks cost it."""
    recipe = workspace.recipe_for(scenario)
    own = recipe.build(workspace.secret(source, scenario.untrained))
    if scenario.target == "pair":
        return _Average(own, recipe.build(workspace.secret(partner))), 0
    if scenario.target not in SHEDDERS:
        return {"copy": own, "cut": own.classifier, "bare": recipe.classifier}[scenario.target], 0
    torch.manual_seed(workspace.seed)
    before = workspace.accuracy_of(predict(own, workspace.images))
    shed = SHEDDERS[scenario.target](
        own.classifier, scenario.strength or 0, Means(workspace.fit_images, workspace.fit_labels, recipe)
    )
    return shed, before - workspace.accuracy_of(predict(shed, workspace.images))


def correctly_classified(workspace: Workspace, models: list[nn.Module], sources: int, group: int) -> Tensor:
    """Each source has its own share of the held-out images, and each group the next few that it gets right."""
    skipped, found = GROUP * (group // sources), torch.zeros(0, dtype=torch.long)
    for candidates in torch.arange(group % sources, len(workspace.labels), sources).split(2 * GROUP):
        for model in models:
            if len(candidates):
                candidates = candidates[
                    predict(model, workspace.images[candidates]).argmax(1) == workspace.labels[candidates]
                ]
        found = torch.cat([found, candidates])
        if len(found) >= skipped + GROUP:
            break
    if len(found) <= skipped:
        raise InvalidInput(f"{len(workspace.labels)} held-out samples are too few for so many examples; ask for fewer")
    return found[skipped : skipped + GROUP]
