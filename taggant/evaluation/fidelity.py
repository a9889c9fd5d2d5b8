"""What marking costs a copy on the held-out images."""

from dataclasses import asdict, dataclass
from functools import cache

from torch import Tensor

from taggant.tracing.copies import accuracy, combined, predict
from taggant.tracing.wear import CLEAN, CONDITIONS

from .workspace import Workspace

ALPHAS = (0, 0.05, 0.1, 0.15, 0.2)


@dataclass(frozen=True)
class Fidelity:
    """Costs are in points of accuracy lost against the unmarked classifier."""

    cost_by_condition: dict[str, float]
    cost_by_alpha: list[float]
    # The mean of the largest change in an image's softmax.
    confidence_change: float


@cache
def _worn(workspace: Workspace, condition: str) -> tuple[Tensor, Tensor]:
    """The images, and the unmarked classifier's logits."""
    images = CONDITIONS[condition](workspace.images)
    return images, predict(workspace.recipe.classifier, images)


def measure_copy(workspace: Workspace, index: int) -> Fidelity:
    return Fidelity(**workspace.remembered(f"costs/{index}", lambda: asdict(_measured(workspace, index))))


def _measured(workspace: Workspace, index: int) -> Fidelity:
    copy = workspace.recipe.build(workspace.secret(index))

    def cost(scores: Tensor, condition: str = CLEAN) -> float:
        return accuracy(_worn(workspace, condition)[1], workspace.labels) - accuracy(scores, workspace.labels)

    logits, traced = (predict(part, workspace.images) for part in (copy.classifier, copy.tracer))
    own, *others = (combined(logits, alpha * traced, copy.least_reach) for alpha in (copy.alpha, *ALPHAS))
    costs = {
        name: cost(own if name == CLEAN else predict(copy, _worn(workspace, name)[0]), name) for name in CONDITIONS
    }
    change = (own.softmax(1) - _worn(workspace, CLEAN)[1].softmax(1)).abs().amax(1).mean().item()
    return Fidelity(costs, list(map(cost, others)), change)
