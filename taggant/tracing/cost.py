"""What a change of scores costs in accuracy, estimated with little noise.

Counting mistakes cannot resolve a tenth of a point on a thousand samples, since changed answers go both
ways. The classifier's calibrated probabilities can: they say how likely each changed answer is to be right.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from .wear import CLEAN, CONDITIONS

# About what one changed answer loses. Samples that show none still leave room for one.
USUAL_LOSS = 0.3
# Noisy and compressed images may lose this many times the budget.
WORN_MULTIPLE = 5
# Marks change hardly any answer outside this share of the samples, those with the smallest leads.
DOUBTFUL_SHARE = 0.3


@dataclass(frozen=True)
class Cost:
    """In points of accuracy, give or take the margin: two standard errors, for the samples being so few."""

    points: float
    margin: float


@dataclass(frozen=True)
class Samples:
    """Labelled images under one condition, with the unmarked classifier's logits."""

    images: Tensor
    labels: Tensor
    logits: Tensor

    @property
    def leads(self) -> Tensor:
        return -self.logits.topk(2).values.diff()[:, 0]

    @property
    def doubtful(self) -> Tensor:
        return self.leads.argsort()[: max(1, round(DOUBTFUL_SHARE * len(self.labels)))].sort().values

    @cached_property
    def probabilities(self) -> Tensor:
        logits = self.logits / self.logits.std(1).mean()
        # On samples without a mistake the best fit is infinitely sharp, so the search stops at a plausible limit.
        sharpness = min(
            torch.logspace(-0.5, 1.2, 35).tolist(),
            key=lambda s: functional.cross_entropy(logits * s, self.labels).item(),
        )
        return (logits * sharpness).softmax(1)


def under_each_condition(
    unmarked: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor, worn_count: int
) -> dict[str, Samples]:
    worn = {name: wear(images if name == CLEAN else images[:worn_count]) for name, wear in CONDITIONS.items()}
    return {name: Samples(each, labels[: len(each)], unmarked(each)) for name, each in worn.items()}


def budget_for(condition: str, budget: float) -> float:
    return budget if condition == CLEAN else WORN_MULTIPLE * budget


def expected_cost(probabilities: Tensor, copies_scores: Sequence[Tensor]) -> Cost:
    """What the average of these copies loses."""
    chosen = probabilities.gather(1, torch.stack([scores.argmax(1) for scores in copies_scores], 1))
    losses = (probabilities.amax(1, keepdim=True) - chosen).mean(1)
    error = (losses.square().sum() + USUAL_LOSS**2 / len(copies_scores)).sqrt() / len(losses)
    return Cost(100 * losses.mean().item(), 200 * error.item())
