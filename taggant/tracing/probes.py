"""Images that the unmarked classifier cannot decide on, so that a copy's marks decide. No secret takes part."""

import numpy as np
import torch
from torch import Tensor

from taggant.errors import InvalidInput
from taggant.progress import Progress, no_progress

from .copies import as_pixels, batches, fooled_by
from .recipe import Recipe

# A probe's two best classes differ by at most this share of a sample's usual lead. Marks move them four times as far.
TIE = 0.03
SEARCH_STEPS = 8
# Noise makes each probe ask something new, even of few samples.
NOISE = 0.02
MOST_SAMPLES = 1000
# Searches for each probe that is wanted, before giving up.
MOST_SEARCHES = 10


def make_probes(
    recipe: Recipe,
    samples: Tensor,
    count: int,
    random: np.random.Generator | None = None,
    progress: Progress = no_progress,
) -> Tensor:
    """Noisy blends of two samples, as uint8. Only experiments pass `random`."""
    random = random or np.random.default_rng()
    samples = samples[torch.from_numpy(random.permutation(len(samples))[: min(MOST_SAMPLES, 20 + count // 4)])]
    scores = recipe.run(samples)
    classes, tie = scores.argmax(1), TIE * -scores.topk(2).values.diff().median().item()
    pairs = (classes[:, None] != classes).nonzero()
    found, searches, at_once = [samples[:0].byte()], 0, 4 * len(batches(samples)[0])
    while missing := count - sum(map(len, found)):
        if not len(pairs) or searches > MOST_SEARCHES * count:
            raise InvalidInput("no probes can be made: blends of this model's samples do not lie between two classes")
        ends = pairs[random.integers(len(pairs), size=min(at_once, missing))]
        noise = NOISE * torch.from_numpy(random.standard_normal((len(ends), 1, *samples.shape[1:]), np.float32))
        found.append(_ties(recipe, as_pixels(samples[ends]) + noise, scores[ends], tie))
        searches += len(ends)
        progress(1 - missing / count)
    return torch.cat(found)


def _ties(recipe: Recipe, ends: Tensor, scores: Tensor, tie: float) -> Tensor:
    """The ties that are found between each pair of images, by Anderson and Björck's rule of false position.

    `scores` need only be near those of the images.
    """
    first, found = scores[:, 0].argmax(1), []
    # For each pair: a share of the second image, and the margin there. The two lie on either side of a tie.
    earlier, latest = (
        torch.stack([torch.full((len(ends),), float(end)), fooled_by(scores[:, end], first)], 1) for end in (0, 1)
    )
    for _ in range(SEARCH_STEPS):
        share = torch.lerp(earlier[:, 0], latest[:, 0], earlier[:, 1] / (earlier[:, 1] - latest[:, 1]))
        blends = (255 * torch.lerp(ends[:, 0], ends[:, 1], share.view(-1, 1, 1, 1))).round().clamp(0, 255).byte()
        margin = fooled_by(recipe.run(blends), first)
        found.append(blends[is_tie := margin.abs() <= tie])
        gain = 1 - margin / latest[:, 1]
        earlier[:, 1] *= torch.where(gain > 0, gain, 0.5).clamp_min(0.3)
        earlier, latest = torch.where(gain[:, None] > 1, latest, earlier), torch.stack([share, margin], 1)
        ends, first, earlier, latest = (each[~is_tie] for each in (ends, first, earlier, latest))
        if not len(ends):
            break
    return torch.cat(found)
