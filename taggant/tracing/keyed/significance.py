"""The tests of one table of guesses, for many keys at once.

Fix a set of exhibits and a guess for each. In every channel, the key times the sum of their vectors, over the
length of that sum, is standard normal for a stranger's key, and the channels are independent. Half of the error
rate goes to pools of all the exhibits, which leave no choice to pay for. The other half lets each buyer have the
exhibits and guesses that suit it best, and pays for all the others by a union bound.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..history import log_choices, log_share
from .features import BANDS
from .guesses import Guesses

# More exhibits than this are only ever pooled all together.
LARGEST_SUBSET = 64
# A key's subsets are summed only if they would be this surprising were their vectors at right angles.
PROMISING = 2.0
# Numbers in any one step of the work.
PIECE = 2**22
# So many keys stay in a processor's cache while all their channels are read.
CACHED_KEYS = 256
# A buyer where exhibits were found may instead be their source, or be biased by them as another victim would be.
# Past this surprise its copy's answers waive nothing.
MOST_SUSPICION = 7.0


@dataclass(frozen=True)
class Pool:
    rows: Tensor
    price: float
    # For the chance that a victim was selected: either the charges of its rows, or the price of waiving them.
    victim_price: float


@dataclass(frozen=True)
class Surprises:
    """Shaped (keys, tests): subsets of each size, and then pools. The choice of exhibits is not yet paid for."""

    plain: Tensor
    if_victim: Tensor
    # The rows of each key's largest subset, best first.
    leading_rows: Tensor
    # Shaped (keys, rows, channels).
    products: Tensor


class Tests:
    def __init__(self, guesses: Guesses, suspicion: float = math.inf) -> None:
        self.guesses = guesses
        counts = guesses.exhibit.unique_consecutive(return_counts=True)[1]
        self.count, places = len(counts), torch.arange(int(counts.max()))
        # Each exhibit's rows, padded with its last.
        self._slots = (counts.cumsum(0) - counts)[:, None] + places.minimum(counts[:, None] - 1)
        largest = min(self.count, LARGEST_SUBSET)
        self.pools = self._pools(suspicion) if self.count > 1 else []
        self._pooled = [pooled_vector(guesses, pool.rows) for pool in self.pools]
        self._subset_price = math.log(largest * (2 if self.pools else 1))
        # How many exhibits each test chooses, and the price of that if none has been scored before.
        self.sizes = [*range(1, largest + 1), *[self.count] * len(self.pools)]
        self.choice_prices = torch.tensor([log_choices(self.count, size) for size in self.sizes], dtype=torch.float64)
        self._largest = largest

    def _pools(self, suspicion: float) -> list[Pool]:
        pools, ways = [], whole_pools(self.guesses)
        for rows in ways:
            confirmed, tested = rows[self.guesses.is_confirmed[rows]], int(self.guesses.is_testable[rows].sum())
            is_waived = len(confirmed) > 1 and suspicion < MOST_SUSPICION
            price = math.log(2 * len(ways) * (1 + is_waived))
            pools.append(Pool(rows, price, float(self.guesses.selection[rows].sum())))
            if is_waived:
                # If another buyer was the victim, the stated one is fooled as seldom as that other one was selected,
                # and the two chances cancel. So only the images that fail to fool it are paid for.
                misses = tested - len(confirmed)
                pools.append(Pool(confirmed, price, suspicion + log_choices(tested, misses) + log_share(misses + 1)))
        return pools

    def products(self, keys: Tensor) -> Tensor:
        """Shaped (keys, rows, channels)."""
        parts = self.guesses.vectors.split(max(1, PIECE // keys[0].numel()))
        return torch.cat([products_of(keys, part.float()) for part in parts], 1)

    def run(self, keys: Tensor) -> Surprises:
        z = self.products(keys)
        plain, leading_rows = self._subsets(keys, z, self.guesses.price)
        if_victim = self._subsets(keys, z, self.guesses.price + self.guesses.selection)[0]
        plain = torch.maximum(plain, if_victim)
        if self.pools:
            prices, victim_prices = torch.tensor([(pool.price, pool.victim_price) for pool in self.pools]).T
            pooled = surprise(products_of(keys, torch.stack(self._pooled))) - prices
            plain, if_victim = torch.cat([plain, pooled], 1), torch.cat([if_victim, pooled - victim_prices], 1)
        return Surprises(plain, if_victim, leading_rows, z)

    def rows_of(self, surprises: Surprises, test: int) -> Tensor:
        """What one test summed for the first key."""
        return surprises.leading_rows[0, : test + 1] if test < self._largest else self.pools[test - self._largest].rows

    def best_rows(self, z: Tensor, prices: Tensor) -> tuple[Tensor, Tensor]:
        """For each key and exhibit, what its best row gains, and that row."""
        # Only a guide to the search, so the leading term of a surprise will do.
        gains, places = (z.clamp_min(0).square().sum(-1) / 2 - prices.float())[:, self._slots].max(2)
        return gains, self._slots[torch.arange(self.count), places]

    def _subsets(self, keys: Tensor, z: Tensor, prices: Tensor) -> tuple[Tensor, Tensor]:
        gains, best_rows = self.best_rows(z, prices)
        rows = best_rows.gather(1, gains.topk(self._largest).indices)
        sums = z.gather(1, rows[..., None].expand(-1, -1, z.shape[-1])).cumsum(1)
        paid = prices[rows].cumsum(1) + self._subset_price
        hoped = surprise(sums / torch.arange(1, self._largest + 1).sqrt()[:, None]) - paid
        found = torch.full_like(hoped, -math.inf)
        found[:, 0] = hoped[:, 0]
        is_promising = ((hoped - self.choice_prices[: self._largest])[:, 1:] > PROMISING).any(1)
        for some in is_promising.nonzero().flatten().split(max(1, PIECE // (self._largest * keys[0].numel()))):
            # A floor on the length can only lower a score.
            lengths = self.guesses.vectors[rows[some]].float().cumsum(1).norm(dim=3).clamp_min(0.03)
            found[some] = surprise(sums[some] / lengths) - paid[some]
        return found, rows


def whole_pools(guesses: Guesses) -> list[Tensor]:
    """For each way of reading, one row of every exhibit. One that has no such reading is read as usual."""
    likeliest = guesses.is_likeliest.nonzero().flatten()
    exhibits, ways, is_usual = guesses.exhibit[likeliest], guesses.way[likeliest], guesses.reading[likeliest] == 0
    return [
        likeliest[(ways == way) | (is_usual & ~torch.isin(exhibits, exhibits[ways == way]))] for way in ways.unique()
    ]


def pooled_vector(guesses: Guesses, rows: Tensor) -> Tensor:
    total = torch.zeros(guesses.vectors.shape[1:])
    for part in rows.split(max(1, PIECE // total.numel())):
        total += guesses.vectors[part].float().sum(0)
    return functional.normalize(total, dim=-1)


def products_of(keys: Tensor, vectors: Tensor) -> Tensor:
    """Shaped (keys, vectors, channels)."""
    parts = [vectors.transpose(0, 1) @ some.permute(1, 2, 0) for some in keys.split(CACHED_KEYS)]
    return torch.cat(parts, 2).permute(2, 1, 0).contiguous()


def surprise(z: Tensor) -> Tensor:
    """Minus the log of a p-value for a key's channels, which lie along the last axis.

    A buyer may have cut the tracer off, and filtered the quiet mark out too. Channels that are gone would only
    dilute the rest, so those cases share half of the error rate.
    """
    firsts = range(BANDS, z.shape[-1])
    best = channels_surprise(z) - math.log(2 if firsts else 1)
    for first in firsts:
        best = best.maximum(channels_surprise(z[..., first:]) - math.log(2 * len(firsts)))
    return best.clamp_min(0)


def channels_surprise(z: Tensor) -> Tensor:
    """Minus the log of the chance that independent standard normals, along the last axis, do as well.

    The statistic is the sum of squares of the positive ones. Its law is a binomial mixture of chi-squares.
    """
    channels = z.shape[-1]
    half = z.double().clamp_min(0).square().sum(-1) / 2
    # Each chi-square's tail without its factor exp(-half), which would underflow.
    tails = [torch.zeros_like(half), torch.special.erfcx(half.sqrt())]
    for degrees in range(channels - 1):
        tails.append(tails[degrees] + half ** (degrees / 2) / math.gamma(degrees / 2 + 1))
    mixture = torch.stack([math.comb(channels, degrees) * tail for degrees, tail in enumerate(tails)]).sum(0)
    return torch.where(half > 0, half - (mixture / 2**channels).log(), 0)
