"""Images as vectors in the space of keys. Nothing here may depend on a candidate's key."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from ..copies import Predictor, minmax, reach_of, without
from ..evidence import Exhibit, Reading
from ..truth import beliefs
from .dol import Readouts
from .features import BANDS, Features
from .guesses import Guesses
from .marks import Marks

# A label that trails by this much of the unmarked scores is e times less likely, down to the least share.
LABEL_DOUBT = 0.04
LEAST_LABEL_SHARE = 0.01
# The same for a guess at a true label that was not given.
TRUTH_DOUBT = 0.15
# An image that gets noticed may be the one in this many that happened to fool an innocent buyer's copy.
MOST_SELECTION = 100_000
# The chance of being fooled is worked out to first order. This stretch of the gap covers what that misses.
GAP_STRETCH = 1.25
# Reading the weights' marks takes most of the time. A log skips it for an image that the deployment is known to have
# got right, if the true label leads by this much of the unmarked scores. A lead alone does not show that.
SAFE_LEAD = 0.3


@dataclass(frozen=True)
class Sighting:
    """One reading of one exhibit."""

    position: int
    exhibit: Exhibit
    number: int
    # That of the copy where the exhibit was found.
    answer: int | None

    @property
    def reading(self) -> Reading:
        return self.exhibit.readings[self.number]

    @property
    def said(self) -> int:
        """The label that the deployment gave, or -1 if that is not known."""
        label = self.answer if self.exhibit.attacked_label is None else self.exhibit.attacked_label
        return -1 if label is None else label

    @property
    def price(self) -> float:
        """The usual reading has half of the error rate, and the others share the rest."""
        others = len(self.exhibit.other_readings)
        return math.log(2 * (others if self.number else 1)) if others else 0


@dataclass(frozen=True)
class Probed:
    images: Guesses
    # The same rows, for what the attack changed, where the originals are known.
    changes: Guesses | None
    readouts: Readouts


@dataclass(frozen=True)
class Prober:
    unmarked_logits: Predictor
    features: Features
    marks: Marks
    gains: Tensor
    alpha: float
    least_reach: float | None

    def probe(self, sightings: Sequence[Sighting], labels_tried: int) -> Probed:
        """Either all of them have a true label or none has, and likewise an original."""
        said, first = torch.tensor([each.said for each in sightings]), sightings[0]
        images = torch.stack([each.reading.image for each in sightings])
        logits = self.unmarked_logits(images)
        scores = self._scores(logits)
        if first.exhibit.true_label is not None:
            truths = torch.tensor([[each.exhibit.true_label] for each in sightings])
            truth_shares = torch.ones(truths.shape)
        else:
            believed = beliefs(lambda pixels: self._scores(self.unmarked_logits(pixels)), images, scores)
            amounts, truths = believed.topk(min(2, labels_tried))
            truth_shares = _shares(amounts / TRUTH_DOUBT)
        labels, shares = _labels_to_try(scores, truths, said, labels_tried // truths.shape[1])
        against = truths.repeat_interleave(labels.shape[1] // truths.shape[1], 1)
        pairs = functional.one_hot(torch.stack([against, labels], 2), scores.shape[1]).float()
        bands, contrasts = self.features(images), pairs.diff(dim=2)[:, :, 0]
        is_near_boundary = (contrasts[:, 0] * scores).sum(1) > -SAFE_LEAD
        is_suspect = (said != truths[:, 0]) | is_near_boundary | (labels_tried > 1)
        vectors, changed = self._directions(images, bands, contrasts, is_suspect), None
        if first.reading.original is not None:
            originals = torch.stack([each.reading.original for each in sightings])  # type: ignore[misc]
            changed = vectors - self._directions(originals, self.features(originals), contrasts, is_suspect)
        prices = -(shares * truth_shares[..., None]).log().flatten(1) + torch.tensor(
            [[each.price] for each in sightings]
        )

        def column(values: list[int] | list[bool]) -> Tensor:
            return torch.tensor(values).repeat_interleave(labels.shape[1])

        spreads = vectors.norm(dim=3) * self.gains
        is_testable = column([each.answer is not None for each in sightings])
        answers = column([-1 if each.answer is None else each.answer for each in sightings])
        guesses = Guesses(
            exhibit=column([each.position for each in sightings]),
            reading=column([each.number for each in sightings]),
            way=column([zlib.crc32(each.reading.name.encode()) for each in sightings]),
            vectors=_unit(vectors),
            price=prices.flatten(),
            selection=self._selection(logits, labels, spreads).flatten(),
            is_likeliest=(torch.arange(labels.shape[1]) == 0).repeat(len(labels)),
            is_testable=is_testable,
            is_confirmed=is_testable & (labels.flatten() == answers),
        )
        changes = None
        if changed is not None:
            # Being right on the original and wrong on the image is rarer than being wrong, by an unknown amount.
            dearest, never = torch.full_like(guesses.price, math.log(MOST_SELECTION)), torch.zeros_like(is_testable)
            changes = replace(guesses, vectors=_unit(changed), selection=dearest, is_testable=never, is_confirmed=never)
        by_truth = read_by(bands * self.gains[:BANDS, None], pairs[:, :, 0]).reshape(len(guesses), -1)
        return Probed(guesses, changes, Readouts(by_truth, spreads.flatten(0, 1)[:, :BANDS]))

    def _directions(self, images: Tensor, bands: Tensor, contrasts: Tensor, is_suspect: Tensor) -> Tensor:
        """The keys that would raise each weighted sum of an image's scores: (images, contrasts, channels, length)."""
        weights = torch.zeros(*contrasts.shape[:2], len(self.marks.rows), bands.shape[-1])
        if is_suspect.any():
            weights[is_suspect] = self.marks.directions(images[is_suspect], contrasts[is_suspect])
        return torch.cat([read_by(bands, contrasts), weights], 2)

    def _scores(self, logits: Tensor) -> Tensor:
        return minmax(logits, self.least_reach)

    def _selection(self, logits: Tensor, labels: Tensor, spreads: Tensor) -> Tensor:
        scores, reach = self._scores(logits), reach_of(logits, self.least_reach)
        gaps = without(scores[:, None].expand(-1, labels.shape[1], -1), labels).amax(2) - scores.gather(1, labels)
        # Tanh can close at most 2 alpha of a gap, and less than its slope suggests on the way there.
        squashed = (gaps / (2 * self.alpha)).clamp(1e-6, 1 - 1e-6)
        by_tracer = self.alpha * spreads[..., :BANDS].norm(dim=2) * squashed / squashed.atanh()
        spread = torch.hypot(by_tracer, spreads[..., BANDS:].norm(dim=2) / reach).clamp_min(1e-9)
        needed = torch.maximum(gaps * GAP_STRETCH, gaps / GAP_STRETCH) / spread
        return (-torch.special.log_ndtr(-needed.double())).clamp(max=math.log(MOST_SELECTION))


def _labels_to_try(scores: Tensor, truths: Tensor, said: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """So many attacked labels for each true one, and their shares of its error rate."""
    # What was said is the victim's label, and the source's may have been another.
    is_said = torch.arange(scores.shape[1]) == said[:, None]
    order, scores = ((each[:, None].expand(-1, truths.shape[1], -1)) for each in (scores + 2 * is_said, scores))
    labels = without(order, truths).topk(min(count, scores.shape[2] - 1)).indices
    # It counts for as much as all that the scores say.
    return labels.flatten(1), _shares(scores.gather(2, labels) / LABEL_DOUBT, labels == said[:, None, None])


def _shares(logits: Tensor, extra: Tensor | int = 0) -> Tensor:
    return functional.normalize(logits.double().softmax(-1) + LEAST_LABEL_SHARE + extra, p=1, dim=-1)


def read_by(bands: Tensor, contrasts: Tensor) -> Tensor:
    """Class c reads the bands rotated by c places, so a weighted sum of classes reads their convolution."""
    length = bands.shape[-1]
    return torch.fft.irfft(torch.fft.rfft(bands)[:, None] * torch.fft.rfft(contrasts, length)[:, :, None], length)


def _unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1).flatten(0, 1).half()
