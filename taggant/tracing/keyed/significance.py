"""P-values for many keys at once.

Fix a set of exhibits and a label for each. In every channel, the key times the sum of their vectors, over
the length of that sum, is standard normal for a stranger's key, and the channels are independent. Each
buyer gets the set and the labels that suit it best, and pays for all the others by a union bound.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..recipe import Scores
from .probe import MOST_SELECTION, Probe

# Keys are weighed in pieces, so that the pairwise terms of a pooled case stay within this many numbers.
PIECE = 4_000_000


def weigh(probes: Sequence[Probe], keys: Tensor, most_draws: int) -> Scores:
    """`keys` is shaped (buyers, channels, key length). Each is the first of `most_draws` to pass its checks."""
    views = [_View([(p.vectors, p.label_prices, p.selection) for p in probes])]
    # Being right on the original and wrong on the image is rarer than being wrong, by an unknown amount.
    dearest = torch.full_like(probes[0].selection, math.log(MOST_SELECTION))
    if changes := [(p.changes, p.label_prices, dearest) for p in probes if p.changes is not None]:
        views.append(_View(changes))
    readouts = torch.stack([p.readouts for p in probes])

    pieces = []
    for piece in keys.split(max(1, PIECE // (len(probes) ** 2 * keys.shape[1]))):
        plain, if_victim, labels = zip(*(view.surprises(piece) for view in views), strict=True)
        outputs = (piece[:, :-1].flatten(1) @ readouts.flatten(2).flatten(0, 1).T).tanh()
        outputs = outputs.unflatten(1, readouts.shape[:2])
        dol = (outputs.gather(2, labels[0][..., None] + 1)[..., 0] - outputs[..., 0]).mean(1)
        pieces.append((dol, torch.stack(plain).amax(0), torch.stack(if_victim).amax(0)))

    dol, plain_surprise, victim_surprise = (torch.cat(column) for column in zip(*pieces, strict=True))
    tries = math.log(len(views) * most_draws)
    return Scores(dol, plain_surprise, _p_value(plain_surprise - tries), _p_value(victim_surprise - tries))


def surprise(z: Tensor) -> Tensor:
    """Minus the log of the chance that independent standard normals, along the last axis, do as well.

    The statistic is the sum of squares of the positive ones. Its law is a binomial mixture of chi-squares.
    """
    channels = z.shape[-1]
    half = z.double().clamp_min(0).square().sum(-1) / 2
    # Each chi-square's tail without its factor exp(-half), which would underflow.
    tails = [torch.zeros_like(half), torch.special.erfcx(half.sqrt())]
    for degrees in range(channels - 1):
        tails.append(tails[degrees] + half ** (degrees / 2) / math.gamma(degrees / 2 + 1))
    mixture = torch.stack([math.comb(channels, degrees) * tail for degrees, tail in enumerate(tails)]).sum(0)
    return torch.where(half > 0, half - (mixture / 2**channels).log(), 0)


def _p_value(surprises: Tensor) -> Tensor:
    # The floor keeps a p-value from reading as exactly zero.
    return (-surprises).exp().clamp(1e-300, 1)


class _View:
    """One way to look at the exhibits: each has its vectors, its label prices and its prices of selection."""

    def __init__(self, exhibits: Sequence[tuple[Tensor, Tensor, Tensor]]) -> None:
        vectors, self.label_prices, self.selection = map(torch.stack, zip(*exhibits, strict=True))
        self.vectors = vectors.flatten(0, 1)
        self.products = torch.einsum("icd,jcd->ijc", self.vectors, self.vectors)

    def surprises(self, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each key's surprise, the same once selection is paid for, and its label for each exhibit."""
        z = torch.stack([keys[:, channel] @ self.vectors[:, channel].T for channel in range(keys.shape[1])], -1)
        plain, labels = self._best_pool(z, self.label_prices)
        if_victim, _ = self._best_pool(z, self.label_prices + self.selection)
        return torch.maximum(plain, if_victim), if_victim, labels

    def _best_pool(self, z: Tensor, prices: Tensor) -> tuple[Tensor, Tensor]:
        exhibits, label_count = prices.shape
        # Only a guide to the search, so the leading term of a surprise will do.
        best, labels = (z.clamp_min(0).square().sum(-1).unflatten(1, prices.shape) / 2 - prices).max(2)

        chosen = (labels + label_count * torch.arange(exhibits)).gather(1, best.argsort(1, descending=True))
        sums = z.gather(1, chosen[..., None].expand(-1, -1, z.shape[-1])).cumsum(1)
        products = self.products[chosen[:, :, None], chosen[:, None]]
        squared_lengths = products.cumsum(1).cumsum(2).diagonal(dim1=1, dim2=2).transpose(1, 2)
        # A floor on the length can only lower a score.
        pooled = surprise(sums / squared_lengths.clamp_min(1e-3).sqrt())
        subsets = [math.log(exhibits * math.comb(exhibits, size)) for size in range(1, exhibits + 1)]
        paid = prices.flatten()[chosen].cumsum(1) + torch.tensor(subsets, dtype=torch.float64)
        return (pooled - paid).amax(1), labels
