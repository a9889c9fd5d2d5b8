"""A buyer who adapts: it changes its copy, makes examples that fool a victim, and is traced from those."""

from dataclasses import dataclass
from functools import partial

import safetensors.torch
import torch
from torch import nn

from taggant.tracing import Exhibit, trace
from taggant.tracing.copies import as_pixels, batches, predict

from .attacking import attacked_model, run_attack
from .casework import SOURCE, VICTIM
from .experiments import TRANSFERRING, Experiments, Scenario
from .forms import as_png, push
from .trials import among_strangers
from .workspace import Tensors, Workspace, roles, save_tensors

# A buyer gives up after so many tries for each harmful image that it wants.
MOST_TRIES = 4
# A case's first images are also traced one at a time.
TRACED_ALONE = 10


@dataclass(frozen=True)
class Finding:
    buyers: int
    first: bool
    identified: bool
    innocent_named: bool


@dataclass(frozen=True)
class Played:
    """One case of one tactic."""

    tactic: Scenario
    accuracy_loss: float
    tries: int
    harmful: int
    alone: list[Finding]
    pooled: Finding


def play_tactic(workspace: Workspace, experiments: Experiments, tactic: Scenario, case: int) -> Played:
    source, victim, partner = roles(case, experiments.sources, experiments.copies)
    path = workspace.folder_of(tactic) / f"case-{case}-of-{tactic.examples}-{source}-{victim}.safetensors"
    if not path.exists():
        attacked, loss = attacked_model(workspace, tactic, source, partner)
        victim_copy = workspace.recipe.build(workspace.secret(victim))
        made = _harmful(workspace, experiments, tactic, case, attacked, victim_copy)
        save_tensors(path, made | {"accuracy_loss": torch.tensor(loss)})
    kept, random = safetensors.torch.load_file(path), workspace.random("line-up", tactic.label, case)
    exhibits = [
        Exhibit(image, label, found_at=VICTIM)
        for image, label in zip(as_pixels(kept["images"]), kept["labels"].tolist(), strict=True)
    ]

    def finding(some: list[Exhibit], buyers: int) -> Finding:
        if not some:
            return Finding(buyers, False, False, False)
        # The victim is set aside, so it is not one of the buyers who are counted.
        keyring = among_strangers(workspace, experiments, buyers + 1, [source, victim], random)
        result = trace(workspace.recipe, some, keyring)
        return Finding(buyers, result.ranking[0] == SOURCE, SOURCE in result.named, bool(set(result.named) - {SOURCE}))

    alone = [finding([each], buyers) for each in exhibits[:TRACED_ALONE] for buyers in experiments.buyers]
    pooled = finding(exhibits, max(experiments.buyers))
    return Played(tactic, float(kept["accuracy_loss"]), int(kept["tries"]), len(exhibits), alone, pooled)


def _harmful(
    workspace: Workspace, experiments: Experiments, tactic: Scenario, case: int, attacked: nn.Module, victim: nn.Module
) -> Tensors:
    """From held-out images that both models get right, in an order of this case's own."""
    random, wanted, tries = workspace.random("tactic", tactic.label, case), tactic.examples, 0
    waiting, at_once = torch.from_numpy(random.permutation(len(workspace.labels))), len(batches(workspace.images)[0])
    images, labels = workspace.images[:0], workspace.labels[:0]
    while len(waiting) and len(labels) < wanted and tries < MOST_TRIES * wanted:
        count = min(wanted - len(labels), at_once)
        chosen, waiting = waiting[:count], waiting[count:]
        originals, truths = as_pixels(workspace.images[chosen]), workspace.labels[chosen]
        is_right = (predict(attacked, originals).argmax(1) == truths) & (predict(victim, originals).argmax(1) == truths)
        if not is_right.any():
            continue
        originals, truths = originals[is_right], truths[is_right]
        outcome = run_attack(experiments, tactic, attacked, originals, truths, random)
        may_stretch = tactic.attack not in TRANSFERRING
        pushed, reached = push(partial(predict, victim), originals, outcome.images, truths, as_png, may_stretch)
        reached &= outcome.succeeded
        images, labels = (
            torch.cat([images, (255 * pushed[reached]).round().byte()]),
            torch.cat([labels, truths[reached]]),
        )
        tries += len(truths)
    return {"images": images, "labels": labels, "tries": torch.tensor(tries)}
