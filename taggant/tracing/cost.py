"""What a change of scores costs in accuracy, estimated with little noise.

Counting mistakes cannot resolve a tenth of a point on a thousand samples, since changed answers go both
ways. The classifier's calibrated probabilities can: they say how likely each changed answer is to be right.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

# The estimate is aimed this far under the budget, since new images are harder than a seller's samples.
AIM = 0.75


def calibrated_probabilities(logits: Tensor, labels: Tensor) -> Tensor:
    logits = logits / logits.std(1).mean()
    # On samples without a mistake the best fit is infinitely sharp, so the search stops at a plausible limit.
    sharpness = min(
        torch.logspace(-0.5, 1.2, 35).tolist(),
        key=lambda s: functional.cross_entropy(logits * s, labels).item(),
    )
    return (logits * sharpness).softmax(1)


def expected_cost(probabilities: Tensor, copies_scores: Sequence[Tensor]) -> float:
    """Points of accuracy that the average of these copies loses."""
    chosen = probabilities.gather(1, torch.stack([scores.argmax(1) for scores in copies_scores], 1))
    return 100 * (probabilities.amax(1, keepdim=True) - chosen).mean().item()


def affordable_share(cost_at: Callable[[float], float], budget: float) -> float:
    """The share of full strength, at most 1, whose cost is within the budget."""
    share = 1.0
    for _ in range(6):
        cost = cost_at(share)
        if cost <= AIM * budget:
            break
        # Cost grows with the square of the strength.
        share *= 0.97 * (AIM * budget / cost) ** 0.5
    return share
