"""Every kind of classifier is registered, sold and traced through the command line."""

import io
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from taggant.demo.buyer import forge
from taggant.errors import Conflict, InvalidInput
from taggant.inputs.classifiers import open_network
from taggant.tracing import fit_recipe, torchscript
from taggant.tracing.copies import predict

EXAMPLE = torch.rand(2, 3, 32, 32)


def pickled(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def exported(model):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (EXAMPLE,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]), file)
    return file.getvalue()


@pytest.fixture
def sell_and_trace(taggant, tmp_path, monkeypatch):
    # These models are barely trained, so the strength of a trace depends on the key.
    monkeypatch.setattr("taggant.tracing.keyed.recipe.os", SimpleNamespace(urandom=np.random.default_rng(0).bytes))

    def run(images, labels, *options, cut=False):
        model = taggant("models", "add", "m", *options, "--json")
        taggant("buyers", "add", "first", "second")
        taggant("issue", "m", "first", "second")
        taggant("copies", "export", "m", "second", "--output", tmp_path / "copy.pt")
        arguments = []
        # PGD's reach fools a model on only the doubtful digits.
        forgeries = forge((tmp_path / "copy.pt").read_bytes(), "pgd", images, labels, 90, cut=cut)
        for number, forgery in enumerate(forgeries[:10]):
            (tmp_path / f"{number}.png").write_bytes(forgery.png)
            arguments += [tmp_path / f"{number}.png", "--true-label", f"#{forgery.true_label}"]
        return model, taggant("trace", "m", *arguments, "--json")

    return run


PROGRAMS = {
    "torchscript": lambda model: torchscript.package(model, EXAMPLE),
    "probabilities": lambda model: torchscript.package(nn.Sequential(model, nn.Softmax(1)), EXAMPLE),
    "pt2": exported,
}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_program_is_sold_and_traced(kind, inspected, digits, sell_and_trace, tmp_path):
    (tmp_path / "model").write_bytes(PROGRAMS[kind](inspected.classifier))
    options = ["--file", tmp_path / "model", "--samples", digits.samples]
    model, case = sell_and_trace(digits.images, digits.labels, *options)
    assert model["accuracy"] == pytest.approx(inspected.accuracy)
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


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_an_architecture_is_traced_with_its_tracer_cut_off(kind, inspected, digits, sell_and_trace, tmp_path):
    torch.manual_seed(0)
    name, build, classes = ARCHITECTURES[kind]
    network, images, labels = build(num_classes=classes), inspected.images / 255, inspected.labels % classes
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for chosen in torch.randint(300, (100, 32)):
        optimiser.zero_grad()
        pixels = images[chosen, : 1 if kind == "grey" else 3]
        nn.functional.cross_entropy(network(pixels), labels[chosen]).backward()
        optimiser.step()
    np.savez(tmp_path / "samples.npz", images=images[300:], labels=labels[300:])
    file = safetensors.torch.save(network.state_dict()) if name else torchscript.package(network.eval(), EXAMPLE)
    (tmp_path / "model").write_bytes(file)
    options = ["--architecture", name, "--weights"] if name else ["--file"]
    options += [tmp_path / "model", "--samples", tmp_path / "samples.npz"]
    _, case = sell_and_trace(digits.images, digits.labels % classes, *options, cut=True)
    assert case["ranking"][0]["buyer_name"] == "second"
    # A first layer of one channel has few quiet directions to mark.
    assert case["ranking"][0]["p_value"] < (0.01 if kind == "grey" else 0.001)


SAVED_WEIGHTS = {
    "state dict": pickled,
    "module prefix": lambda weights: pickled({f"module.{name}": value for name, value in weights.items()}),
    "checkpoint": lambda weights: pickled({"epoch": 3, "model_state_dict": weights, "optimizer": {}}),
    "half precision": lambda weights: safetensors.torch.save({n: value.half() for n, value in weights.items()}),
}


@pytest.mark.parametrize("form", SAVED_WEIGHTS)
def test_weights_as_people_save_them(form, inspected):
    own = inspected.network.module
    loaded = open_network("small", SAVED_WEIGHTS[form](dict(own.state_dict())), trusted=True).module
    assert torch.allclose(predict(loaded, EXAMPLE), predict(own, EXAMPLE), atol=0.05)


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
