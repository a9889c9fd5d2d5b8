"""A file is read in each way that a deployment usually reads it."""

import io

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from torchvision import models, transforms

from taggant.inputs.readings import readings_of
from taggant.options import Resizing

from .pictures import saved

random = np.random.default_rng(0)
PIXELS = random.integers(256, size=(32, 32, 3), dtype=np.uint8)
EXPECTED = torch.from_numpy(PIXELS).permute(2, 0, 1) / 255
PHOTO = Image.fromarray(random.integers(40, 215, size=(299, 401, 3), dtype=np.uint8))


def nearest(spec, data, wanted, box=None):
    """The name of the reading that comes nearest, and by how many levels of 255 it misses at worst."""
    misses = {
        name: 255 * float((each - wanted).abs().max()) for name, each in readings_of(spec, data, "x", box).items()
    }
    return min(misses.items(), key=lambda pair: pair[1])


def test_a_plain_file_of_the_models_size_has_one_reading(inspected):
    assert list(readings_of(inspected.spec, saved(PIXELS), "x")) == ["as given"]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_rotation_tag_is_tried_both_ways(orientation, kind, inspected):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = saved(PIXELS, kind, exif=exif, lossless=True)
    upright = transforms.ToTensor()(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert nearest(inspected.spec, data, upright) == ("as given", 0)
    assert nearest(inspected.spec, data, EXPECTED) == ("as given, with its rotation tag ignored", 0)


@given(widths=st.tuples(*[st.integers(0, 40)] * 4).filter(any), colour=st.tuples(*[st.integers(0, 255)] * 3))
def test_any_flat_border_is_trimmed(widths, colour, inspected):
    assert nearest(inspected.spec, saved(ImageOps.expand(Image.fromarray(PIXELS), widths, colour)), EXPECTED)[1] == 0


def test_a_box_finds_the_image_in_a_screenshot_even_if_it_is_drawn_loosely(inspected):
    screenshot = PHOTO.copy()
    screenshot.paste(ImageOps.expand(Image.fromarray(PIXELS), 10, "white"), (100, 50))
    assert nearest(inspected.spec, saved(screenshot), EXPECTED, [110, 60, 142, 92]) == ("within the box", 0)
    assert nearest(inspected.spec, saved(screenshot), EXPECTED, [103, 58, 149, 95])[1] == 0


def timms_steps():
    return timm.data.create_transform(
        **timm.data.resolve_data_config(timm.get_pretrained_cfg("resnet18.a1_in1k").to_dict())
        | {"mean": (0,) * 3, "std": (1,) * 3}
    )


STEPS = {
    ("timm", "resnet18.a1_in1k"): timms_steps,
    ("torchvision", "resnet50"): lambda: models.ResNet50_Weights.DEFAULT.transforms(mean=[0] * 3, std=[1] * 3),
    ("torchscript", None): lambda: transforms.Compose(
        [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    ),
    ("pt2", None): lambda: transforms.Compose(
        [transforms.Resize(224), transforms.CenterCrop(224), transforms.ToTensor()]
    ),
}


@pytest.mark.parametrize(("kind", "architecture"), STEPS)
@pytest.mark.parametrize(
    "photo", [PHOTO, PHOTO.rotate(90, expand=True), PHOTO.crop((0, 0, 299, 299))], ids=["wide", "tall", "square"]
)
def test_a_centre_crop_is_read_as_the_library_makes_it(kind, architecture, photo, inspected):
    spec = inspected.spec.model_copy(update={"kind": kind, "architecture": architecture, "size": (224, 224)})
    assert nearest(spec, saved(photo), STEPS[kind, architecture]()(photo))[1] < 1.5


def test_another_size_is_resized_as_the_model_says(inspected):
    def usual(**fields):
        return readings_of(inspected.spec.model_copy(update=fields), saved(PHOTO), "x")["resized whole"]

    assert not torch.allclose(usual(), usual(resizing=Resizing(mode="bicubic", antialias=False)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 40_000), (40_000, 1), (50, 70)])
def test_a_strip_or_a_blank_is_read_in_little_memory(shape, inspected):
    found = readings_of(inspected.spec, saved(np.zeros((*shape, 3), np.uint8)), "x")
    assert [each.shape for each in found.values()] == [(3, 32, 32)]
