import dataclasses

import numpy as np
import pytest
import torch
from torch.nn import functional

from taggant.options import Marking
from taggant.tracing import Exhibit, fit_recipe, keyring_of, release_copy, torchscript, trace
from taggant.tracing.copies import predict
from taggant.tracing.paper import NOISE


@pytest.fixture(scope="module")
def paper(inspected):
    return fit_recipe(inspected.classifier, inspected.images, inspected.labels, Marking(recipe="paper"))


def with_epochs(recipe, epochs):
    return dataclasses.replace(recipe, settings=recipe.settings | {"epochs": epochs})


def test_training_makes_a_tracer_follow_noise(paper, inspected, digits):
    def agreement(epochs):
        release = release_copy(with_epochs(paper, epochs), inspected.images, inspected.labels, np.random.default_rng(0))
        tracer, noise = torchscript.load(release.file).tracer, NOISE * torch.rand_like(digits.images)
        clean, noisy = predict(tracer, digits.images), predict(tracer, digits.images + noise)
        return functional.cosine_similarity(clean, noisy).abs().mean()

    torch.manual_seed(0)
    assert agreement(10) < agreement(0)


def test_buyers_are_ranked_by_their_own_tracers_dol_and_never_named(paper, inspected, digits):
    secrets = [with_epochs(paper, 0).draw_secret(inspected.images[:64]) for _ in range(70)]
    image, answer = digits.images[0], int(digits.labels[0])
    true = (answer + 1) % 10
    outputs = torch.cat([predict(paper.build(secret).tracer, image[None]) for secret in secrets])
    result = trace(paper, [Exhibit(image, true, answer)], keyring_of(secrets))
    assert torch.allclose(result.scores.dol, outputs[:, answer] - outputs[:, true], atol=1e-4)
    assert result.ranking == result.scores.dol.argsort(descending=True, stable=True).tolist()
    assert (result.verdict, result.named, result.scores.p_value) == ("inconclusive", [], None)
