"""The evidence of a case as a table of vectors in the space of keys."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

# Exhibits whose vectors agree this closely are one exhibit. So many numbers of each are enough to tell.
REPEAT_COSINE = 0.9
COMPARED = 256
COMPARED_AT_ONCE = 500


@dataclass(frozen=True)
class Guesses:
    """A row for each guess at what an attack did: to which exhibit, read in which way, and toward which label."""

    # In order.
    exhibit: Tensor
    # Its position among the exhibit's readings, and a number that is the same for all readings of one name.
    reading: Tensor
    way: Tensor
    # Shaped (rows, channels, key length), in half precision. The channels are the bands, then the marks.
    # Each has length 1, so that its product with a stranger's key is standard normal.
    vectors: Tensor
    # Minus the log of the row's share of its exhibit's error rate.
    price: Tensor
    # Minus the log of the chance that a stranger's copy gives the label.
    selection: Tensor
    # The one label of its reading that goes into a pool of all the exhibits.
    is_likeliest: Tensor
    # Whether the copy where the exhibit was found has been asked, and whether it gives this label.
    is_testable: Tensor
    is_confirmed: Tensor

    def __len__(self) -> int:
        return len(self.exhibit)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def rows(self, which: Tensor) -> Self:
        return type(self)(*(getattr(self, column.name)[which] for column in fields(self)))

    def of_exhibits(self, positions: Tensor) -> Self:
        wanted = torch.isin(self.exhibit, positions)
        return self if wanted.all() else self.rows(wanted)


def first_of_repeats(guesses: Guesses, rank: Tensor) -> Tensor:
    """For each exhibit, the one that stands for it: itself, or one that it repeats and that has a lower `rank`."""
    usual = (guesses.is_likeliest & (guesses.reading == 0)).nonzero().flatten()
    whole = guesses.vectors.flatten(1)
    sketches = functional.normalize(whole[:, :: max(1, whole.shape[1] // COMPARED)][usual].float(), dim=1)
    order = rank.argsort(stable=True)
    sketches, firsts = sketches[order], torch.arange(len(order))
    for start in range(0, len(order), COMPARED_AT_ONCE):
        end = start + COMPARED_AT_ONCE
        is_alike = (sketches[start:end] @ sketches[:end].T > REPEAT_COSINE).tril(start - 1)
        for row in is_alike.any(1).nonzero().flatten().tolist():
            firsts[start + row] = firsts[is_alike[row].byte().argmax()]
    return torch.empty_like(order).scatter_(0, order, order[firsts])
