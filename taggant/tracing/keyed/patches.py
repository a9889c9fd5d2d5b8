"""The directions in which natural images hardly vary. Marks placed there cost little and draw attacks."""

import torch
from torch import Tensor


class PatchMoments:
    """The running second moment of row vectors."""

    def __init__(self, size: int) -> None:
        self.total = torch.zeros(size, size, dtype=torch.float64)
        self.count = 0

    def add(self, rows: Tensor) -> None:
        # Double precision: the quietest directions are a millionth of the loudest.
        rows = rows[:: max(1, len(rows) // 8000) | 1].double()
        self.total += rows.T @ rows
        self.count += len(rows)

    @property
    def matrix(self) -> Tensor:
        return self.total / self.count


def inverse_power(moment: Tensor, power: float, floor: float) -> Tensor:
    values, vectors = torch.linalg.eigh(moment)
    return (vectors * (values.clamp_min(0) + floor) ** -power) @ vectors.T


def as_rows(unfolded: Tensor) -> Tensor:
    return unfolded.transpose(1, 2).flatten(0, 1)
