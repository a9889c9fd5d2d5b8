"""Write the fixture of a stored format, with the release that brings that format in.

    python tests/formats/write_fixture.py tests/formats/format-N.zip

Only the `taggant` command beside this Python is used, so an installed release writes its own fixture.
The images are generated, and the signing key and secrets in the fixture guard nothing.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn

from taggant.tracing import torchscript

SIDE, CLASSES = 16, ["level", "rising", "upright", "falling"]
EVIDENCE_IMAGES = 6


def stripes(count):
    """Faint tinted stripes, whose direction is the class."""
    labels = torch.randint(len(CLASSES), (count,))
    angles = (labels * torch.pi / len(CLASSES)).view(-1, 1, 1, 1)
    places = torch.arange(SIDE)
    waves = (0.7 * (angles.cos() * places[:, None] + angles.sin() * places) + 7 * torch.rand(count, 1, 1, 1)).sin()
    clouds = nn.functional.interpolate(torch.randn(count, 3, 3, 3), SIDE, mode="bicubic")
    pixels = 0.5 + 0.03 * waves + 0.08 * clouds + 0.002 * torch.randn(count, 3, SIDE, SIDE)
    return (pixels.clamp(0, 1) * 255).round() / 255, labels


def trained(network, prepare=lambda pixels: pixels):
    # Most weights of the large layers stay zero, so that the fixture packs small.
    masks = [(w, torch.rand_like(w) < 600 / w.numel()) for w in network.parameters() if w.dim() > 1]
    optimiser = torch.optim.Adam(network.parameters(), 5e-3)
    for _ in range(400):
        pixels, labels = stripes(64)
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(prepare(pixels)), labels).backward()
        optimiser.step()
        for weight, mask in masks:
            weight.data.masked_fill_(~mask, 0)
    return network.eval()


def taggant(*arguments):
    command = [Path(sys.executable).with_name("taggant"), *map(str, arguments)]
    environment = os.environ | {"TAGGANT_HOME": "home", "LOGNAME": "seller"}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output) if "--json" in arguments else output


def save(image, path, side=SIDE):
    picture = Image.fromarray((image * 255).round().byte().permute(1, 2, 0).numpy())
    picture.resize((side, side), Image.Resampling.LANCZOS).save(path)
    return path


def attack(model):
    """Gives the arguments of `taggant trace` for PGD on acme's copy, and the paths of the originals."""
    copy, (originals, labels) = torch.jit.load(f"{model}-acme.pt"), stripes(EVIDENCE_IMAGES)
    images = originals.clone()
    for _ in range(30):
        loss = nn.functional.cross_entropy(copy(images.requires_grad_()), labels)
        step = torch.autograd.grad(loss, images)[0].sign() / 255
        images = (originals + (images.detach() + step - originals).clamp(-10 / 255, 10 / 255)).clamp(0, 1)
    evidence = [
        [save(image, f"{model}-{number}.png"), "--true-label", CLASSES[label]]
        for number, (image, label) in enumerate(zip(images, labels, strict=True))
    ]
    save(originals[0], f"{model}-original.png")
    save(images[1], f"{model}-enlarged.png", 40)
    return evidence


def register_models():
    images, labels = stripes(200)
    np.savez("samples.npz", images=(images * 255).round().byte(), labels=labels, classes=CLASSES)
    layers = [nn.BatchNorm2d(3), nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 12, 3, 2), nn.BatchNorm2d(12), nn.ReLU()]
    own = trained(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, len(CLASSES))))
    Path("own.pt").write_bytes(torchscript.package(own, images[:2]))
    library = timm.create_model("test_resnet", num_classes=len(CLASSES), in_chans=1)
    trained(library, lambda pixels: (pixels.mean(1, keepdim=True) - 0.5) / 0.1)
    safetensors.torch.save_file(library.state_dict(), "library.safetensors")
    by_name = ["--architecture", "timm/test_resnet", "--weights", "library.safetensors", "--mean", 0.5, "--std", 0.1]
    models = {
        "keyed": ["--file", "own.pt"],
        "paper": ["--file", "own.pt", "--recipe", "paper", "--accuracy-budget", 5],
        "grey-timm": [*by_name, "--level", 0.01],
    }
    for name, options in models.items():
        taggant("models", "add", name, "--samples", "samples.npz", *options)
    for name in ("samples.npz", "own.pt", "library.safetensors"):
        Path(name).unlink()
    return list(models)


def write():
    models, expected = register_models(), {"evidence": {}, "files": {}}
    expected["tokens"] = {b["name"]: b["token"] for b in taggant("buyers", "add", "acme", "bolt", "idle", "--json")}
    for model in models:
        taggant("issue", model, "acme", "bolt", *["idle"] * (model == "keyed"))
        taggant("copies", "export", model, "acme", "--output", f"{model}-acme.pt")
        evidence = attack(model)
        expected["files"][model] = hashlib.sha256(Path(f"{model}-acme.pt").read_bytes()).hexdigest()
        Path(f"{model}-acme.pt").unlink()
        expected["evidence"][model] = pooled = [part for each in evidence for part in each]
        case = taggant("trace", model, *pooled, "--json")
        assert case["ranking"][0]["buyer_name"] == "acme" and bool(case["named"]) == (model != "paper"), case
        taggant("cases", "bundle", case["id"], "--output", f"{model}-bundle.zip")
        if case["named"]:
            taggant("cases", "bundle", case["id"], "--arbiter", "--output", f"{model}-arbiter.zip")
        if model == "keyed":
            twice = taggant("trace", model, *evidence[0], "--original", "keyed-original.png", "--json")
            more = ["keyed-enlarged.png", *evidence[1][1:], "--victim", "bolt"]
            taggant("trace", model, *more, "--case", twice["id"])
            taggant("trace", model, "keyed-original.png", *evidence[0][1:])
    expected["cases"] = [
        taggant("cases", "show", case["id"], "--attempt", attempt, "--json")
        for case in taggant("cases", "list", "--json")["items"]
        for attempt in range(1, case["attempt"] + 1)
    ]
    expected["lists"] = {kind: taggant(kind, "list", "--json") for kind in ("models", "buyers", "copies", "journal")}
    Path("seller.pem").write_text(taggant("public-key"))
    Path("expected.json").write_text(json.dumps(expected, indent=1))


if __name__ == "__main__":
    torch.manual_seed(0)
    with zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as archive, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write()
        for path in sorted(Path().rglob("*")):
            archive.write(path)
