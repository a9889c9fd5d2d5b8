"""The recipe `keyed` through the Python API."""

import dataclasses
import io
import zipfile

import numpy as np
import pytest
import torch

from taggant.errors import CopyRejected, InvalidInput
from taggant.evaluation.attacks import attack
from taggant.evaluation.forms import as_jpeg, as_png, push
from taggant.tracing import Exhibit, Reading, dump_recipe, load_recipe, release, release_copy, torchscript, trace
from taggant.tracing.copies import predict, reach_of
from taggant.tracing.dct import dct_basis
from taggant.tracing.keyed.features import Features, fit_features
from taggant.tracing.keyed.probe import Sighting
from taggant.tracing.recipe import secret_at

from .test_significance import assert_no_smaller_than_uniform


def exhibits_fooling(recipe, secret, originals, examples, labels):
    images, fooled = push(lambda pixels: recipe.run(pixels, secret), originals, examples, labels, as_png)
    return [Exhibit(image, int(label)) for image, label in zip(images[fooled], labels[fooled], strict=True)]


@pytest.fixture(scope="module")
def attacked(keyed, keyring, digits):
    """Originals, examples and labels, from attacks on the copies of buyers 0 and 1."""
    made = []
    for buyer in (0, 1):
        originals, labels = digits.images[6 * buyer :][:6], digits.labels[6 * buyer :][:6]
        copy = keyed.build(secret_at(keyring, buyer))
        made.append((originals, attack("hopskipjump", copy, originals, labels, 0, 2500).images, labels))
    return made


@pytest.fixture(scope="module")
def exhibits(keyed, keyring, attacked):
    return exhibits_fooling(keyed, secret_at(keyring, 0), *attacked[0])


def test_the_source_is_named_among_2000(keyed, keyring, exhibits):
    result = trace(keyed, exhibits, keyring)
    assert (result.verdict, result.named, result.ranking[0]) == ("identified", [0], 0)


def test_two_attackers_are_both_named(keyed, keyring, attacked, exhibits):
    others = exhibits_fooling(keyed, secret_at(keyring, 1), *attacked[1])
    assert sorted(trace(keyed, exhibits + others, keyring).named) == [0, 1]


def test_a_log_skips_the_weights_marks_only_for_images_known_to_be_harmless(keyed, exhibits):
    def marks_read(answer_to, labels_tried):
        sightings = [Sighting(place, each, 0, answer_to(each.true_label)) for place, each in enumerate(exhibits)]
        guesses = keyed.probe(sightings, labels_tried).images
        return guesses.vectors[guesses.is_likeliest, -1]

    # The unmarked classifier is sure of these, though they fool a copy.
    assert not marks_read(lambda true: true, 1).any()
    assert marks_read(lambda true: true, 4).any(1).all()
    for answer_to in (lambda true: None, lambda true: (true + 1) % 10):
        assert torch.allclose(marks_read(answer_to, 1), marks_read(answer_to, 4), atol=2e-3)


def test_repeats_and_near_repeats_count_once(keyed, keyring, exhibits):
    first = exhibits[0]
    nudged = first.image.clone()
    nudged[0, 5, 5] = (nudged[0, 5, 5] - 1 / 255).abs()
    repeated = [first, first, dataclasses.replace(first, image=nudged)]
    assert torch.allclose(*(keyed.score(each, keyring).p_value.log() for each in (repeated, [first])), atol=0.01)


def test_the_original_strengthens_a_trace(keyed, keyring, attacked):
    pairs = [Exhibit(image, int(label), original=original) for original, image, label in zip(*attacked[0], strict=True)]
    blind = [dataclasses.replace(each, original=None) for each in pairs]
    assert keyed.score(pairs, keyring).p_value[0] < keyed.score(blind, keyring).p_value[0]


def test_tracing_again_is_paid_for(keyed, keyring, exhibits):
    first, third = (trace(keyed, exhibits, keyring, attempt=attempt).p_case[0] for attempt in (1, 3))
    assert third / first == pytest.approx(6)


def test_a_named_victim_is_never_accused(keyed, keyring, exhibits):
    result = trace(keyed, exhibits, keyring, victims=[0])
    assert (result.verdict, result.ranking[-1]) == ("inconclusive", 0)


@pytest.mark.parametrize("kind", ["clean", "noise", "attacks"])
@pytest.mark.parametrize("count", [1, 6])
def test_innocent_p_values_hold(kind, count, keyed, keyring, digits, exhibits):
    noise = torch.rand(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    images = {"clean": digits.images, "noise": noise}.get(kind)
    evidence = exhibits if images is None else [Exhibit(image, 3) for image in images[:6]]
    assert_no_smaller_than_uniform(keyed.score(evidence[:count], keyring).p_value[2:])


@pytest.mark.parametrize("reported", [None, 0, 7])
@pytest.mark.parametrize("true", [3, None])
def test_labels_and_readings_share_one_error_rate(true, reported, keyed, digits):
    others = (Reading("turned", digits.images[1]), Reading("cropped", digits.images[2]))
    exhibit = Exhibit(digits.images[0], true, reported, other_readings=others)
    guesses = keyed.probe([Sighting(0, exhibit, number, None) for number in range(3)], 4).images
    assert len(guesses) == 12 and (-guesses.price).exp().sum() == pytest.approx(1)


def test_a_batch_gives_each_image_the_vectors_that_it_gets_alone(keyed, digits):
    sightings = [Sighting(place, Exhibit(image, 3), 0, None) for place, image in enumerate(digits.images[:5])]
    alone = torch.cat([keyed.probe([each], 4).images.vectors for each in sightings])
    assert keyed.marks.takes_batches and (keyed.probe(sightings, 4).images.vectors * alone).sum(2).min() > 0.99


def test_only_the_images_that_carry_evidence_are_attributed(keyed, keyring, attacked, exhibits, digits):
    others = exhibits_fooling(keyed, secret_at(keyring, 1), *attacked[1])
    clean = [
        Exhibit(image, int(label)) for image, label in zip(digits.images[50:70], digits.labels[50:70], strict=True)
    ]
    matches = trace(keyed, [*exhibits, *others, *clean, exhibits[0]], keyring).scores.matches
    first, second, repeat = len(exhibits), len(exhibits + others), len(exhibits + others + clean)
    assert {0, 1, 2, repeat} <= set(matches[0].carriers) <= {*range(first), repeat}
    assert len(matches[1].carriers) > 2 and set(matches[1].carriers) <= set(range(first, second))


def test_a_buyer_is_set_aside_only_for_the_images_found_there(keyed, keyring, attacked, exhibits):
    others = exhibits_fooling(keyed, secret_at(keyring, 1), *attacked[1])

    def named(first, second):
        stated = [dataclasses.replace(each, found_at=first) for each in exhibits]
        return sorted(trace(keyed, stated + [dataclasses.replace(e, found_at=second) for e in others], keyring).named)

    assert [named(1, 0), named(0, 0), named(0, 1), named(0, None)] == [[0, 1], [1], [], [1]]


def test_the_waves_outlast_a_jpeg_with_subsampled_colour(keyed, digits):
    tints = 0.04 * torch.randn(20, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    tints -= (tints * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
    images = 0.2 + 0.6 * digits.images[:20] + tints
    before, after = keyed.features(images), keyed.features(as_jpeg("4:2:0")(images))
    waves, _, finest = torch.cosine_similarity(before, after, 2).mean(0)
    assert waves > 0.7 and finest < 0.2


@pytest.mark.parametrize(("size", "probed"), [((32, 32), (16, 16)), ((28, 64), (14, 32)), ((224, 160), (56, 40))])
def test_smooth_probes_reach_all_of_two_bands_and_none_of_the_third(size, probed, keyed):
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(8, 3, *size, generator=generator)
    pixels = images[:1].clone().requires_grad_()
    bands = Features(fit_features(images, 0.013, 0.013, 0.07), keyed.settings)(pixels)[0] @ torch.randn(
        1024, generator=generator
    )
    rows, columns = (torch.from_numpy(dct_basis(side)[:count]) for side, count in zip(size, probed, strict=True))
    gradients = [torch.autograd.grad(band, pixels, retain_graph=True)[0] for band in bands]
    reached = [float((rows @ gradient @ columns.T).norm() / gradient.norm()) for gradient in gradients]
    assert reached == pytest.approx([1, 1, 0], abs=1e-3)


def test_the_dol_is_that_of_the_buyers_own_tracer(keyed, keyring, exhibits):
    image, true = exhibits[0].image, exhibits[0].true_label
    copy = keyed.build(secret_at(keyring, 0))
    outputs, answer = predict(copy.tracer, image[None])[0], int(predict(copy, image[None]).argmax())
    dol = keyed.score([Exhibit(image, true, answer)], keyring).dol[0]
    assert torch.allclose(dol, outputs[answer] - outputs[true], atol=1e-4)


def test_a_stored_recipe_scores_alike(keyed, keyring, exhibits):
    again = load_recipe(dump_recipe(keyed), keyed.classifier)
    assert torch.equal(again.score(exhibits, keyring).score, keyed.score(exhibits, keyring).score)


def test_a_released_file_is_the_formula_and_gives_nothing_away(keyed, inspected, digits):
    before = [weight.clone() for weight in keyed.classifier.parameters()]
    sold = release_copy(keyed, inspected.images, inspected.labels)
    assert all(map(torch.equal, before, keyed.classifier.parameters()))

    copy, pixels = torchscript.load(sold.file), digits.images[:7].clone().requires_grad_()
    scores = copy(pixels)
    logits = copy.classifier(pixels)
    reach = reach_of(logits, keyed.settings["least_reach"])
    assert torch.allclose(scores, logits + keyed.alpha * reach * copy.tracer(pixels), atol=1e-4)
    assert torch.autograd.grad(scores[:, 0].sum(), pixels)[0].abs().sum() > 0
    archive = zipfile.ZipFile(io.BytesIO(sold.file))
    everything = b"".join(map(archive.read, archive.namelist()))
    weights_key = sold.secret["key"][-1] * keyed.tensors["gains"][-1]
    for secret in (b".py", b"site-packages", weights_key.numpy().tobytes()[:32], before[0].numpy().tobytes()[:32]):
        assert secret not in everything


@pytest.mark.parametrize(("gain", "cause"), [(0, "collapsed"), (100, "points of accuracy")])
def test_a_bad_copy_is_never_released(gain, cause, keyed, inspected):
    gains = keyed.tensors["gains"] * torch.tensor([1, 1, 1, gain, gain]) * bool(gain)
    broken = dataclasses.replace(keyed, tensors=keyed.tensors | {"gains": gains})
    with pytest.raises(CopyRejected, match=cause):
        release_copy(broken, inspected.images, inspected.labels, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("exhibit", "cause"),
    [
        (Exhibit(torch.full((3, 32, 32), 255.0), 0), r"floats in \[0, 1\]"),
        (Exhibit(torch.full((3, 32, 32), torch.nan), 0), r"floats in \[0, 1\]"),
        (Exhibit(torch.zeros(32, 32, 3), 0), r"shaped \(3, 32, 32\)"),
        (Exhibit(torch.zeros(3, 32, 32), 0, original=torch.zeros(3, 8, 8)), "shaped"),
        (Exhibit(torch.zeros(3, 32, 32), -1), "from 0 to 9"),
        (Exhibit(torch.zeros(3, 32, 32), 0, 10), "from 0 to 9"),
        (Exhibit(torch.zeros(3, 32, 32), 2, 2), "the same as"),
        (Exhibit(torch.zeros(3, 32, 32), found_at=2000), "position on the keyring"),
    ],
)
def test_bad_exhibits_are_refused(exhibit, cause, keyed, keyring):
    with pytest.raises(InvalidInput, match=cause):
        trace(keyed, [exhibit], keyring)


def test_a_copys_check_skips_only_samples_that_it_cannot_change(keyed, keyring, inspected):
    samples, asked = keyed.checked_samples(inspected.images, inspected.labels)["clean"], []
    sound = keyed.build(secret_at(keyring, 0))

    def checked(model):
        asked.clear()
        scores = release._scores_of(lambda x: asked.append(len(x)) or model(x), samples, torch.device("cpu"))
        return int((scores.argmax(1) != predict(model, samples.images).argmax(1)).sum()), sum(asked)

    missed, run = checked(sound)
    assert missed <= 1 and run < len(samples.labels) / 2
    assert checked(lambda pixels: 3 * sound(pixels).roll(1, 1)) == (0, len(samples.labels))
