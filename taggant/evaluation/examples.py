"""Attack one group of images as a buyer would, and keep the results in every form."""

import copy
import time
from functools import lru_cache

import torch
from torch import Tensor, nn

from taggant.errors import InvalidInput
from taggant.tracing import torchscript
from taggant.tracing.copies import Model, as_pixels, best_device, predict

from .attacks import attack
from .evasion import SHEDDERS
from .forms import FORMS, push
from .plan import GROUP, Plan, Scenario
from .study import Study, roles, save_tensors


class _Average(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, pixels: Tensor) -> Tensor:
        return (self.first(pixels) + self.second(pixels)) / 2


def sources_of(scenario: Scenario, plan: Plan) -> int:
    # Shedding can mean training, so it is done to one copy.
    return 1 if scenario.target in SHEDDERS else plan.sources


def make_group(study: Study, plan: Plan, scenario: Scenario, group: int) -> None:
    sources, device = sources_of(scenario, plan), best_device()
    source, victim, partner = roles(group, sources, plan.copies)
    attacked, loss = _target(study, scenario, source, partner)
    victim_copy = study.recipe_for(scenario).build(study.secret(victim, scenario.untrained))

    def on_cpu(model: nn.Module) -> Model:
        return lambda pixels: predict(model, pixels)

    chosen = _correctly_classified(study, [attacked, victim_copy], sources, group)
    originals, labels = as_pixels(study.images[chosen]), study.labels[chosen]
    if scenario.attack == "pgd":
        queried = copy.deepcopy(attacked).to(device)
    else:
        queried = torchscript.load_for_queries(torchscript.package(attacked, originals[:2]), device)

    seed, started = int(study.random(scenario.label, group).integers(2**31)), time.perf_counter()
    torch.manual_seed(seed)
    outcome = attack(scenario.attack, queried, originals, labels, seed, scenario.budget, device)
    kept = {
        "originals": study.images[chosen],
        "labels": labels,
        "queries": outcome.queries,
        "seconds": torch.tensor([[time.perf_counter() - started, outcome.model_seconds]]),
        "accuracy_loss": torch.tensor([loss]),
        "float": outcome.images,
        "float.reached": outcome.succeeded,
    }
    for form, (codec, on_victim) in FORMS.items():
        images, reached = push(on_cpu(victim_copy if on_victim else attacked), originals, outcome.images, labels, codec)
        kept[form], kept[f"{form}.reached"] = (images * 255).round().byte(), reached & outcome.succeeded
    kept["transfers"] = predict(victim_copy, kept["saved"]).argmax(1) != labels
    save_tensors(study.group_path(scenario, group, sources, plan.copies), kept)


@lru_cache(maxsize=1)
def _target(study: Study, scenario: Scenario, source: int, partner: int) -> tuple[nn.Module, float]:
    """The model that is attacked, and the points of accuracy that shedding the marks cost it."""
    recipe = study.recipe_for(scenario)
    own = recipe.build(study.secret(source, scenario.untrained))
    if scenario.target == "pair":
        return _Average(own, recipe.build(study.secret(partner))), 0
    if scenario.target not in SHEDDERS:
        return {"copy": own, "cut": own.classifier, "bare": recipe.classifier}[scenario.target], 0
    torch.manual_seed(study.seed)
    before = study.accuracy_of(predict(own, study.images))
    shed = SHEDDERS[scenario.target](own.classifier, scenario.strength or 0, study.fit_images, study.fit_labels)
    return shed, before - study.accuracy_of(predict(shed, study.images))


def _correctly_classified(study: Study, models: list[nn.Module], sources: int, group: int) -> Tensor:
    """Each source has its own share of the held-out images, and each group the next few that it gets right."""
    skipped, found = GROUP * (group // sources), torch.zeros(0, dtype=torch.long)
    for candidates in torch.arange(group % sources, len(study.labels), sources).split(2 * GROUP):
        for model in models:
            if len(candidates):
                candidates = candidates[predict(model, study.images[candidates]).argmax(1) == study.labels[candidates]]
        found = torch.cat([found, candidates])
        if len(found) >= skipped + GROUP:
            break
    if len(found) <= skipped:
        raise InvalidInput(f"{len(study.labels)} held-out samples are too few for so many examples; ask for fewer")
    return found[skipped : skipped + GROUP]
