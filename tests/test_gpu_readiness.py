"""What has to hold on a GPU, shown without one."""

import numpy as np
import pytest
import timm
import torch
from torch import nn

from taggant.errors import InvalidInput
from taggant.evaluation.attacks import attack
from taggant.inputs.classifiers import open_network
from taggant.tracing import Exhibit, release_copy, torchscript, trace
from taggant.tracing.copies import fooled_by, predict
from taggant.tracing.recipe import secret_at

from .gpu_stand_ins import as_if_saved_on_a_gpu, with_rounded_convolutions
from .test_models import EXAMPLE, PROGRAMS


def test_a_copy_is_checked_in_full_precision(keyed, inspected, monkeypatch):
    def load_on_a_gpu(*arguments, load=torchscript.load):
        return with_rounded_convolutions(load(*arguments))

    monkeypatch.setattr(torchscript, "load", load_on_a_gpu)
    monkeypatch.setattr("taggant.tracing.release.FILE_TOLERANCE", 1e-6)
    assert release_copy(keyed, inspected.images, inspected.labels, np.random.default_rng(0)).accuracy > 90


def test_an_attack_that_stops_on_a_gpus_boundary_is_still_adversarial(keyed, keyring, digits):
    copy, images, labels = keyed.build(secret_at(keyring, 0)), digits.images[:8], digits.labels[:8]
    fooling = attack("hopskipjump", copy, images, labels, 0, 1500).images
    # The worst that 10 bits were seen to do to a margin, with room to spare.
    near, far = images, fooling
    for _ in range(20):
        middle = (near + far) / 2
        is_past = (fooled_by(predict(copy, middle), labels) > -0.004).view(-1, 1, 1, 1)
        near, far = near.where(is_past, middle), middle.where(is_past, far)
    alone = {"key": keyring["key"][:1]}
    assert all(
        trace(keyed, [Exhibit(image, int(label))], alone).verdict != "not_adversarial"
        for image, label in zip(far, labels, strict=True)
    )


class MakesTensors(nn.Module):
    def forward(self, pixels):
        return pixels + torch.linspace(0, 0.01, pixels.shape[-1], device=pixels.device)


@pytest.mark.parametrize("name", ["xcit_nano_12_p16_224", "edgenext_xx_small", "without weights"])
def test_a_packaged_model_follows_its_device(name):
    own = name == "without weights"
    model = (nn.Sequential(MakesTensors(), nn.Conv2d(3, 3, 1)) if own else timm.create_model(name)).eval()
    file = torchscript.package(model, EXAMPLE)
    with torchscript.unoptimised():
        assert torch.allclose(predict(torchscript.load(file), EXAMPLE), predict(model, EXAMPLE), atol=1e-5)
    graph = torchscript.load(file).inlined_graph
    assert not [node for node in graph.findAllNodes("prim::Constant") if str(node.output().type()) == "Device"]


@pytest.mark.parametrize("kind", ["torchscript", "pt2"])
def test_a_program_that_was_saved_on_a_gpu_opens_without_one(kind, inspected):
    model = nn.Sequential(MakesTensors(), inspected.classifier)
    saved = PROGRAMS["pt2"](model) if kind == "pt2" else torch.jit.trace(model, EXAMPLE).save_to_buffer()
    assert b"cuda" in (file := as_if_saved_on_a_gpu(saved))
    assert torch.allclose(predict(open_network(None, file, trusted=True).module, EXAMPLE), predict(model, EXAMPLE))


def test_pgd_stays_on_the_device_that_it_is_given(inspected, digits, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    outcome = attack("pgd", inspected.classifier, digits.images[:2], digits.labels[:2], 0, 2, "cpu")
    assert not torch.equal(outcome.images, digits.images[:2])


@pytest.mark.parametrize(
    ("setting", "gpus", "chosen"),
    [
        ("auto", 0, "cpu"),
        ("auto", 2, "cuda"),
        ("cpu", 2, "cpu"),
        ("cuda:1", 2, "cuda:1"),
        ("cuda:2", 2, ""),
        ("x", 0, ""),
    ],
)
def test_a_setting_chooses_the_device(setting, gpus, chosen, monkeypatch):
    from taggant.tracing.devices import chosen_device

    monkeypatch.setenv("TAGGANT_DEVICE", setting)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    if chosen:
        assert chosen_device() == torch.device(chosen)
    else:
        with pytest.raises(InvalidInput, match="TAGGANT_DEVICE"):
            chosen_device()
