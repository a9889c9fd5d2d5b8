"""Images get noticed because they fool somebody. That must never name the one who was fooled."""

from dataclasses import replace

import pytest
import torch

from taggant.tracing import Exhibit, trace
from taggant.tracing.keyed.probe import Sighting

LEAST_VICTIMS = 3
MOST_VICTIMS = 20
BLENDS = 800
MISTAKES = 80
MARGIN = 0.085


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
    wrong = (answers != labels).nonzero().flatten()[:MISTAKES]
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
    uncharged = []
    for victim in range(100, 100 + MOST_VICTIMS):
        exhibits = [replace(each, **FORMS[form]) for each in own_mistakes(keyed, keyring, doubtful, victim)]
        result = trace(keyed, exhibits, {"key": keyring["key"][[victim, victim + 100]]})
        assert result.p_case[0] > 0.2
        uncharged.append(4 * result.scores.p_value[0])
        # Without the charge some victim must stand out, or this test would pass without it.
        if len(uncharged) >= LEAST_VICTIMS and min(uncharged) < 0.2:
            return
    pytest.fail("the victims' own mistakes do not point at them")


def test_what_an_attack_changed_pays_the_dearest_charge(keyed, keyring, doubtful):
    images, originals, labels = doubtful
    exhibit = Exhibit(images[0], int(labels[0]), original=originals[0])
    probed = keyed.probe([Sighting(0, exhibit, 0, None)], 4)
    assert probed.changes.selection.exp().min() == pytest.approx(100_000) and probed.images.selection.min() < 10


def test_the_buyer_where_mistakes_were_found_is_set_aside(keyed, keyring, doubtful):
    suspicions = []
    for victim in range(3):
        exhibits = [replace(each, found_at=victim) for each in own_mistakes(keyed, keyring, doubtful, victim)]
        result = trace(keyed, exhibits, keyring)
        assert (result.named, result.victims, result.ranking[-1]) == ([], {victim}, victim)
        suspicions.append(result.scores.testimony.suspicion)
    assert max(suspicions) > 7
