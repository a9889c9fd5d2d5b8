"""The arithmetic of p-values, on made-up vectors."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn import functional

from taggant.tracing.keyed.probe import Probe
from taggant.tracing.keyed.significance import surprise, weigh

LABELS, CHANNELS, LENGTH = 3, 4, 64


def assert_no_smaller_than_uniform(p_values):
    for level in (0.001, 0.01, 0.1):
        assert stats.binomtest(int((p_values < level).sum()), len(p_values), level, "greater").pvalue > 0.001


def probe_of(vectors, shares, selection):
    prices = -torch.tensor(shares, dtype=torch.float64).log()
    readouts = torch.zeros(LABELS + 1, CHANNELS - 1, LENGTH)
    return Probe(functional.normalize(vectors, dim=-1), None, prices, torch.full_like(prices, selection), readouts)


@given(st.integers(1, 5), st.floats(0.3, 2.5))
def test_surprise_is_the_tail_that_sampling_finds(channels, size):
    samples = torch.from_numpy(np.random.default_rng(0).standard_normal((50_000, channels)))
    share = (samples.clamp_min(0).square().sum(1) >= size**2).double().mean().item()
    z = torch.tensor([size] + [-1.0] * (channels - 1))
    assert math.exp(-surprise(z)) == pytest.approx(share, rel=0.15)


@given(st.integers(1, 6), st.floats(0, 3), st.floats(0.01, 0.98), st.floats(0, 5))
def test_p_values_hold_however_alike_the_exhibits_are(count, likeness, first_share, selection):
    torch.manual_seed(count)
    vectors = torch.randn(count, LABELS, CHANNELS, LENGTH) + likeness * torch.randn(CHANNELS, LENGTH)
    shares = [first_share, (1 - first_share) / 2, (1 - first_share) / 2]
    scores = weigh([probe_of(each, shares, selection) for each in vectors], torch.randn(2000, CHANNELS, LENGTH), 3)
    # The score is the p-value before it pays for redrawn keys, which would hide a small fault.
    assert_no_smaller_than_uniform((-scores.score).exp())
    assert (scores.p_if_victim >= scores.p_value).all()


def test_a_strong_exhibit_that_a_victim_explains_does_not_spoil_the_pool():
    axes = torch.eye(LENGTH)[:, None, None].expand(-1, LABELS, CHANNELS, -1)
    plain, explained = probe_of(axes[0], [0.98, 0.01, 0.01], 0), probe_of(axes[1], [0.98, 0.01, 0.01], 100)
    key = torch.zeros(1, CHANNELS, LENGTH)
    key[0, 0, :2] = torch.tensor([7.0, 8.0])
    alone, together = (weigh(probes, key, 3).p_if_victim.item() for probes in ([plain], [explained, plain]))
    # Two sizes of pool, and two pools of one.
    assert together / alone == pytest.approx(4)
