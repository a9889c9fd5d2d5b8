"""What a case owes for the results that were shown before it. A price is the log of a factor on the p-value."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

Secret = dict[str, Tensor]


@dataclass(frozen=True)
class Lead:
    """An earlier trace showed that a buyer's key leans this way."""

    direction: Tensor
    # For each of today's exhibits: whether it is newer than that trace, and so may have been made to suit it.
    is_followed_by: Tensor


@dataclass(frozen=True)
class History:
    # The times that this case has been traced, this one included.
    attempt: int = 1
    # How many earlier traces are paid for.
    asked_after: int = 0
    # The positions of exhibits that are like images which were scored before, and how many such images there are.
    seen: Sequence[int] = ()
    scored: int = 0
    # For bringing just those exhibits together, for trying any of them again, and for very many fruitless traces.
    gathering_price: float = 0
    retry_price: float = 0
    effort_price: float = 0
    leads_against: Callable[[Secret], list[Lead]] = field(default=lambda secret: [], repr=False, compare=False)

    def price_of_choosing(self, sizes: Sequence[int], among: int) -> Tensor:
        """For choosing so many of a case's exhibits, with the seen ones in it."""

        def price(size: int) -> float:
            step_by_step = self.gathering_price + log_choices(among, size)
            return self.retry_price + math.log(2) + min(step_by_step, log_choices(self.scored + among, size))

        return torch.tensor(list(map(price, sizes)), dtype=torch.float64)


def log_choices(among: int, size: int) -> float:
    return math.lgamma(among + 1) - math.lgamma(size + 1) - math.lgamma(among - size + 1)


def log_share(number: int) -> float:
    """The price of the shares 1/2, 1/6, 1/12..., which sum to 1."""
    return math.log(number * (number + 1))


def gathering_price(batches: Sequence[int], batch_sizes: Sequence[int]) -> float:
    """For taking one earlier image from each of `batches`. A batch is what one trace scored for the first time.

    Whole batches, and batches that follow one another, are cheap: that is how an honest case grows.
    """
    taken = Counter(batches)
    span = max(taken) - min(taken) + 1
    between = math.log(max(1, span - 1)) + log_choices(max(0, span - 2), max(0, len(taken) - 2))
    parts = sum(part_price(batch_sizes[batch], count) for batch, count in taken.items())
    return math.log(len(batch_sizes)) + log_share(span) + between + parts


def part_price(among: int, size: int) -> float:
    """For taking 1 or more of some things. Taking all has half of the error rate."""
    if size == among:
        return math.log(min(2, among))
    return math.log(2 * (among - 1)) + log_choices(among, size)
