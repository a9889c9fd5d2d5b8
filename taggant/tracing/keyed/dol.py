"""The paper's difference of logits for every key, from the products that scoring has worked out already."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .features import BANDS
from .guesses import Guesses
from .significance import Tests


@dataclass(frozen=True)
class Readouts:
    """For some rows of guesses, what gives a key's tracer's outputs before Tanh."""

    # Times the key's bands, the output for the true label.
    truths: Tensor
    # Times the key's products with the row's vectors, how far the output for the row's label is above that.
    lengths: Tensor

    @classmethod
    def joined(cls, parts: list["Readouts"]) -> "Readouts":
        return cls(torch.cat([each.truths for each in parts]), torch.cat([each.lengths for each in parts]))

    def rows(self, which: Tensor) -> "Readouts":
        return Readouts(self.truths[which], self.lengths[which])


class Dol:
    """Each key's mean over the exhibits that have readouts, with the guess that suits it best."""

    def __init__(self, guesses: Guesses, readouts: Readouts) -> None:
        self._tests, self._lengths = Tests(guesses.rows(torch.arange(len(readouts.lengths)))), readouts.lengths
        self._truths, self._places = readouts.truths.unique_consecutive(dim=0, return_inverse=True)

    def __call__(self, keys: Tensor, products: Tensor) -> Tensor:
        z, truths = products[:, : len(self._lengths)], (keys[:, :BANDS].flatten(1) @ self._truths.T)[:, self._places]
        differences = (truths + (z[..., :BANDS] * self._lengths).sum(2)).tanh() - truths.tanh()
        return differences.gather(1, self._tests.best_rows(z, self._tests.guesses.price)[1]).mean(1)
