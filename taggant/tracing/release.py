"""Build a buyer's copy, and check the very file that the buyer will get."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from taggant.errors import CopyRejected
from taggant.progress import Progress, no_progress

from . import torchscript
from .copies import Predictor, accuracy, as_pixels, batches, predict, reach_of
from .cost import Cost, Samples, budget_for, expected_cost
from .devices import chosen_device
from .recipe import Recipe, Secret
from .wear import CLEAN

# One copy may cost this many times the budget for the average copy, plus what chance explains.
BUDGET_MULTIPLE = 3
CHANCE_DEVIATIONS = 2
# Under the lightest noise that 8 bits can hold, a live tracer's outputs move by far more than this.
LEAST_RESPONSE = 1e-5
# Between the file on the chosen device and its model on the CPU, both in full precision, as a share of the reach.
FILE_TOLERANCE = 5e-3
CHECKED_PIXELS = 1000 * 32 * 32
LEAST_CHECKED = 4
# A copy hardly ever overturns a lead of this many times its usual change to one.
SAFE_DEVIATIONS = 2.5


@dataclass(frozen=True)
class Release:
    secret: Secret
    file: bytes
    # On the checked samples, in percent.
    accuracy: float
    accuracy_cost: float
    # Under each condition, estimated as the recipe's own costs are.
    costs: dict[str, Cost]


def release_copy(
    recipe: Recipe,
    images: Tensor,
    labels: Tensor,
    random: np.random.Generator | None = None,
    progress: Progress = no_progress,
    on_rejection: Callable[[], None] = lambda: None,
) -> Release:
    """Draw secrets until a copy passes its checks, or raise CopyRejected with the last reason."""
    most_draws = recipe.settings["most_draws"]
    for _ in range(most_draws):
        secret = recipe.draw_secret(images, random, lambda done: progress(0.9 * done))
        try:
            return checked_release(recipe, secret, images, labels)
        except CopyRejected as rejection:
            reason = rejection
            on_rejection()
    raise CopyRejected(f"{most_draws} copies in a row failed their checks; the last because {reason}")


def checked_release(recipe: Recipe, secret: Secret, images: Tensor, labels: Tensor) -> Release:
    count = min(1000, max(50, CHECKED_PIXELS // images[0, 0].numel()))
    images, labels = images[:count], labels[:count]
    few = as_pixels(images[:4])
    copy = recipe.build(secret)
    file = torchscript.package(copy, few[:2])
    device = chosen_device()
    shipped = torchscript.load(file, device)

    conditions = recipe.checked_samples(images, labels)
    with torchscript.unoptimised():
        # Of other sizes than the batch that it was traced with.
        if not all(agree(predict(shipped, batch, device), predict(copy, batch)) for batch in few.split(3)):
            raise CopyRejected("the packaged file does not give the scores of the model it was made from")
        scores = {name: _scores_of(shipped, samples, device) for name, samples in conditions.items()}
    if not all(each.isfinite().all() for each in scores.values()):
        raise CopyRejected("its scores are not finite")
    _check_tracer_is_alive(copy.tracer, as_pixels(batches(images[:32])[0]))
    # A recipe answers for the conditions that it was fitted to.
    for name in recipe.settings.get("costs", [CLEAN]):
        _check_accuracy(name, conditions[name], scores[name], recipe.accuracy_budget)
    costs = {name: expected_cost(samples.probabilities, [scores[name]]) for name, samples in conditions.items()}
    reached = accuracy(scores[CLEAN], labels)
    return Release(secret, file, reached, accuracy(conditions[CLEAN].logits, labels) - reached, costs)


def _scores_of(shipped: Predictor, samples: Samples, device: torch.device) -> Tensor:
    """Run from the smallest lead up, until the rest are beyond what this copy does to one. Those keep their answers.

    A sound copy changes leads little, and most samples are skipped. A broken one is run on all.
    """
    scores, (leads, order) = samples.logits.clone(), samples.leads.sort()
    step, done = max(LEAST_CHECKED, len(batches(samples.images)[0]) // 2), 0
    while done < len(order):
        some = order[done : done + step]
        scores[some] = predict(shipped, samples.images[some], device)
        done, seen = done + step, order[: done + step]
        changes = (scores[seen] - samples.logits[seen]).gather(1, samples.logits[seen].topk(2).indices).diff().abs()
        if done < len(order) and leads[done] > max(changes.max(), SAFE_DEVIATIONS * changes.square().mean().sqrt()):
            break
    return scores


def agree(shipped: Tensor, source: Tensor) -> bool:
    return shipped.shape == source.shape and bool(
        ((shipped - source).abs() <= FILE_TOLERANCE * reach_of(source, 1)).all()
    )


def _check_accuracy(condition: str, samples: Samples, scores: Tensor, budget: float) -> None:
    bare, labels = samples.logits, samples.labels
    cost = accuracy(bare, labels) - accuracy(scores, labels)
    changed = int(((bare.argmax(1) == labels) != (scores.argmax(1) == labels)).sum())
    allowed = BUDGET_MULTIPLE * budget_for(condition, budget) + CHANCE_DEVIATIONS * 100 * math.sqrt(changed) / len(
        labels
    )
    if cost > allowed:
        raise CopyRejected(
            f"it loses {cost:.1f} points of accuracy on {condition} samples, and at most {allowed:.1f} are allowed"
        )


def _check_tracer_is_alive(tracer: torch.nn.Module, pixels: Tensor) -> None:
    noise = torch.randint(-1, 2, pixels.shape, generator=torch.Generator().manual_seed(0)) / 255
    response = predict(tracer, (pixels + noise).clamp(0, 1)) - predict(tracer, pixels)
    if not response.abs().median() > LEAST_RESPONSE:
        raise CopyRejected("its tracer has collapsed: the output does not respond to noise")
