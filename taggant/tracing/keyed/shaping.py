"""Where in the weights the marks go, from the seller's samples and from attacks on the unmarked classifier.

The quiet mark lies in the first layers, in directions that natural images hardly excite. It draws a plain attack at
almost no cost, and a buyer can filter it out. The deep mark lies in every layer, in directions that the classifier
needs and that attacks made to transfer change. Filtering it out costs accuracy.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from taggant.progress import Progress, part_of

from .. import torchscript
from ..copies import as_pixels, batches, predict, without
from ..transfer import transfer
from .layers import Moment, Pass, Use, layers_of, some_rows
from .layout import LAYOUTS, Layout
from .marks import LayerMark, Mark, Marks

# The quiet mark's strength in each of its layers. Directions under this share of the average variance are favoured
# no further: they may simply be dead.
QUIET_LAYERS = (1, 0.4)
QUIET_FLOOR = 1e-4
# The same for the deep mark, which also fades out under the second share, where filtering is free.
DEEP_FLOOR = 0.03
DEEP_CUT = 0.05
# It keeps so many of the directions that attacks change most, each by this power of that change.
DEEP_FILTERS = 128
CHANGE_POWER = 0.3
# A layer's effect on the answers falls by this power of its depth: early layers trace best for their cost.
DEPTH_POWER = 0.5
# A layer that hardly matters would get noise enough to make it matter. It gets at most this many times the usual.
MOST_BOOST = 3
# A wider layer's inputs are folded down to this many, or their moments would take minutes.
MOST_INPUTS = 1152
ATTACK_STEPS = 10
# Every layer's patches are held at once, for a batch of at most so many pixels.
HELD_PIXELS = 4 * 256 * 256
# The common directions that are left out: of attacks, and for each natural image that was looked at.
COMMON_TO_ATTACKS = 2
COMMON_A_SAMPLE = 1 / 6
FOLDING = LAYOUTS["repeating"]


@dataclass(frozen=True)
class Examples:
    """Images, and for each the weights that turn its logits into the lead of one class over another."""

    images: Tensor
    contrasts: Tensor

    @classmethod
    def of(cls, images: Tensor, logits: Tensor, against: Tensor) -> "Examples":
        rivals, classes = without(logits, against).argmax(1), logits.shape[1]
        return cls(images, (functional.one_hot(rivals, classes) - functional.one_hot(against, classes)).float())

    def batches(self, takes_batches: bool) -> Iterator[tuple[Tensor, Tensor]]:
        held = max(1, HELD_PIXELS // self.images[0, 0].numel())
        size = min(held, len(batches(self.images)[0])) if takes_batches else 1
        return zip(self.images.split(size), self.contrasts.split(size), strict=True)


def fit_marks(
    classifier: nn.Module,
    samples: Tensor,
    doubtful: Examples,
    attacks: int,
    layout: Layout,
    length: int,
    progress: Progress,
) -> Marks:
    """The quiet mark and the deep one, of any strength. `doubtful` are the samples whose answers marks may change."""
    weights, takes_batches = layers_of(classifier, samples[0])
    none = torch.zeros(0, length)
    marks = Marks(classifier, weights, [Mark([], none)] * 2, layout, length, takes_batches)
    if not weights:
        return marks
    originals = as_pixels(samples[:attacks])
    attacked = _attacked(classifier, originals, part_of(progress, 0, 2))
    moments, sizes = _input_moments(marks, samples)
    changes = _change_moments(marks, originals, attacked)
    progress(0.7)

    def layer(name: str, row: str, filters: Tensor, strength: float = 1) -> LayerMark:
        """A standard normal key changes each output by its own size."""
        filters = filters / ((filters @ moments[name]) * filters).sum().sqrt().clamp_min(1e-30)
        wide = torch.stack([FOLDING.spread(each, weights[name][0].numel()) for each in filters.float()])
        return LayerMark(name, strength * sizes[name][:, None] * _signs(weights[name], row, len(wide)), wide)

    quiet = [
        layer(name, "quiet", _whitening(moments[name], QUIET_FLOOR, 0), strength)
        for name, strength in zip(weights, QUIET_LAYERS, strict=False)
    ]
    deep = [layer(name, "deep", _deep_filters(moments[name], changes[name])) for name in weights]
    progress(0.8)
    deep = _balanced(replace(marks, rows=[Mark(deep, none)]), doubtful)
    common = _common(replace(marks, rows=[Mark(deep, none)]), doubtful, attacked)
    progress(1)
    return replace(marks, rows=[Mark(quiet, none), Mark(deep, common)])


def _attacked(classifier: nn.Module, originals: Tensor, progress: Progress) -> Examples:
    """Every other few of them with blurred gradients."""
    labels, random, found = predict(classifier, originals).argmax(1), np.random.default_rng(0), []
    parts = torch.arange(len(originals)).split(min(len(batches(originals)[0]), max(1, len(originals) // 8)))
    for number, part in enumerate(parts):
        with torch.enable_grad(), torchscript.unoptimised():
            found.append(transfer(classifier, originals[part], labels[part], ATTACK_STEPS, random, number % 2 == 0))
        progress((number + 1) / len(parts))
    return Examples.of(images := torch.cat(found), predict(classifier, images), labels)


def _narrowed(patches: Tensor) -> Tensor:
    return patches if patches.shape[2] <= MOST_INPUTS else FOLDING.fold(patches.mT, MOST_INPUTS).mT


def _input_moments(marks: Marks, samples: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """For each layer, the second moment of its patches, and the size of each of its outputs."""
    moments: dict[str, Moment] = defaultdict(Moment)
    squares: dict[str, list[Tensor]] = defaultdict(list)

    def read(name: str, use: Use) -> None:
        moments[name].add(_narrowed(patches := use.patches()))
        squares[name].append((some_rows(patches, 500) @ use.weight.flatten(1).T).square().mean(0))

    for batch in batches(samples):
        # Which image a patch belongs to does not matter here.
        Pass(marks.classifier, marks.weights, batch, lambda name, use: read(name, replace(use, images=1)))
    sizes = {name: torch.stack(each).mean(0).sqrt() for name, each in squares.items()}
    return {name: moment.matrix for name, moment in moments.items()}, sizes


def _change_moments(marks: Marks, originals: Tensor, attacked: Examples) -> dict[str, Tensor]:
    """The second moment of what attacks change in each layer's patches, where that matters to the answer."""
    moments: dict[str, Moment] = defaultdict(Moment)
    done = 0
    for images, contrasts in attacked.batches(marks.takes_batches):
        before, after = (
            Pass(marks.classifier, marks.weights, each, lambda _, use: _narrowed(use.patches()))
            for each in (originals[done : done + len(images)], images)
        )
        done += len(images)
        for name, uses in after.back(contrasts).items():
            for (patches, upstream), (_, earlier) in zip(uses, before.uses[name], strict=True):
                energy = upstream.square().sum(2, keepdim=True)
                shares = energy / energy.sum((1, 3), keepdim=True).clamp_min(1e-30)
                moments[name].add((patches - earlier) * shares.sqrt())
    return {name: moment.matrix for name, moment in moments.items()}


def _whitening(moment: Tensor, floor: float, cut: float) -> Tensor:
    values, vectors = torch.linalg.eigh(moment)
    shares = values.clamp_min(1e-30) / values.mean().clamp_min(1e-30)
    return (vectors * (shares + floor).rsqrt() * shares / (shares + cut)) @ vectors.T


def _deep_filters(moment: Tensor, change: Tensor) -> Tensor:
    whitening = _whitening(moment, DEEP_FLOOR, DEEP_CUT)
    values, vectors = torch.linalg.eigh(whitening @ change @ whitening)
    return (vectors * values.clamp_min(0) ** CHANGE_POWER).T[-DEEP_FILTERS:] @ whitening


def _signs(weight: Tensor, row: str, filters: int) -> Tensor:
    """As secret as the unmarked weight, which no buyer has."""
    digest = hashlib.sha256(row.encode() + weight.detach().contiguous().numpy().tobytes()).digest()
    return torch.from_numpy(np.random.default_rng(list(digest)).choice([-1, 1], (len(weight), filters)))


def _balanced(marks: Marks, doubtful: Examples) -> list[LayerMark]:
    """The layers of its one mark, each with its share of the effect on the answers."""
    (mark,), some = marks.rows, len(doubtful.images) // 4 + 1
    squares = torch.zeros(len(mark.layers))
    for images, contrasts in Examples(doubtful.images[:some], doubtful.contrasts[:some]).batches(marks.takes_batches):
        squares += torch.stack([each[0].square().sum() for *_, each in marks.gradients(images, contrasts[:, None])])
    factors = torch.arange(len(squares)).clamp_min(1) ** -DEPTH_POWER * squares.clamp_min(1e-30).rsqrt()
    factors = (factors / factors.median()).clamp(max=MOST_BOOST)
    return [replace(layer, scales=layer.scales * factor) for layer, factor in zip(mark.layers, factors, strict=True)]


def _common(marks: Marks, doubtful: Examples, attacked: Examples) -> Tensor:
    leading = []
    for examples, count in ((attacked, COMMON_TO_ATTACKS), (doubtful, int(COMMON_A_SAMPLE * len(doubtful.images)))):
        parts = examples.batches(marks.takes_batches)
        vectors = torch.cat([marks.directions(images, contrasts[:, None])[:, 0, 0] for images, contrasts in parts])
        leading.append(torch.linalg.svd(functional.normalize(vectors), full_matrices=False).Vh[:count])
    return torch.linalg.qr(torch.cat(leading).T).Q.T.contiguous()
