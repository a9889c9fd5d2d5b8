"""How a short key meets a long vector. A recipe names its layout, so an entry here must never change."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Layout:
    """The product of a spread key with some values is that of the key with the folded values."""

    # A key as so many numbers.
    spread: Callable[[Tensor, int], Tensor]
    # The last axis, summed down to the length of a key.
    fold: Callable[[Tensor, int], Tensor]


def _repeat(key: Tensor, count: int) -> Tensor:
    return key.repeat(count // len(key) + 1)[:count]


def _sum_in_strides(values: Tensor, length: int) -> Tensor:
    # A copy runs this, and exporters want sizes that are plain numbers.
    strides = -(-(count := int(values.shape[-1])) // length)
    padded = functional.pad(values, (0, strides * length - count))
    return padded.reshape(*values.shape[:-1], strides, length).sum(values.dim() - 1)


LAYOUTS = {"repeating": Layout(_repeat, _sum_in_strides)}
