"""The arithmetic of p-values, on made-up vectors."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn import functional

from taggant.tracing.history import History, gathering_price
from taggant.tracing.keyed.guesses import Guesses
from taggant.tracing.keyed.significance import channels_surprise, surprise
from taggant.tracing.keyed.weighing import Weighing

LABELS, CHANNELS, LENGTH = 3, 4, 64


def assert_no_smaller_than_uniform(p_values):
    for level in (0.001, 0.01, 0.1):
        assert stats.binomtest(int((p_values < level).sum()), len(p_values), level, "greater").pvalue > 0.001


def weigh(vectors, keys, shares=(0.98, 0.01, 0.01), selection=0, confirmed=0, suspicion=math.inf):
    """`vectors` is shaped (exhibits, labels, channels, length). The first `confirmed` fool the stated victim."""
    count, exhibit = len(vectors), torch.arange(len(vectors)).repeat_interleave(LABELS)
    is_likeliest, nothing = (torch.arange(LABELS) == 0).repeat(count), torch.zeros_like(exhibit)
    guesses = Guesses(
        exhibit,
        nothing,
        nothing,
        functional.normalize(vectors, dim=-1).flatten(0, 1).half(),
        -torch.tensor(shares, dtype=torch.float64).log().repeat(count),
        torch.as_tensor(selection).double().expand(count)[exhibit],
        is_likeliest,
        nothing == 0,
        is_likeliest & (exhibit < confirmed),
    )
    return Weighing([guesses], 3, History(), torch.full((count,), -1), suspicion, torch.arange(count)).scores(keys)


def at_right_angles(count):
    return torch.eye(LENGTH)[:count, None, None].expand(-1, LABELS, CHANNELS, -1)


@given(st.integers(1, 5), st.floats(0.3, 2.5))
def test_surprise_is_the_tail_that_sampling_finds(channels, size):
    samples = torch.from_numpy(np.random.default_rng(0).standard_normal((50_000, channels)))
    share = (samples.clamp_min(0).square().sum(1) >= size**2).double().mean().item()
    z = torch.tensor([size] + [-1.0] * (channels - 1))
    assert math.exp(-channels_surprise(z)) == pytest.approx(share, rel=0.15)


@pytest.mark.parametrize("channels", [4, 5])
def test_trying_the_marks_alone_is_paid_for_and_finds_more(channels):
    z = torch.from_numpy(np.random.default_rng(0).standard_normal((200_000, channels)))
    assert_no_smaller_than_uniform((-surprise(z)).exp())
    only_the_last = 6 * torch.eye(channels)[-1]
    assert surprise(only_the_last) > channels_surprise(only_the_last) + 1


@given(st.sampled_from([1, 2, 3, 6, 100]), st.floats(0, 3), st.floats(0.01, 0.98), st.floats(0, 5))
def test_p_values_hold_however_alike_the_exhibits_are(count, likeness, first_share, selection):
    torch.manual_seed(count)
    vectors = torch.randn(count, LABELS, CHANNELS, LENGTH) + likeness * torch.randn(CHANNELS, LENGTH)
    shares = [first_share, (1 - first_share) / 2, (1 - first_share) / 2]
    scores = weigh(vectors, torch.randn(2000, CHANNELS, LENGTH), shares, selection, count // 2, 0)
    # The score is the p-value before it pays for redrawn keys, which would hide a small fault.
    assert_no_smaller_than_uniform((-scores.score).exp())
    assert (scores.p_if_victim >= scores.p_value).all()


def test_a_strong_exhibit_that_a_victim_explains_does_not_spoil_the_case():
    key = torch.zeros(1, CHANNELS, LENGTH)
    key[0, 0, :2] = torch.tensor([7.0, 8.0])
    alone, together = weigh(at_right_angles(1), key), weigh(at_right_angles(2), key, selection=[0, 100])
    # Half goes to the pool. Then there are two sizes of subset, and two subsets of one.
    assert (together.p_if_victim / alone.p_if_victim).item() == pytest.approx(8)


@pytest.mark.parametrize(
    ("confirmed", "suspicion", "is_named"),
    [(30, 1, True), (29, 1, True), (15, 1, False), (30, 8, False), (30, math.inf, False)],
    ids=["all fool it", "nearly all", "half", "it matches too", "no statement"],
)
def test_weak_exhibits_add_up_only_under_a_statement_that_holds(confirmed, suspicion, is_named):
    key = torch.zeros(1, CHANNELS, LENGTH)
    key[0, 0] = 1.8
    scores = weigh(at_right_angles(30), key, selection=1.5, confirmed=confirmed, suspicion=suspicion)
    assert (scores.p_if_victim.item() < 1e-7) == is_named


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4))
def test_all_ways_to_gather_earlier_images_share_one_error_rate(sizes):
    images = [batch for batch, size in enumerate(sizes) for _ in range(size)]
    ways = (some for count in range(1, len(images) + 1) for some in itertools.combinations(images, count))
    assert 0.2 < sum(math.exp(-gathering_price(some, sizes)) for some in ways) <= 1
