"""From scores to a ranking and a verdict."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from taggant.errors import InvalidInput
from taggant.options import DEFAULT_LEVEL

from .copies import fooled_by
from .recipe import SHORTLIST, Exhibit, Keyring, Recipe, Scores, secret_at, stack_exhibits

Verdict = Literal["identified", "inconclusive", "not_adversarial"]
# A minimal attack ends so near the boundary that another processor may put it on the other side. Convolutions
# of 10 bits, as on a buyer's GPU, move a margin by up to a seventh of this.
TIE = 1e-2


@dataclass(frozen=True)
class Trace:
    """Buyers are positions on the keyring."""

    verdict: Verdict
    named: list[int]
    # Best first. Victims come last.
    ranking: list[int]
    scores: Scores
    # For each buyer: the chance that evidence this strong would point at any of this many innocent buyers.
    p_case: Tensor | None


def trace(
    recipe: Recipe,
    exhibits: Sequence[Exhibit],
    keyring: Keyring,
    level: float = DEFAULT_LEVEL,
    victims: Collection[int] = (),
    attempt: int = 1,
) -> Trace:
    """Score every buyer, and name those for whom the chance of any false accusation is under `level`.

    `victims` were fooled by the evidence and are set aside. `attempt` counts the times that this case
    has been traced, this one included.
    """
    _check(exhibits, recipe.settings["classes"], (3, *recipe.settings["size"]))
    scores = recipe.score(exhibits, keyring)
    standing = scores.score.clone()
    standing[list(victims)] = -torch.inf
    ranking = standing.argsort(descending=True, stable=True).tolist()

    p_case, named = None, []
    if scores.p_if_victim is not None:
        p_case = case_p_values(scores.p_if_victim, len(ranking), attempt)
        beyond_doubt = set((p_case < level).nonzero().flatten().tolist()) - set(victims)
        named = [buyer for buyer in ranking if buyer in beyond_doubt]

    images, true_labels = stack_exhibits(exhibits)
    leaders = [secret_at(keyring, buyer) for buyer in (*ranking[:SHORTLIST], *victims)]
    if not any((fooled_by(recipe.run(images, secret), true_labels) > -TIE).any() for secret in (None, *leaders)):
        return Trace("not_adversarial", [], ranking, scores, p_case)
    return Trace("identified" if named else "inconclusive", named, ranking, scores, p_case)


def case_p_values(p_if_victim: Tensor, buyers: int, attempt: int = 1) -> Tensor:
    """Pay for every buyer, and for tracing again: attempts get 1/2, 1/6, 1/12... of the level, which sum to 1."""
    return (p_if_victim * buyers * attempt * (attempt + 1)).clamp(max=1)


def _check(exhibits: Sequence[Exhibit], classes: int, shape: tuple[int, ...]) -> None:
    if not exhibits:
        raise InvalidInput("a trace needs at least one image")
    for number, exhibit in enumerate(exhibits, 1):
        if exhibit.attacked_label == exhibit.true_label:
            raise InvalidInput(f"image {number}: the attacked label is the same as the true label")
        if not all(0 <= label < classes for label in (exhibit.true_label, exhibit.attacked_label or 0)):
            raise InvalidInput(f"image {number}: labels run from 0 to {classes - 1}")
        for pixels in (exhibit.image, exhibit.original):
            if pixels is not None and pixels.shape != shape:
                raise InvalidInput(f"image {number}: pixels must be shaped {shape}")
            if pixels is not None and not (pixels.is_floating_point() and 0 <= pixels.min() <= pixels.max() <= 1):
                raise InvalidInput(f"image {number}: pixels must be floats in [0, 1]")
