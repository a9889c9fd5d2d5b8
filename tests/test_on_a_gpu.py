"""Left to `make test-gpu`, and needs a real one."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from torch import nn

from taggant.demo.local import COMMAND
from taggant.evaluation.attacks import attack
from taggant.evaluation.experiments import BUDGETS, LABEL_ONLY
from taggant.options import Marking
from taggant.tracing import Exhibit, fit_recipe, release_copy, torchscript, trace
from taggant.tracing.copies import predict
from taggant.tracing.recipe import secret_at
from taggant.tracing.release import agree

from .networks import EXAMPLE
from .test_gpu_readiness import MakesTensors

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("recipe", ["keyed", "paper"])
def test_a_copy_is_released_on_a_gpu_and_runs_anywhere(recipe, inspected, digits):
    fitted = fit_recipe(inspected.classifier, inspected.images, inspected.labels, Marking(recipe=recipe))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    file = release_copy(fitted, inspected.images, inspected.labels, np.random.default_rng(0)).file
    assert torch.cuda.max_memory_allocated() > before
    on_cpu, on_gpu = (predict(torchscript.load(file, each), digits.images, each) for each in ("cpu", "cuda"))
    assert agree(on_gpu, on_cpu)


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224", "xcit_nano_12_p16_224", "edgenext_xx_small"])
def test_a_packaged_model_runs_on_a_gpu(name):
    model, images = timm.create_model(name).eval(), torch.rand(3, 3, 224, 224)
    shipped = torchscript.load(torchscript.package(model, images[:2]), "cuda")
    assert torch.allclose(predict(shipped, images, "cuda"), predict(model, images), atol=1e-3)


@pytest.mark.parametrize("name", BUDGETS)
def test_an_attack_on_a_gpu_is_traced_on_the_cpu(name, keyed, keyring, digits):
    sold = torchscript.load(torchscript.package(keyed.build(secret_at(keyring, 0)), EXAMPLE), "cuda")
    count, budget = (6, 2500) if name in LABEL_ONLY else (200, 20)
    images, labels = digits.images[:count], digits.labels[:count]
    outcome = attack(name, sold, images, labels, 0, budget, "cuda")
    fooling = zip(outcome.images[outcome.succeeded][:10], labels[outcome.succeeded], strict=False)
    result = trace(keyed, [Exhibit(image, int(label)) for image, label in fooling], {"key": keyring["key"][:5]})
    assert result.ranking[0] == 0 and result.verdict != "not_adversarial"


@pytest.mark.parametrize("kind", ["torchscript", "pt2"])
def test_a_program_from_a_gpu_is_registered_where_there_is_none(kind, inspected, digits, tmp_path):
    classifier = copy.deepcopy(inspected.classifier)
    model, example = nn.Sequential(MakesTensors(), classifier).eval().cuda(), EXAMPLE.cuda()
    file = tmp_path / "model.pt2"
    if kind == "pt2":
        torch.export.save(torch.export.export(model, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},)), file)
    else:
        torch.jit.trace(model, example).save(file)
    command = [*COMMAND, "models", "add", "m", "--file", file, "--samples", digits.samples]
    done = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_buyers_default_settings_give_the_checked_answers(keyed, inspected, digits, tmp_path):
    file = release_copy(keyed, inspected.images, inspected.labels, np.random.default_rng(0)).file
    (tmp_path / "copy.pt").write_bytes(file)
    torch.save(digits.images, tmp_path / "images.pt")
    # The optimiser rewrites the program after its first few calls.
    script = (
        "import torch; copy, images = torch.jit.load('copy.pt', 'cuda'), torch.load('images.pt').cuda()\n"
        "with torch.no_grad(): torch.save([copy(images).cpu() for _ in range(4)][-1], 'scores.pt')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    checked = predict(torchscript.load(file), digits.images)
    assert agree(torch.load(tmp_path / "scores.pt"), checked)
