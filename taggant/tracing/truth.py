"""Guess what a suspect image really shows, without any buyer's secret."""

from torch import Tensor
from torch.nn import functional

from .copies import Predictor

# An image is shifted by one part in this many of its side.
SHIFT = 32
# A true label is doubted if so many others are likelier.
LIKELY_LABELS = 3


def beliefs(run: Predictor, images: Tensor, scores: Tensor) -> Tensor:
    """For each class, how much the image seems to be of it. `scores` are what `run` gives the images as they are.

    A shift undoes part of an attack and none of a picture, so the scores are followed as far again.
    """
    down, across = (max(1, side // SHIFT) for side in images.shape[2:])
    shifted = functional.pad(images, (across, 0, down, 0), mode="replicate")[:, :, :-down, :-across]
    return 2 * run(shifted) - scores


def unlikely_labels(run: Predictor, images: Tensor) -> Tensor:
    """For each image and class: whether it looks like a slip as the true label."""
    believed = beliefs(run, images, scores := run(images))
    ranks = believed.argsort(1, descending=True).argsort(1)
    # The commonest slip is to give what the fooled model said, which loses ground once the attack is disturbed.
    return (ranks >= LIKELY_LABELS) | ((ranks > 0) & (believed <= scores))
