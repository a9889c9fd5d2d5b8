"""Which exhibits carry the evidence against a buyer who stands out."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from taggant.offers import STRAY_SHARE

from .guesses import Guesses
from .significance import Tests, surprise


def carriers(views: Sequence[Guesses], key: Tensor, summed: Tensor) -> dict[int, int]:
    """Their positions, each with the reading that held. If none stands out alone, the best of those `summed`."""
    best: dict[int, tuple[float, int]] = {}
    for view in views:
        surprises = surprise(Tests(view).products(key)[0]) - view.price - math.log(len(views))
        for exhibit, reading, amount in zip(
            *(x.tolist() for x in (view.exhibit, view.reading, surprises)), strict=True
        ):
            best[exhibit] = max(best.get(exhibit, (-math.inf, 0)), (amount, reading))
    p_values, order = (-torch.tensor([amount for amount, _ in best.values()])).exp().sort()
    # Benjamini and Hochberg's rule, with Storey's estimate of how many of the images are strays.
    strays = min(len(best), 2 * (1 + int((p_values > 0.5).sum())))
    passing = (p_values * strays <= STRAY_SHARE * torch.arange(1, len(best) + 1)).nonzero().flatten()
    if not len(passing):
        strongest = max(summed.tolist(), key=best.__getitem__)
        return {strongest: best[strongest][1]}
    exhibits = torch.tensor(list(best))[order[: int(passing[-1]) + 1]].sort().values.tolist()
    return {exhibit: best[exhibit][1] for exhibit in exhibits}
