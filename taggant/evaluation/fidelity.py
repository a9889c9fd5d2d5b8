"""What marking costs a copy on the held-out images."""

from dataclasses import dataclass

import torch

from taggant.tracing.copies import as_pixels, minmax, predict

from .workspace import Workspace

ALPHAS = (0, 0.05, 0.1, 0.15, 0.2)
SENSOR_NOISE = 0.02
NOISY_IMAGES = 1000


@dataclass(frozen=True)
class Fidelity:
    """In points of accuracy lost against the unmarked classifier."""

    cost: float
    cost_by_alpha: list[float]
    cost_under_noise: float


def measure_copy(workspace: Workspace, index: int) -> Fidelity:
    copy, bare = workspace.recipe.build(workspace.secret(index)), workspace.accuracy_of(workspace.bare_scores)
    classified, traced = minmax(predict(copy.classifier, workspace.images)), predict(copy.tracer, workspace.images)
    own, *others = (bare - workspace.accuracy_of(classified + alpha * traced) for alpha in (copy.alpha, *ALPHAS))

    clean, labels = as_pixels(workspace.images[:NOISY_IMAGES]), workspace.labels[:NOISY_IMAGES]
    noisy = (clean + SENSOR_NOISE * torch.randn(clean.shape, generator=torch.Generator().manual_seed(index))).clamp(
        0, 1
    )
    right = [
        (predict(model, noisy).argmax(1) == labels).double().mean() for model in (workspace.recipe.classifier, copy)
    ]
    return Fidelity(own, others, 100 * float(right[0] - right[1]))
