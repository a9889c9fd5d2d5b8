"""What a leaked model tells of the key that it was made with. Nothing here may depend on a candidate's key."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import torch
from torch import Tensor
from torch.nn import functional

from ..recipe import Clue
from .features import BANDS
from .marks import LayerMark, Marks

# A tensor is taken for a layer if the unmarked weight makes up this share of its rows, and this many times what
# chance would give. The share is small, since a mark can be larger than the weight itself.
LEAST_LIKENESS = 0.05
CHANCE_MULTIPLE = 3
# A mark is read only along filters of at least this share of the average strength.
FAINT_FILTER = 0.01
# Probes ask mostly alike. What they ask is evened out down to this many times the average.
FAINT_QUESTION = 2.0
# Fine-tuning favours some classes. A class's favour is believed once it is seen in about so many answers.
CLASS_EVIDENCE = 3.0
PROBES_AT_ONCE = 1000
MEDIAN_NORMAL_SQUARE = 0.455


def clue_in_weights(marks: Marks, gains: Tensor, tensors: Sequence[Tensor]) -> Clue:
    """The tensors need no names, and each of their rows may have any scale and offset.

    So it makes no difference that a normalisation was folded in, or that they are quantised to integers.
    """
    by_size = defaultdict(list)
    for tensor in tensors:
        by_size[tensor.numel()].append(tensor)
    changes = {name: _change_of(weight, by_size[weight.numel()]) for name, weight in marks.weights.items()}
    rows = torch.zeros(BANDS + len(marks.rows), marks.key_length)
    for row, gain, mark in zip(rows[BANDS:], gains[BANDS:], marks.rows, strict=True):
        if pieces := [_key_in(layer, gain, changes[layer.name]).flatten() for layer in mark.layers]:
            row += mark.without_common(marks.layout.fold(torch.cat(pieces), marks.key_length))
    return Clue(_unit(rows), sum(each is not None for each in changes.values()), len(changes))


def _change_of(weight: Tensor, candidates: Sequence[Tensor]) -> Tensor | None:
    """What was added to this weight, if it is among them."""
    own = _centred(weight.flatten(1))
    best, likest = min(max(CHANCE_MULTIPLE / own.shape[1], LEAST_LIKENESS), 0.9), None
    for found in (rows for tensor in candidates for rows in _arrangements(tensor, weight.shape)):
        if (likeness := float((_unit(_centred(found)) * _unit(own)).sum(1).square().mean())) > best:
            best, likest = likeness, found
    if likest is None:
        return None
    scales = (_centred(likest) * own).sum(1, keepdim=True) / own.square().sum(1, keepdim=True)
    # A weight that was pruned tells nothing.
    return (_centred(likest) / scales - own).nan_to_num(0, 0, 0) * (likest != 0)


def _arrangements(tensor: Tensor, shape: torch.Size) -> Iterator[Tensor]:
    """Its rows, for each order of its axes that gives this shape, since libraries differ. Failing that, as they lie."""
    tensor, sides = tensor.squeeze(), [side for side in shape if side > 1]
    orders = permutations(range(len(sides))) if tensor.dim() == len(sides) else ()
    turned = [tensor.permute(order) for order in orders if [tensor.shape[axis] for axis in order] == sides]
    return (each.reshape(shape[0], -1).float().nan_to_num(0, 0, 0) for each in turned or [tensor])


def _key_in(layer: LayerMark, gain: Tensor, change: Tensor | None) -> Tensor:
    """An estimate of each of the layer's numbers, weighted by how little else has changed its filter and output."""
    if change is None:
        return torch.zeros_like(layer.scales)
    gram = (layer.filters @ layer.filters.T).double()
    gram.diagonal().add_(FAINT_FILTER * gram.diagonal().mean() + 1e-300)
    estimate = torch.linalg.solve(gram, (layer.filters @ change.T).double()).T / (gain * layer.scales)
    squares = estimate.nan_to_num_(0, 0, 0).square()
    # A key's own numbers have a variance of 1, and any excess is something else.
    by_filter = (squares.median(0).values / MEDIAN_NORMAL_SQUARE).clamp_min(1)
    by_output = (squares / by_filter).mean(1, keepdim=True).clamp_min(1)
    return (estimate / by_filter / by_output).nan_to_num(0, 0, 0).float()


@dataclass(frozen=True)
class KeyedProbes:
    """For each probe: the two classes that it lies between, and the key that would favour the first."""

    classes: Tensor
    # Shaped (probes, rows, key length), in half precision.
    vectors: Tensor

    def clue_in(self, answers: Tensor) -> Clue:
        """By ridge regression. An answer that is neither of the two classes is left out."""
        signs = -(self.classes == answers[:, None]).float().diff()[:, 0]
        usable, (rows, length) = signs.nonzero().flatten(), self.vectors.shape[1:]
        signs[usable] = _without_favour(signs[usable], self.classes[usable])
        moments, sums = torch.zeros(rows, length, length), torch.zeros(rows, length)
        for part in usable.split(PROBES_AT_ONCE):
            vectors = self.vectors[part].float().transpose(0, 1)
            moments.baddbmm_(vectors.mT, vectors)
            sums += signs[part] @ vectors
        moments += FAINT_QUESTION * max(1, len(usable) / length) * torch.eye(length)
        key = torch.cholesky_solve(sums[..., None], torch.linalg.cholesky(moments))[..., 0]
        return Clue(_unit(key), len(usable), len(answers))


def _without_favour(signs: Tensor, classes: Tensor) -> Tensor:
    """What is left of the answers once a constant for each class has explained what it can."""
    present, places = classes.unique(return_inverse=True)
    contrasts = torch.zeros(len(signs), len(present)).scatter_(1, places[:, :1], 1).scatter_(1, places[:, 1:], -1)
    moment = contrasts.T @ contrasts + CLASS_EVIDENCE * torch.eye(len(present))
    return signs - contrasts @ torch.linalg.solve(moment, signs @ contrasts)


def _centred(rows: Tensor) -> Tensor:
    return rows - rows.mean(1, keepdim=True)


def _unit(rows: Tensor) -> Tensor:
    """A row that has overflowed becomes zero, which favours nobody."""
    return functional.normalize(rows.nan_to_num(0, 0, 0), dim=1)
