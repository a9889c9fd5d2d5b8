"""The marks in the weights, and what they may cost."""

import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from taggant.errors import CopyRejected
from taggant.inputs.exported import load_exported
from taggant.options import Marking
from taggant.tracing import fit_recipe, release_copy, torchscript
from taggant.tracing.copies import predict
from taggant.tracing.cost import Samples, expected_cost
from taggant.tracing.keyed import shaping
from taggant.tracing.keyed.layout import LAYOUTS
from taggant.tracing.keyed.strength import AIM, MOST_NOISE, PLANNED_NOISE, affordable_share, planned_gains
from taggant.tracing.recipe import secret_at

from .networks import EXAMPLE, exported


class Awkward(nn.Module):
    """Depthwise and grouped convolutions, one used twice, and a wide layer."""

    def __init__(self):
        super().__init__()
        self.stem, self.twice = nn.Conv2d(3, 8, 5, 4, 2), nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8)
        self.grouped, self.head = nn.Conv2d(8, 20, 1, groups=2), nn.Linear(1280, 4)

    def forward(self, pixels):
        x = self.stem(pixels)
        x = x + self.twice(self.twice(x).tanh())
        return self.head(self.grouped(x).tanh().flatten(1))


class Attending(nn.Module):
    """Torch's own attention, which puts places before images."""

    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, 16, 8, 8), nn.Linear(16, 4)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu")

    def forward(self, pixels):
        return self.head(self.block(self.patches(pixels).flatten(2).permute(2, 0, 1)).mean(0))


FORMS = {
    "eager": lambda network: network,
    "torchscript": lambda network: torchscript.load(torchscript.package(network, EXAMPLE)),
    "pt2": lambda network: load_exported(exported(network)).module(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("build", [Awkward, Attending])
def test_every_layer_is_marked_and_read_by_its_true_gradient(build, form):
    torch.manual_seed(0)
    network, images = FORMS[form](build().eval().requires_grad_(False)), torch.rand(24, 3, 32, 32)
    logits = predict(network, images)
    examples = shaping.Examples.of(images, logits, logits.argmax(1))
    marks = shaping.fit_marks(network, images, examples, 8, LAYOUTS["repeating"], 1024, lambda done: None)
    assert marks.takes_batches == (build is Awkward)

    unmarked = {name: weight.clone() for name, weight in network.named_parameters() if weight.dim() > 1}
    keys, (few, contrasts) = 1e-3 * torch.randn(2, 1024), next(examples.batches(marks.takes_batches))
    with marks.applied(keys):
        assert all(
            (dict(network.named_parameters())[name] != weight).float().mean() > 0.9 for name, weight in unmarked.items()
        )
        raised = predict(network, few)
    with marks.applied(-keys):
        change = ((raised - predict(network, few)) * contrasts).sum(1) / 2
    expected = torch.zeros(len(few))
    for row, start, (plain, _) in marks.gradients(few, contrasts[:, None]):
        spread = marks.layout.spread(marks.rows[row].without_common(keys[row]), 10**5)
        expected += plain[:, 0] @ spread[start:][: plain.shape[2]]
    assert (change - expected).norm() < 0.02 * change.norm()


def test_a_buyer_who_has_read_the_source_cannot_add_up_its_key(keyed, keyring):
    deep, secret = keyed.marks.rows[1], secret_at(keyring, 0)
    sold = dict(keyed.build(secret).classifier.named_parameters())

    def likeness(signs_of):
        # Even with the unmarked weights taken away, which no buyer can do.
        numbers = [
            (sold[layer.name] - keyed.marks.weights[layer.name]).flatten(1) @ layer.filters.T * signs_of(layer)
            for layer in deep.layers[2:]
        ]
        start = sum(layer.scales.numel() for layer in deep.layers[:2])
        evened = torch.cat([functional.normalize(each).flatten() for each in numbers])
        read = keyed.marks.layout.fold(functional.pad(evened, (start, 0)), 1024)
        return torch.cosine_similarity(read, secret["key"][-1], 0).abs()

    assert likeness(lambda layer: layer.scales.sign()) > 0.7
    assert likeness(lambda layer: shaping._signs(sold[layer.name], "deep", len(layer.filters))) < 0.15


def samples_with_leads(leads, sensitivity):
    """Each image is one number: how far a unit of any key moves its lead."""
    logits = torch.stack([leads, torch.zeros_like(leads)], 1)
    return Samples(torch.stack([leads, torch.full_like(leads, sensitivity)], 1), (leads < 0.5).long(), logits)


def moved(images, key):
    return torch.stack([images[:, 0] + images[:, 1] * key.sum(), torch.zeros(len(images))], 1)


@pytest.mark.parametrize("condition", ["clean", "noisy", "jpeg"])
def test_the_marks_are_weakened_for_whichever_condition_they_hurt(condition):
    leads = torch.linspace(0, 10, 1000)
    harmless = {name: samples_with_leads(leads, 0.01) for name in ("clean", "noisy", "jpeg")}
    afford = partial(affordable_share, moved, torch.ones(2, 1, 1), budget=0.3, progress=lambda done: None)
    assert afford(harmless)[0] == 1
    share, costs = afford(harmless | {condition: samples_with_leads(leads, 5)})
    assert share < 0.5 and 0 < costs[condition].points <= AIM * (0.3 if condition == "clean" else 1.5)


def test_the_marks_are_weakened_if_they_move_confidences_and_no_answer():
    sure = {"clean": samples_with_leads(torch.linspace(0.6, 0.7, 100), 0.5)}
    share, costs = affordable_share(moved, torch.ones(2, 1, 1), sure, 0.3, lambda done: None)
    assert share < 0.6 and costs["clean"].points == 0


def test_a_row_that_noise_would_wake_is_planned_weaker():
    clean, noisy = (samples_with_leads(torch.ones(8), sensitivity) for sensitivity in (1, 100))
    keys = torch.ones(2, len(PLANNED_NOISE), 1)
    assert planned_gains(moved, keys, clean, clean, 8).tolist() == pytest.approx(PLANNED_NOISE, rel=1e-3)
    assert planned_gains(moved, keys, clean, noisy, 8).tolist() == pytest.approx(
        [each / 100 for each in MOST_NOISE], rel=1e-3
    )


def test_a_copy_that_only_noisy_images_show_to_be_bad_is_not_released(keyed, inspected, monkeypatch):
    loud = keyed.tensors["gains"] * torch.tensor([1, 1, 1, 30, 1])
    broken = dataclasses.replace(keyed, tensors=keyed.tensors | {"gains": loud})
    monkeypatch.setattr("taggant.tracing.release.budget_for", lambda name, budget: budget if name == "noisy" else 100)
    with pytest.raises(CopyRejected, match="on noisy samples"):
        release_copy(broken, inspected.images, inspected.labels, np.random.default_rng(0))


def test_a_copys_costs_can_be_set_beside_its_models(keyed, inspected):
    own = release_copy(keyed, inspected.images, inspected.labels, np.random.default_rng(0)).costs
    assert list(own) == list(keyed.settings["costs"]) == ["clean", "noisy", "jpeg"]
    for name, average in keyed.settings["costs"].items():
        assert abs(own[name].points - average["points"]) < 2 * (own[name].margin + average["margin"])


def test_few_samples_without_a_changed_answer_do_not_claim_that_there_is_no_cost():
    few, many = (expected_cost(torch.eye(2)[[0] * count], [torch.eye(2)[[0] * count]]) for count in (50, 1000))
    assert (few.points, few.margin, many.margin) == pytest.approx((0, 1.2, 0.06))


def test_fitting_shows_its_progress_and_keeps_a_small_budget(inspected):
    shown = []
    images, labels = inspected.images[:200], inspected.labels[:200]
    recipe = fit_recipe(inspected.classifier, images, labels, Marking(accuracy_budget=0.01), shown.append)
    assert shown == sorted(shown) and np.diff([0, *shown]).max() < 0.25 and shown[-1] == pytest.approx(1)
    assert recipe.settings["costs"]["clean"]["points"] <= 0.01


def test_a_mark_that_overflows_at_its_planned_strength_is_weakened():
    logits = torch.tensor([[4.0, 0.0]]).repeat(24, 1)
    samples = Samples(torch.zeros(24, 3, 8, 8), torch.zeros(24, dtype=torch.long), logits)

    def copy(images, key):
        change = key.sum() if key[-1, 0] < 0.1 else torch.nan
        return logits[: len(images)] + change * torch.tensor([1.0, 0.0])

    gains = planned_gains(copy, torch.ones(2, 5, 1), samples, samples, 24)
    assert 0.04 < gains[-1] < 0.1 and gains[0] == pytest.approx(4 * PLANNED_NOISE[0], rel=0.01)
