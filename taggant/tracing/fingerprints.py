"""Recognise an image that has been saved again or slightly changed."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from .dct import dct_basis

# Fingerprints are stored, so the way that they are made must never change.
SIDE = 16
LENGTH = SIDE * SIDE
# Parts are stored as whole numbers of this length.
SCALE = 400
# The cosines from which two images are alike: for the outline, and for each band that a key reads.
ALIKE_OUTLINE = 0.93
ALIKE_BAND = 0.55
PRODUCTS_AT_ONCE = 2**23


def fingerprints_of(images: Tensor, bands: Tensor) -> Tensor:
    """Shaped (N, parts, LENGTH): a coarse outline, which outlasts any JPEG, and then a sample of each band."""
    basis, frequencies = torch.from_numpy(dct_basis(SIDE)), torch.arange(float(SIDE))
    radius = torch.hypot(frequencies[:, None], frequencies)
    small = functional.adaptive_avg_pool2d(images.mean(1), SIDE)
    # Evened out, or all images with a bright sky would be alike.
    outline = ((basis @ small @ basis.T) * radius.sqrt() * (radius < 0.75 * SIDE)).flatten(1)
    parts = torch.cat([(outline.sign() * outline.abs().sqrt())[:, None], _sample(bands)], 1)
    return (SCALE * functional.normalize(parts, dim=2)).round().clamp(-127, 127).to(torch.int8)


def _sample(bands: Tensor) -> Tensor:
    return functional.pad(bands, (0, -bands.shape[2] % LENGTH)).unflatten(2, (-1, LENGTH)).sum(2)


def alike_pairs(ours: Tensor, theirs: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Piece by piece: the positions in each of the pairs that are alike, and by how much they pass the mark."""
    marks = SCALE**2 * torch.tensor([ALIKE_OUTLINE] + [ALIKE_BAND] * (ours.shape[1] - 1))
    scaled, step = ours.transpose(0, 1) / marks[:, None, None], max(1, PRODUCTS_AT_ONCE // ours[:, :, 0].numel())
    for start in range(0, len(theirs), step):
        # A shifted image turns some bands over, and a key's score with them.
        likeness = (scaled @ theirs[start : start + step].float().permute(1, 2, 0)).abs_().amax(0)
        mine, other = (likeness > 1).nonzero().T
        yield mine, other + start, likeness[mine, other]
