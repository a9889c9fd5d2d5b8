"""A model is read as its own library reads it, and a buyer's weights go back into that library."""

import csv
import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torchvision import transforms

from taggant.errors import InvalidInput, NotFound
from taggant.inputs.classifiers import inspect, open_network
from taggant.inputs.readings import readings_of
from taggant.options import Preprocessing
from taggant.tracing import torchscript
from taggant.tracing.copies import predict

from .networks import trained
from .pictures import saved, zipped

PHOTOS = Path(__file__).parents[2] / "shared" / "data" / "photos"
NAMES = [f"digit {number}" for number in range(10)]
NORMALISED = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def as_photo(image):
    """Wider than it is high, by an odd number of pixels once it is resized."""
    return transforms.functional.to_pil_image(transforms.functional.pad(image, (5, 2, 6, 2))).resize((129, 106))


def assert_read_alike(found, photos, pipeline, tmp_path):
    """`pipeline` gives the library's own logits for photos. Samples and evidence must both give the same."""
    with torch.no_grad():
        theirs = pipeline(photos)
    evidence = torch.stack([next(iter(readings_of(found.spec, saved(each), "x").values())) for each in photos])
    ours = predict(found.classifier, evidence)
    assert (ours - theirs).abs().max() < 0.04 * (theirs.max() - theirs.min())
    assert (ours.argmax(1) == theirs.argmax(1)).sum() >= len(photos) - 1
    # Labelled by the library itself.
    files = {
        f"#{label}/{number}.png": saved(each)
        for number, (each, label) in enumerate(zip(photos, theirs.argmax(1).tolist(), strict=True))
    }
    (tmp_path / "own.zip").write_bytes(zipped(files))
    assert (
        inspect(found.network, tmp_path / "own.zip", Preprocessing(class_names=found.spec.class_names)).accuracy >= 95
    )


@pytest.fixture(scope="module")
def tiny(inspected):
    config = transformers.ResNetConfig(
        embedding_size=24, hidden_sizes=[24, 48], depths=[1, 1], layer_type="basic", id2label=dict(enumerate(NAMES))
    )
    build = partial(transformers.ResNetForImageClassification, config)
    return trained(
        build, inspected.images / 127.5 - 1, inspected.labels, lambda network, pixels: network(pixels).logits
    )


@pytest.fixture
def folder(tiny, tmp_path):
    tiny.save_pretrained(tmp_path / "saved")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, **NORMALISED).save_pretrained(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.fixture
def samples(inspected, tmp_path):
    np.savez(tmp_path / "samples.npz", images=inspected.images[300:], labels=inspected.labels[300:])
    return tmp_path / "samples.npz"


SQUARE, LARGER = ({"height": side, "width": side} for side in (32, 37))
PROCESSORS = {
    "ConvNext": {"size": {"shortest_edge": 32}, "crop_pct": 0.875},
    "ViT": {"size": SQUARE},
    "DeiT": {"size": LARGER, "crop_size": SQUARE},
    "Bit": {"size": {"shortest_edge": 35}, "crop_size": SQUARE},
    "Levit": {"size": {"shortest_edge": 32}, "crop_size": SQUARE},
    "MobileNetV2": {"size": {"shortest_edge": 36}, "crop_size": SQUARE, "resample": 0},
}


@pytest.mark.parametrize("kind", PROCESSORS)
def test_a_transformers_model_keeps_its_processor(kind, tiny, folder, samples, digits, tmp_path):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**PROCESSORS[kind], **NORMALISED)
    processor.save_pretrained(folder)
    found = inspect(open_network(None, folder, trusted=True), samples, Preprocessing())
    assert found.spec.class_names == NAMES
    photos = list(map(as_photo, digits.images[:40]))
    assert_read_alike(found, photos, lambda some: tiny(**processor(some, return_tensors="pt")).logits, tmp_path)


def test_a_buyers_safetensors_load_with_from_pretrained(
    tiny, folder, samples, digits, sell_and_trace, taggant, tmp_path
):
    options = ["--file", folder, "--samples", samples, "--format", "safetensors"]
    _, case = sell_and_trace(digits.images, digits.labels, *options, cut=True)
    assert case["ranking"][0]["buyer_name"] == "second" and case["ranking"][0]["p_value"] < 0.001

    taggant(
        "copies", "export", "m", "second", "--format", "safetensors", "--output", tmp_path / "own/model.safetensors"
    )
    theirs = transformers.pipeline("image-classification", str(tmp_path / "own"), device="cpu")
    sold, pixels = torchscript.load((tmp_path / "copy.pt").read_bytes()), digits.images[:5]
    logits = theirs.model(2 * pixels - 1).logits
    assert torch.allclose(logits, sold.classifier(pixels), atol=1e-4)
    assert not torch.allclose(logits, tiny(2 * pixels - 1).logits, atol=1e-3)
    assert theirs(as_photo(pixels[0]))[0]["label"] in NAMES
    manifest = json.loads((tmp_path / "own/model.manifest.json").read_text())["statement"]
    assert set(manifest["files"]) == {"torchscript", "safetensors"}
    assert [manifest["preprocessing"][name] for name in ("resize", "centre_crop", "interpolation")] == [
        [36],
        [32, 32],
        "bicubic",
    ]


def changed_config(folder, **fields):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | fields))


def without_head(folder):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    kept = {name: value for name, value in weights.items() if not name.startswith("classifier")}
    safetensors.torch.save_file(kept, folder / "model.safetensors")


DAMAGE = {
    "no preprocessor_config.json": lambda folder: (folder / "preprocessor_config.json").unlink(),
    "are missing, as classifier": without_head,
    "not one of transformers' own": partial(changed_config, architectures=["Own"], auto_map={"AutoConfig": "own.Own"}),
    "quantised": partial(changed_config, quantization_config={}),
    "does more than resize": lambda folder: transformers.MobileViTImageProcessor().save_pretrained(folder),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_folder_that_would_be_misread_is_refused(cause, folder):
    DAMAGE[cause](folder)
    with pytest.raises(InvalidInput, match=cause):
        open_network(None, folder, trusted=True)


def test_a_configuration_cannot_name_code_to_fetch(folder):
    changed_config(
        folder, _attn_implementation_internal="somebody/kernel", more={"attn_implementation": "somebody/kernel"}
    )
    assert b"somebody/kernel" not in open_network(None, folder, trusted=True).stored


def test_weights_are_sold_alone_only_if_they_are_marked_and_offered(taggant, digits, tmp_path):
    options = ["--file", digits.model, "--samples", digits.samples]
    with pytest.raises(InvalidInput, match="does not mark the weights"):
        taggant("models", "add", "m", *options, "--recipe", "paper", "--format", "safetensors")
    taggant("models", "add", "m", *options)
    taggant("buyers", "add", "b")
    taggant("issue", "m", "b")
    with pytest.raises(NotFound, match="only as torchscript"):
        taggant("copies", "export", "m", "b", "--format", "safetensors", "--output", tmp_path / "file")


@pytest.mark.parametrize("transform_input", [True, False])
def test_googlenets_second_normalisation_is_found_from_the_samples(transform_input, inspected, samples):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    normalise = transforms.Normalize(mean, std)
    build = partial(torchvision.models.googlenet, num_classes=10, init_weights=False, transform_input=transform_input)
    network = trained(partial(build, aux_logits=False), normalise(inspected.images / 255), inspected.labels, steps=40)
    # Heads for training, of the size that fine-tuning leaves them.
    weights = network.state_dict() | {"aux1.fc2.weight": torch.zeros(1000, 1024)}
    file = safetensors.torch.save(weights)
    found = inspect(open_network("googlenet", file, trusted=False), samples, Preprocessing(mean=mean, std=std))
    pixels = found.images[:50] / 255
    assert torch.allclose(predict(found.classifier, pixels), predict(network, normalise(pixels)), atol=1e-2)


def test_a_seller_states_its_own_crop(inspected, digits, taggant, tmp_path):
    files = {f"{int(label)}/{n}.png": saved(as_photo(digits.images[n])) for n, label in enumerate(digits.labels[:60])}
    (tmp_path / "photos.zip").write_bytes(zipped(files))
    options = ["--file", digits.model, "--samples", tmp_path / "photos.zip", "--recipe", "paper", "--json"]
    with pytest.raises(InvalidInput, match="at least the input size"):
        taggant("models", "add", "m", *options, "--resize", 30)
    model = taggant(
        "models",
        "add",
        "m",
        *options,
        "--resize",
        36,
        "--interpolation",
        "lanczos",
        "--classes",
        ",".join("0123456789"),
    )
    spec, photo = type(inspected.spec)(**model["spec"]), as_photo(digits.images[0])
    steps = [transforms.Resize(36, Image.LANCZOS), transforms.CenterCrop(32), transforms.ToTensor()]
    usual = next(iter(readings_of(spec, saved(photo), "x").values()))
    assert model["accuracy"] > 85 and (usual - transforms.Compose(steps)(photo)).abs().mean() < 0.5 / 255


def through_timm(name):
    network = timm.create_model(name, pretrained=True).eval()
    steps = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return lambda photos: network(torch.stack(list(map(steps, photos))))


def through_transformers(name):
    parts = transformers.pipeline("image-classification", name, device="cpu")
    return lambda photos: parts.model(**parts.image_processor(photos, return_tensors="pt")).logits


@pytest.mark.skipif(not PHOTOS.is_dir(), reason="../shared is not there")
@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("resnet18.a1_in1k", through_timm),
        pytest.param("microsoft/resnet-50", through_transformers, marks=pytest.mark.slow),
        pytest.param("google/vit-base-patch16-224", through_transformers, marks=pytest.mark.slow),
    ],
)
def test_a_published_model_labels_real_photos_as_its_library_does(name, library, tmp_path):
    rows = list(csv.DictReader(io.StringIO((PHOTOS / "labels.csv").read_text())))[:24]
    ids = timm.data.ImageNetInfo().label_names()
    files = {f"{ids[int(row['label'])]}/{row['file']}": (PHOTOS / row["file"]).read_bytes() for row in rows}
    (tmp_path / "photos.zip").write_bytes(zipped(files))
    found = inspect(open_network(name, None, trusted=False), tmp_path / "photos.zip", Preprocessing())
    assert found.accuracy > 70 and "public" in found.notices[0]
    photos = [Image.open(io.BytesIO(data)).crop((0, 20, 299, 270)) for data in files.values()]
    assert_read_alike(found, photos, library(name), tmp_path)
