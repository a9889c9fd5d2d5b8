import dataclasses

import numpy as np
import pytest
import torch
from torch.nn import functional

from taggant.options import Marking
from taggant.tracing import Exhibit, fit_recipe, keyring_of, release_copy, torchscript, trace
from taggant.tracing.copies import minmax, predict
from taggant.tracing.paper import NOISE


@pytest.fixture(scope="module")
def paper(inspected):
    return fit_recipe(inspected.classifier, inspected.images, inspected.labels, Marking(recipe="paper"))


def with_epochs(recipe, epochs):
    return dataclasses.replace(recipe, settings=recipe.settings | {"epochs": epochs})


def test_training_makes_a_tracer_follow_noise(paper):
    torch.manual_seed(0)
    images = functional.interpolate(torch.rand(500, 3, 8, 8), 32, mode="bilinear")

    def agreement(epochs):
        tracer = paper.build(with_epochs(paper, epochs).draw_secret(images, np.random.default_rng(0))).tracer
        clean, noisy = predict(tracer, images), predict(tracer, images + NOISE * torch.rand_like(images))
        return functional.cosine_similarity(clean, noisy).abs().mean()

    assert agreement(12) < agreement(0) - 0.1


def test_a_copy_is_the_published_formula(paper, inspected, digits):
    release = release_copy(with_epochs(paper, 1), inspected.images, inspected.labels, np.random.default_rng(0))
    copy, images = torchscript.load(release.file), digits.images[:5]
    expected = minmax(predict(inspected.classifier, images)) + 0.15 * predict(copy.tracer, images)
    assert torch.allclose(predict(copy, images), expected, atol=1e-5)


def test_buyers_are_ranked_by_their_own_tracers_dol_and_never_named(paper, inspected, digits):
    # An untrained tracer is blind to grey images, and would give only rounding errors.
    coloured = (digits.images[:64] + 0.1 * torch.rand(64, 3, 32, 32)).clamp(0, 1)
    secrets = [with_epochs(paper, 0).draw_secret(coloured) for _ in range(70)]
    image, answer = coloured[0], int(digits.labels[0])
    true = (answer + 1) % 10
    outputs = torch.cat([predict(paper.build(secret).tracer, image[None]) for secret in secrets])
    result = trace(paper, [Exhibit(image, true, answer)], keyring_of(secrets))
    assert torch.allclose(result.scores.dol, outputs[:, answer] - outputs[:, true], atol=1e-4)
    assert result.ranking == result.scores.dol.argsort(descending=True, stable=True).tolist()
    assert (result.verdict, result.named, result.scores.p_value) == ("inconclusive", [], None)

    liked = (paper.run(image[None]) + 0.15 * outputs).index_fill(1, torch.tensor(answer), -9).argmax(1, keepdim=True)
    dol = trace(paper, [Exhibit(image, answer)], keyring_of(secrets)).scores.dol
    assert torch.allclose(dol, outputs.gather(1, liked)[:, 0] - outputs[:, answer], atol=1e-4)
