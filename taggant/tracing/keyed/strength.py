"""How strong each row of a key is made: as planned, and then no more than the accuracy budget allows."""

from collections.abc import Callable

import torch
from torch import Tensor

from taggant.progress import Progress

from ..cost import Cost, Samples, budget_for, expected_cost
from ..wear import CLEAN
from .features import BANDS

# The noise that each row adds to the lead of one class over the next, as a share of the usual lead: the tracer's
# bands, then the quiet mark and the deep one. Stronger marks draw more of an attack, but hide it in more noise.
PLANNED_NOISE = (0.03, 0.038, 0.022, 0.038, 0.097)
# On noisy images a row may add at most this, or the share below of what the noise itself does to a lead.
MOST_NOISE = (0.1, 0.1, 0.1, 0.1, 0.18)
SHARE_OF_SENSOR = 0.2
# The estimate is aimed this far under the budget, since new images are harder than a seller's samples.
AIM = 0.8
# An image's softmax may move this far on average, for each point of the budget.
CONFIDENCE_A_POINT = 0.048
TRIAL_GAIN = 0.01
MOST_OVERSHOOT = 2
MOST_HALVINGS = 20
SHARES_TRIED = tuple(0.97**step for step in range(300))

# The logits that a copy with this scaled key gives some images.
Copy = Callable[[Tensor, Tensor], Tensor]


def planned_gains(copy: Copy, keys: Tensor, clean: Samples, noisy: Samples, count: int) -> Tensor:
    """Each row is tried alone, on `count` samples. Its real effect is measured, since a first-order one misleads."""

    def noise(samples: Samples, gains: Tensor) -> Tensor:
        parts = torch.arange(len(samples.labels))[-count:].chunk(len(keys))
        logits = torch.cat(
            [copy(samples.images[part], key * gains[:, None]) for part, key in zip(parts, keys, strict=False)]
        )
        return moved(samples.logits[-count:], logits)

    def moved(before: Tensor, after: Tensor) -> Tensor:
        return (after - before).gather(1, before.topk(2).indices).diff().square().mean().sqrt() / clean.leads.median()

    by_sensor = moved(clean.logits[: len(noisy.logits)], noisy.logits)
    most = torch.tensor(MOST_NOISE).maximum(SHARE_OF_SENSOR * by_sensor)
    gains = torch.zeros(len(PLANNED_NOISE))
    for row, trial in enumerate(TRIAL_GAIN * torch.eye(len(gains))):
        if excess := torch.maximum(noise(clean, trial) / PLANNED_NOISE[row], noise(noisy, trial) / most[row]):
            gains[row] = TRIAL_GAIN / excess
    # In a deep network a faint mark may do little, and a stronger one overflow. The tracer is bounded.
    for _ in range(MOST_HALVINGS):
        if noise(clean, gains) <= MOST_OVERSHOOT * torch.tensor(PLANNED_NOISE).norm():
            break
        gains[BANDS:] /= 2
    return gains


def affordable_share(
    copy: Copy, keys: Tensor, conditions: dict[str, Samples], budget: float, progress: Progress
) -> tuple[float, dict[str, Cost]]:
    """The share of these scaled keys, at most 1, that the budget allows, and its cost under each condition."""
    trials: dict[str, tuple[Tensor, Tensor, list[Tensor]]] = {}
    for name, samples in conditions.items():
        doubtful, changes = samples.doubtful, []
        for key in keys if name == CLEAN else keys[: len(keys) // 2]:
            change = torch.zeros_like(samples.logits)
            change[doubtful] = copy(samples.images[doubtful], key) - samples.logits[doubtful]
            # The opposite key is as likely, and does nearly the opposite.
            changes += [change, -change]
        trials[name] = samples.logits, samples.probabilities, changes
        progress(len(trials) / len(conditions))
    bare, _, clean_changes = trials[CLEAN]
    for share in SHARES_TRIED:
        moved = ((bare + share * torch.stack(clean_changes)).softmax(2) - bare.softmax(1)).abs().amax(2).mean()
        costs = {
            name: expected_cost(probabilities, [logits + share * change for change in changes])
            for name, (logits, probabilities, changes) in trials.items()
        }
        is_accurate = all(cost.points <= AIM * budget_for(name, budget) for name, cost in costs.items())
        if is_accurate and moved <= CONFIDENCE_A_POINT * budget:
            break
    return share, costs
