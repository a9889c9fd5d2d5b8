"""One exhibit as vectors in the space of keys. Nothing here may depend on any buyer's key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..copies import minmax, without
from ..recipe import Exhibit
from .features import Features
from .marks import Marks

# The label that an attack reached on its own copy is often not the unmarked classifier's first wrong one.
LABELS_TRIED = 4
# A label that trails by this much of the unmarked scores is e times less likely, down to the least share.
LABEL_DOUBT = 0.04
LEAST_LABEL_SHARE = 0.01
# An image that gets noticed may be the one in this many that happened to fool an innocent buyer's copy.
MOST_SELECTION = 100_000
# The chance of being fooled is worked out to first order. This stretch of the gap covers what that misses.
GAP_STRETCH = 1.25
# Exhibits whose vectors agree this closely are one exhibit.
REPEAT_COSINE = 0.9


@dataclass(frozen=True)
class Probe:
    """Vectors are shaped (labels, channels, key length). The channels are the bands, then the weights."""

    # Each of length 1, so that its product with a stranger's key is standard normal.
    vectors: Tensor
    # The same for what the attack changed, when the original is known.
    changes: Tensor | None
    # For each label: minus the log of its share of the error rate. The shares sum to 1.
    label_prices: Tensor
    # For each label: minus the log of the chance that a stranger's copy gives it.
    selection: Tensor
    # Times the tracer's key, these give its output before Tanh: for the true label, then for each tried.
    readouts: Tensor


def make_probe(
    exhibit: Exhibit, classifier: nn.Module, features: Features, marks: Marks, gains: Tensor, alpha: float
) -> Probe:
    true = exhibit.true_label

    def directions(image: Tensor, logits: Tensor, labels: list[int]) -> tuple[Tensor, Tensor]:
        seen = features(image[None])[0]
        readouts = torch.stack([seen.roll(label, -1) for label in (true, *labels)])
        weights = torch.stack([marks.direction(logits[label] - logits[true], seen.shape[-1]) for label in labels])
        return torch.cat([readouts[1:] - readouts[0], weights[:, None]], 1), readouts

    with marks.differentiable():
        logits = classifier(exhibit.image[None])[0]
        labels = _labels_to_try(logits.detach(), exhibit)
        vectors, readouts = directions(exhibit.image, logits, labels)
        changes = None
        if exhibit.original is not None:
            before, _ = directions(exhibit.original, classifier(exhibit.original[None])[0], labels)
            changes = _unit(vectors - before)

    selection = _selection(logits.detach(), labels, vectors.norm(dim=2) * gains, alpha)
    prices = _label_prices(logits.detach(), labels, reported=exhibit.attacked_label is not None)
    return Probe(_unit(vectors), changes, prices, selection, readouts * gains[:-1, None])


def distinct(probes: Sequence[Probe]) -> list[int]:
    """The positions of the probes that repeat no earlier one, or that add an original to it."""
    kept: list[int] = []
    for index, probe in enumerate(probes):
        twins = [other for other in kept if _alike(probes[other], probe)]
        if not twins:
            kept.append(index)
        elif probe.changes is not None and probes[twins[0]].changes is None:
            kept[kept.index(twins[0])] = index
    return kept


def _alike(first: Probe, second: Probe) -> bool:
    ours, theirs = (functional.normalize(probe.vectors.flatten(1), dim=1) for probe in (first, second))
    return bool((ours @ theirs.T).max() > REPEAT_COSINE)


def _unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1)


def _labels_to_try(logits: Tensor, exhibit: Exhibit) -> list[int]:
    count = min(LABELS_TRIED, len(logits) - 1)
    labels = without(logits, torch.tensor(exhibit.true_label)).topk(count).indices.tolist()
    # A reported label is what the victim's copy said, and the source's may have said another.
    if exhibit.attacked_label is not None:
        labels = [exhibit.attacked_label, *(label for label in labels if label != exhibit.attacked_label)]
    return labels[:count]


def _label_prices(logits: Tensor, labels: list[int], reported: bool) -> Tensor:
    shares = (minmax(logits[None])[0, labels].double() / LABEL_DOUBT).softmax(0) + LEAST_LABEL_SHARE
    # A reported label counts for as much as all that the scores say.
    shares[0] += reported
    return -(shares / shares.sum()).log()


def _selection(logits: Tensor, labels: list[int], spreads: Tensor, alpha: float) -> Tensor:
    reach = (logits.max() - logits.min()).clamp_min(1e-12)
    scores = minmax(logits[None])[0]
    rivals = without(scores.expand(len(labels), -1), torch.tensor(labels)).amax(1)
    gaps = rivals - scores[labels]
    by_weights = spreads[:, -1] / reach
    # Tanh can close at most 2 alpha of a gap, and less than its slope suggests on the way there.
    squashed = (gaps / (2 * alpha)).clamp(1e-6, 1 - 1e-6)
    by_tracer = alpha * spreads[:, :-1].norm(dim=1) * squashed / squashed.atanh()
    needed = torch.maximum(gaps * GAP_STRETCH, gaps / GAP_STRETCH) / torch.hypot(by_tracer, by_weights).clamp_min(1e-9)
    return (-torch.special.log_ndtr(-needed.double())).clamp(max=math.log(MOST_SELECTION))
