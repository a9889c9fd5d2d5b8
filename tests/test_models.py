"""Every kind of classifier is registered, sold and traced through the command line."""

import copy
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from taggant.errors import Conflict, InvalidInput
from taggant.inputs.classifiers import open_network
from taggant.tracing import fit_recipe, torchscript
from taggant.tracing.copies import predict

from .networks import EXAMPLE, exported, pickled, trained

PROGRAMS = {
    "torchscript": lambda model: torchscript.package(model, EXAMPLE),
    "probabilities": lambda model: torchscript.package(nn.Sequential(model, nn.Softmax(1)), EXAMPLE),
    "pt2": exported,
    "half precision": lambda model: torchscript.package(copy.deepcopy(model).half(), EXAMPLE.half()),
}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_program_is_sold_and_traced(kind, inspected, digits, sell_and_trace, tmp_path):
    (tmp_path / "model").write_bytes(PROGRAMS[kind](inspected.classifier))
    options = ["--file", tmp_path / "model", "--samples", digits.samples]
    model, case = sell_and_trace(digits.images, digits.labels, *options)
    assert model["accuracy"] == pytest.approx(inspected.accuracy, abs=0.3)
    assert model["spec"]["gives_probabilities"] == (kind == "probabilities")
    assert not any("cannot be marked" in notice for notice in model["notices"])
    assert case["ranking"][0]["buyer_name"] == "second"


TINY_TRANSFORMER = {"img_size": 32, "patch_size": 8, "depth": 2}
# Its name for Taggant, how it is made, and its number of classes.
ARCHITECTURES = {
    "two classes": ("timm/test_resnet", partial(timm.create_model, "test_resnet"), 2),
    "a thousand classes": ("timm/test_resnet", partial(timm.create_model, "test_resnet"), 1000),
    "grey": ("timm/test_resnet", partial(timm.create_model, "test_resnet", in_chans=1), 10),
    "torchvision": ("shufflenet_v2_x0_5", torchvision.models.shufflenet_v2_x0_5, 10),
    "transformer": (None, partial(timm.create_model, "test_vit", **TINY_TRANSFORMER), 10),
}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind in ("grey", "torchvision"))) for kind in ARCHITECTURES]
)
def test_an_architecture_is_traced_with_its_tracer_cut_off(kind, inspected, digits, sell_and_trace, tmp_path):
    name, build, classes = ARCHITECTURES[kind]
    images, labels = inspected.images / 255, inspected.labels % classes
    network = trained(partial(build, num_classes=classes), images[:, : 1 if kind == "grey" else 3], labels)
    np.savez(tmp_path / "samples.npz", images=images[300:], labels=labels[300:])
    file = safetensors.torch.save(network.state_dict()) if name else torchscript.package(network.eval(), EXAMPLE)
    (tmp_path / "model").write_bytes(file)
    options = ["--architecture", name, "--weights"] if name else ["--file"]
    options += [tmp_path / "model", "--samples", tmp_path / "samples.npz"]
    _, case = sell_and_trace(digits.images, digits.labels % classes, *options, cut=True)
    assert case["ranking"][0]["buyer_name"] == "second"
    # A first layer of one channel has few quiet directions to mark.
    assert case["ranking"][0]["p_value"] < (0.01 if kind == "grey" else 0.001)


class OneOutput(nn.Module):
    """Whether a digit is odd."""

    def __init__(self, classifier, last_step):
        super().__init__()
        self.classifier, self.last_step = classifier, last_step

    def forward(self, pixels):
        logits = self.classifier(pixels)
        return self.last_step(logits[:, 1::2].logsumexp(1, True) - logits[:, ::2].logsumexp(1, True))


@pytest.mark.parametrize("last_step", [nn.Identity(), nn.Flatten(0), nn.Sigmoid()], ids=["column", "flat", "sigmoid"])
def test_one_output_stands_for_two_classes(last_step, inspected, digits, sell_and_trace, tmp_path):
    network, labels = OneOutput(inspected.classifier, last_step), inspected.labels % 2
    (tmp_path / "model").write_bytes(torchscript.package(network, EXAMPLE))
    np.savez(tmp_path / "samples.npz", images=inspected.images, labels=labels, classes=["even", "odd"])
    options = ["--file", tmp_path / "model", "--samples", tmp_path / "samples.npz"]
    model, case = sell_and_trace(digits.images, digits.labels % 2, *options, cut=True)
    is_odd = predict(network, inspected.images).flatten() > 0.5 * isinstance(last_step, nn.Sigmoid)
    assert model["accuracy"] == pytest.approx(100 * float((is_odd == labels).double().mean()))
    assert case["ranking"][0]["buyer_name"] == "second" and case["ranking"][0]["p_value"] < 0.001


def test_programs_and_pickles_are_refused_from_the_untrusted(inspected):
    for file in (PROGRAMS["torchscript"](inspected.classifier), pickled(inspected.network.module.state_dict())):
        with pytest.raises(InvalidInput, match="must be safetensors"):
            open_network("small", file, trusted=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mean", "9", "--std", "0.01"], "check its mean and std"),
        (["--mean", "0.5"], "given together"),
        (["--classes", "a,b"], "2 class names"),
        (["--architecture", "resnet18"], "do not fit"),
        (["--architecture", "nonesuch"], "not an architecture"),
        (["--alpha", "3"], "alpha"),
    ],
)
def test_a_wrong_description_is_refused_and_leaves_nothing(options, cause, taggant, digits, home):
    with pytest.raises(InvalidInput, match=cause):
        taggant("models", "add", "m", "--file", digits.model, "--samples", digits.samples, *options)
    assert taggant("models", "list", "--json")["total"] == 0
    assert not list((home / "files").iterdir())


def test_a_registered_model_never_changes(taggant, digits):
    arguments = ["--file", digits.model, "--samples", digits.samples, "--recipe", "paper"]
    taggant("models", "add", "Digits", *arguments)
    with pytest.raises(Conflict, match="never changes"):
        taggant("models", "add", "DIGITS", *arguments)


def test_weights_that_cannot_be_marked_are_reported(inspected):
    frozen = torch.jit.freeze(torchscript.load(PROGRAMS["torchscript"](inspected.classifier)))
    assert "cannot be traced" in fit_recipe(frozen, inspected.images[:100], inspected.labels[:100]).notices[0]
