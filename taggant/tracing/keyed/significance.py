"""P-values for many keys at once.

Fix a set of exhibits and a label for each. In every channel, the key times the sum of their vectors, over
the length of that sum, is standard normal for a stranger's key, and the channels are independent. Each
buyer gets the set and the labels that suit it best, and pays for all the others by a union bound.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..recipe import MOST_DRAWS, Scores
from .probe import MOST_SELECTION, Probe

# Keys are weighed in pieces, so that the pairwise terms of a pooled case stay within this many numbers.
PIECE = 4_000_000


def weigh(probes: Sequence[Probe], keys: Tensor) -> Scores:
    """`keys` is shaped (buyers, channels, key length)."""
    views = [(torch.stack([p.vectors for p in probes]), torch.stack([p.selection for p in probes]))]
    changes = [p.changes for p in probes if p.changes is not None]
    if changes:
        # Being right on the original and wrong on the image is rarer than being wrong, by an unknown amount.
        dearest = torch.full((len(changes), len(changes[0])), math.log(MOST_SELECTION), dtype=torch.float64)
        views.append((torch.stack(changes), dearest))
    readouts = torch.stack([p.readouts for p in probes])

    pieces = []
    for piece in keys.split(max(1, PIECE // (len(probes) ** 2 * keys.shape[1]))):
        plain, if_victim, labels = zip(*(_best_pool(*view, piece) for view in views), strict=True)
        outputs = (piece[:, :-1].flatten(1) @ readouts.flatten(2).flatten(0, 1).T).tanh()
        outputs = outputs.unflatten(1, readouts.shape[:2])
        dol = (outputs.gather(2, labels[0][..., None] + 1)[..., 0] - outputs[..., 0]).mean(1)
        pieces.append((dol, torch.stack(plain).amax(0), torch.stack(if_victim).amax(0)))

    dol, plain_surprise, victim_surprise = (torch.cat(column) for column in zip(*pieces, strict=True))
    tries = math.log(len(views) * MOST_DRAWS)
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


def _best_pool(vectors: Tensor, selection: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each key's surprise, the same once selection is paid for, and its label for each exhibit."""
    exhibits, label_count, channels, _ = vectors.shape
    flat = vectors.flatten(0, 1)
    z = torch.stack([keys[:, channel] @ flat[:, channel].T for channel in range(channels)], -1)
    # In the same order as their surprises, which is all that is needed of them.
    alone = z.clamp_min(0).square().sum(-1).view(-1, exhibits, label_count)
    best, labels = alone.max(2)

    chosen = (labels + label_count * torch.arange(exhibits)).gather(1, best.argsort(1, descending=True))
    sums = z.gather(1, chosen[..., None].expand(-1, -1, channels)).cumsum(1)
    products = torch.einsum("icd,jcd->ijc", flat, flat)[chosen[:, :, None], chosen[:, None]]
    squared_lengths = products.cumsum(1).cumsum(2).diagonal(dim1=1, dim2=2).transpose(1, 2)
    # A floor on the length can only lower a score.
    pooled = surprise(sums / squared_lengths.clamp_min(1e-3).sqrt())
    choices = [exhibits * math.comb(exhibits, size) * label_count**size for size in range(1, exhibits + 1)]
    pooled -= torch.tensor([math.log(count) for count in choices], dtype=torch.float64)
    return pooled.amax(1), (pooled - selection.flatten()[chosen].cumsum(1)).amax(1), labels
