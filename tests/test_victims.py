"""Images get noticed because they fool somebody. That must never name the one who was fooled."""

from dataclasses import replace

import pytest
import torch

from taggant.tracing import Exhibit, trace
from taggant.tracing.keyed.probe import Sighting

VICTIMS = 5
BLENDS = 800
MARGIN = 0.14


@pytest.fixture(scope="module")
def doubtful(keyed, digits):
    """Blends of two digits that the unmarked classifier only just gets right, with the first digit and its label."""
    random, chosen = torch.Generator().manual_seed(0), torch.arange(BLENDS) % len(digits.labels)
    originals, labels = digits.images[chosen], digits.labels[chosen]
    grain = 0.003 * torch.randn(originals.shape, generator=random)
    near, far = (
        (each + grain).clamp(0, 1) for each in (originals, originals[torch.randperm(BLENDS, generator=random)])
    )
    for _ in range(8):
        is_past = (keyed.margins(middle := (near + far) / 2, labels) > -MARGIN).view(-1, 1, 1, 1)
        near, far = near.where(is_past, middle), middle.where(is_past, far)
    usable = (keyed.margins(near, labels) + MARGIN).abs() < MARGIN / 2
    return near[usable], originals[usable], labels[usable]


def own_mistakes(keyed, keyring, doubtful, victim):
    images, originals, labels = doubtful
    answers = keyed.run(images, {"key": keyring["key"][victim]}).argmax(1)
    wrong = (answers != labels).nonzero().flatten()[:40]
    return [Exhibit(images[n], int(labels[n]), int(answers[n]), originals[n]) for n in wrong]


FORMS = {
    "plain": {"attacked_label": None, "original": None},
    "with originals": {"attacked_label": None},
    "with reported labels": {"original": None},
    "unlabelled": {"true_label": None, "original": None},
    "said to be found at the other buyer": {"attacked_label": None, "original": None, "found_at": 1},
}


@pytest.mark.parametrize("form", FORMS)
def test_one_of_two_buyers_is_not_named_for_its_own_mistakes(form, keyed, keyring, doubtful):
    uncharged = 0
    for victim in range(100, 100 + VICTIMS):
        exhibits = [replace(each, **FORMS[form]) for each in own_mistakes(keyed, keyring, doubtful, victim)]
        result = trace(keyed, exhibits, {"key": keyring["key"][[victim, victim + 100]]})
        assert result.p_case[0] > 0.01
        uncharged += int(result.scores.p_value[0] * 4 < 0.001)
    # Without the charge these cases would name the victim, so this test cannot pass without it.
    assert uncharged >= 2


def test_what_an_attack_changed_pays_the_dearest_charge(keyed, keyring, doubtful):
    images, originals, labels = doubtful
    exhibit = Exhibit(images[0], int(labels[0]), original=originals[0])
    probed = keyed.probe([Sighting(0, exhibit, 0, None)], 4)
    assert probed.changes.selection.exp().min() == pytest.approx(100_000) and probed.images.selection.min() < 10


def test_the_buyer_where_mistakes_were_found_is_set_aside(keyed, keyring, doubtful):
    exhibits = [replace(each, found_at=0) for each in own_mistakes(keyed, keyring, doubtful, 0)]
    result = trace(keyed, exhibits, keyring)
    assert (result.named, result.victims, result.ranking[-1]) == ([], {0}, 0)
    assert result.scores.testimony.suspicion > 7
