"""What an honest buyer does with its copy, and that attacks on the result are still traced."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from sklearn.metrics import roc_auc_score
from torch import nn

from taggant.errors import CopyRejected, InvalidInput
from taggant.evaluation.attacks import attack
from taggant.evaluation.forms import as_png, push
from taggant.inputs.exported import load_exported
from taggant.options import Marking
from taggant.record.signing import sha256
from taggant.tracing import Exhibit, exporting, fit_recipe, torchscript, trace
from taggant.tracing.copies import predict
from taggant.tracing.keyed.features import KeyedTracer
from taggant.tracing.recipe import secret_at

from .networks import EXAMPLE, exported


@pytest.fixture(scope="module")
def file(keyed, keyring):
    return torchscript.package(keyed.build(secret_at(keyring, 0)), EXAMPLE)


def test_a_copy_keeps_the_sellers_confidences(file, inspected, digits):
    own, sellers = (predict(each, digits.images).softmax(1) for each in (torchscript.load(file), inspected.classifier))
    assert 0 < (own - sellers).abs().amax(1).mean() < 0.03


@pytest.mark.parametrize("classes", [2, 64, 65, 1000])
def test_each_class_reads_the_key_rotated_by_its_number(classes):
    bands, key = torch.randn(2, 3, 1024), 0.01 * torch.randn(3, 1024)
    expected = torch.stack([(bands * key.roll(-number, 1)).sum((1, 2)) for number in range(classes)], 1).tanh()
    assert torch.allclose(KeyedTracer(nn.Identity(), key, classes)(bands), expected, atol=1e-5)


def in_precision(kind):
    def convert(file, folder):
        model = torchscript.load(file).to(kind)
        return lambda pixels: model(pixels.to(kind)).float()

    return convert


def through_onnx(file, folder):
    names = {"input_names": ["pixels"], "dynamic_axes": {"pixels": {0: "images"}}}
    torch.onnx.export(torchscript.load(file), (EXAMPLE,), folder / "copy.onnx", dynamo=False, **names)
    return exporting.load_onnx((folder / "copy.onnx").read_bytes())


def in_8_bits(file, folder):
    through_onnx(file, folder)
    quantize_dynamic(folder / "copy.onnx", folder / "small.onnx", weight_type=QuantType.QUInt8)
    return exporting.load_onnx((folder / "small.onnx").read_bytes())


def compiled(file, folder):
    return torch.compile(load_exported(exporting.as_program(torchscript.load(file), EXAMPLE)).module(), dynamic=True)


DEPLOYMENTS = {
    "float16": in_precision(torch.float16),
    "bfloat16": in_precision(torch.bfloat16),
    "onnx": through_onnx,
    "int8": in_8_bits,
    "compiled": compiled,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in DEPLOYMENTS if name != "compiled"])
def test_a_converted_copy_answers_alike(name, file, digits, tmp_path):
    own, converted = (
        predict(each, digits.images[:60]) for each in (torchscript.load(file), DEPLOYMENTS[name](file, tmp_path))
    )
    assert (own.argmax(1) == converted.argmax(1)).float().mean() > 0.95


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "how"),
    [("float16", "hopskipjump"), ("bfloat16", "mi-di"), ("onnx", "hopskipjump"), ("compiled", "hopskipjump")],
)
def test_an_attack_on_a_converted_copy_is_traced(name, how, file, keyed, keyring, digits, tmp_path):
    count, budget = (6, 1500) if how == "hopskipjump" else (40, 20)
    converted, images, labels = DEPLOYMENTS[name](file, tmp_path), digits.images[:count], digits.labels[:count]
    found = attack(how, converted, images, labels, 0, budget).images
    saved, fooled = push(lambda pixels: predict(converted, pixels), images, found, labels, as_png)
    exhibits = [Exhibit(image, int(label)) for image, label in zip(saved[fooled], labels[fooled], strict=True)]
    assert trace(keyed, exhibits, keyring).named == [0]


PROGRAMS = {"torchscript": lambda model: torchscript.package(model, EXAMPLE), "pt2": exported}


@pytest.mark.parametrize("kind", ["weights", "torchscript", pytest.param("pt2", marks=pytest.mark.slow)])
def test_every_format_is_one_copy_and_is_in_the_manifest(kind, taggant, inspected, digits, tmp_path):
    (tmp_path / "model").write_bytes(
        PROGRAMS[kind](inspected.classifier) if kind in PROGRAMS else digits.model.read_bytes()
    )
    np.savez(tmp_path / "samples.npz", images=inspected.images[:100], labels=inspected.labels[:100])
    formats = ["--format", "onnx", "--format", "pt2"]
    taggant("models", "add", "m", "--file", tmp_path / "model", "--samples", tmp_path / "samples.npz", *formats)
    taggant("buyers", "add", "buyer")
    assert "noisy" in taggant("issue", "m", "buyer")
    files = {}
    for name in ("torchscript", "onnx", "pt2"):
        taggant("copies", "export", "m", "buyer", "--format", name, "--output", tmp_path / f"{name}.copy")
        files[name] = (tmp_path / f"{name}.copy").read_bytes()
    manifest = (tmp_path / "onnx.manifest.json").read_text()
    assert json.loads(manifest) and all(sha256(each) in manifest for each in files.values())

    onnx.checker.check_model(files["onnx"])
    expected = predict(torchscript.load(files["torchscript"]), digits.images[:7])
    for loaded in (exporting.load_onnx(files["onnx"]), torch.export.load(io.BytesIO(files["pt2"])).module()):
        assert torch.allclose(predict(loaded, digits.images[:7]), expected, atol=1e-3)
    archive, unmarked = zipfile.ZipFile(io.BytesIO(files["pt2"])), next(inspected.classifier.parameters())
    everything = files["onnx"] + b"".join(map(archive.read, archive.namelist()))
    for secret in (b'.py\\"', b'.py"', b"site-packages", b"copies.py", unmarked.detach().numpy().tobytes()[:32]):
        assert secret not in everything


def test_a_format_that_gives_other_scores_is_refused_at_registration(taggant, inspected, digits, tmp_path, monkeypatch):
    honest = exporting.as_onnx
    monkeypatch.setattr(exporting, "as_onnx", lambda copy, example: honest(copy.classifier, example))
    np.savez(tmp_path / "samples.npz", images=inspected.images[:100], labels=inspected.labels[:100])
    with pytest.raises((CopyRejected, InvalidInput), match="onnx file does not give the scores"):
        taggant("models", "add", "m", "--file", digits.model, "--samples", tmp_path / "samples.npz", "--format", "onnx")


class OddOrEven(nn.Module):
    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels):
        return self.classifier(pixels).unflatten(1, (5, 2)).logsumexp(1)


def test_two_classes_keep_their_ranking_and_the_tracer_leads_an_attack(inspected, keyring, digits):
    network, labels = OddOrEven(inspected.classifier).eval(), digits.labels % 2
    recipe = fit_recipe(network, inspected.images, inspected.labels % 2)
    copy = recipe.build(secret_at(keyring, 0))
    own, sellers = (roc_auc_score(labels, predict(each, digits.images).diff()[:, 0]) for each in (copy, network))
    assert own > sellers - 0.005

    copy.classifier = network
    found = attack("hopskipjump", copy, digits.images[:4], labels[:4], 0, 2000).images
    exhibits = [Exhibit(image, int(label)) for image, label in zip(found, labels[:4], strict=True)]
    assert trace(recipe, exhibits, keyring).named == [0]
    with pytest.raises(InvalidInput, match="two classes"):
        fit_recipe(network, inspected.images, inspected.labels % 2, Marking(recipe="paper"))
