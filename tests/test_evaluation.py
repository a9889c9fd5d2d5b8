import io

import numpy as np
import pytest
import torch
from PIL import Image

from taggant.errors import InvalidInput
from taggant.evaluation.attacks import attack
from taggant.evaluation.attacks.oracle import Oracle
from taggant.evaluation.evasion import SHEDDERS, Means
from taggant.evaluation.experiments import EVASIONS, LABEL_ONLY, TRANSFERRING
from taggant.evaluation.forms import FARTHEST_PUSH, as_png, push
from taggant.evaluation.innocence import KINDS
from taggant.evaluation.results import rate
from taggant.inputs.framing import resized
from taggant.inputs.images import png_of
from taggant.tracing import torchscript
from taggant.tracing.copies import fooled_by, predict
from taggant.tracing.recipe import secret_at


@pytest.mark.parametrize("name", LABEL_ONLY)
def test_an_attack_is_seeded_keeps_its_budget_and_closes_in(name, inspected, digits):
    images, labels, asked = digits.images[:3], digits.labels[:3], []

    def labels_only(pixels):
        asked.append(len(pixels))
        return torch.eye(10)[inspected.classifier(pixels).argmax(1)]

    outcome = attack(name, labels_only, images, labels, 0, 500)
    assert outcome.queries.max() <= 500 and sum(asked) == outcome.queries.sum() + len(images)
    assert outcome.succeeded.all()
    assert (predict(inspected.classifier, outcome.images).argmax(1) != labels).all()
    early, again = (attack(name, labels_only, images, labels, 0, 100).images for _ in range(2))
    assert torch.equal(early, again)
    assert (outcome.images - images).norm() < (early - images).norm()


def test_queries_are_answered_in_full_precision():
    def says_whether_convolutions_are_rounded(pixels):
        return torch.eye(2)[[int(torch.backends.cudnn.allow_tf32)]]

    assert Oracle(says_whether_convolutions_are_rounded).labels(np.zeros((1, 3, 8, 8), np.float32)) == 0
    assert torch.backends.cudnn.allow_tf32


def test_an_attack_that_fails_says_so(digits):
    outcome = attack("surfree", lambda pixels: torch.ones(len(pixels), 1), digits.images[:1], torch.tensor([0]), 0, 50)
    assert not outcome.succeeded.any() and torch.equal(outcome.images, digits.images[:1])


def test_a_push_goes_just_far_enough_and_survives_its_file():
    def brighter_than_half(pixels):
        return torch.stack([torch.full((len(pixels),), 0.5), pixels.mean((1, 2, 3))], 1)

    originals = torch.full((2, 3, 8, 8), 0.4)
    steps = torch.tensor([0.05, 0.09 / FARTHEST_PUSH]).view(2, 1, 1, 1)
    images, reached = push(brighter_than_half, originals, originals + steps, torch.zeros(2, dtype=int), as_png)
    assert reached.tolist() == [True, False]
    assert (np.array(Image.open(io.BytesIO(png_of(images[0])))) == 128).all()


def test_a_rate_has_its_wilson_interval():
    assert str(rate([True] * 81 + [False] * 182)) == "30.8% (25.5 to 36.6, n=263)"


@pytest.mark.parametrize("name", SHEDDERS)
def test_each_way_of_shedding_changes_the_model(name, keyed, keyring, inspected, digits):
    model = keyed.build(secret_at(keyring, 0)).classifier
    before = predict(model, digits.images[:8])
    means = Means(inspected.images, inspected.labels, keyed)
    shed = SHEDDERS[name](model, 0.01 if name == "distil" else EVASIONS[name][-1], means)
    after = predict(shed, digits.images[:8])
    assert after.isfinite().all() and not torch.allclose(before, after)


def test_evaluate_reports_resumes_and_guards_its_folder(taggant, digits, tmp_path):
    folder = tmp_path / "run"
    command = ["evaluate", "--file", digits.model, "--samples", digits.samples, "--output", folder, "--json"]
    command += ["--attack", "qeba", "--budget", "qeba=600", "--examples", 10, "--copies", 4, "--buyers", 5]
    command += ["--pooled-buyers", 100, "--experiment", "tracing", "--processes", 1]
    taggant(*command)
    (kept,) = folder.glob("examples/*/*")
    written = kept.stat().st_mtime_ns

    tables = taggant(*command, "--experiment", "false-accusations", "--innocent-cases", 100)["tables"]
    assert kept.stat().st_mtime_ns == written
    saved = next(row for row in tables["tracing"]["rows"] if row["evidence"] == "saved")
    assert saved["ranked first"]["total"] >= 5 and saved["ranked first"]["percent"] >= 70
    assert len(tables["false_accusations"]["rows"]) >= 16
    assert all(row["binomial p"] > 0.01 for row in tables["false_accusations"]["rows"])
    report = (folder / "report.html").read_text()
    assert "data:image/png" in report and "://" not in report
    with pytest.raises(InvalidInput, match="choose a new folder"):
        taggant(*command, "--seed", 1)


def test_evaluate_works_cases_and_counts_transferred_examples(taggant, digits, tmp_path, monkeypatch):
    monkeypatch.setattr("taggant.evaluation.experiments.TRIES", {"pgd": 1, "mi-di-ti": 0.3})
    monkeypatch.setattr(
        "taggant.evaluation.innocence.KINDS", {name: kind for name, kind in KINDS.items() if kind.needs == "transfer"}
    )
    command = ["evaluate", "--file", digits.model, "--samples", digits.samples, "--output", tmp_path, "--json"]
    command += ["--attack", "pgd", "--attack", "mi-di-ti", "--examples", 20, "--side-examples", 10, "--cases", 2]
    command += ["--innocent-cases", 50, "--processes", 1, "--buyers", 100, "--pooled-buyers", 100]
    command += ["--tactic", "mi-di-ti,prune=0.2,3"]
    for name in ("pooling", "logs", "readings", "false-accusations", "evasion"):
        command += ["--experiment", name]
    tables = taggant(*command)["tables"]
    rows = {row["evidence"]: row for row in tables["casework"]["rows"]}
    assert rows["mi-di-ti, pooled, with found_at"]["identified"]["total"] == 2 and any("log" in name for name in rows)
    assert not any(row["innocents named"] for row in rows.values())
    alone, pooled = tables["evasion"]["rows"]
    assert (alone["images"], pooled["images"], pooled["identified"]["total"]) == (1, 3, 2)
    assert alone["identified"]["total"] == alone["harmful"]["hits"] <= 6
    with pytest.raises(InvalidInput, match="not a tactic"):
        taggant(*command, "--tactic", "pgd,filter,3")
    assert [(row["cases"], row["accusations"]) for row in tables["false_accusations"]["rows"]] == [(50, 0)]


@pytest.mark.slow
def test_evaluate_traces_leaks(taggant, digits, tmp_path):
    asked = ["--experiment", "leaks", "--experiment", "innocent-leaks", "--leak", "average=2,file", "--leak", "cut,400"]
    sizes = ["--cases", 1, "--copies", 4, "--buyers", 20, "--pooled-buyers", 20, "--innocent-cases", 4]
    given = ["--file", digits.model, "--samples", digits.samples, "--output", tmp_path / "run", "--processes", 1]
    tables = taggant("evaluate", *given, *asked, *sizes, "--json")["tables"]
    assert [row["identified"]["hits"] for row in tables["leaks"]["rows"]] == [1, 1]
    assert [(row["cases"], row["accusations"]) for row in tables["false_accusations"]["rows"]] == [(4, 0)] * 6


@pytest.mark.parametrize("name", TRANSFERRING)
def test_a_transfer_attack_is_seeded_and_stays_within_8_levels_of_8_bits(name, inspected, digits):
    images, labels = as_png(digits.images[:20]), digits.labels[:20]
    first, again, other = (attack(name, inspected.classifier, images, labels, seed).images for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other) and torch.equal(first, as_png(first))
    assert 255 * (first - images).abs().max() == pytest.approx(8, abs=1e-3)
    before, after = (fooled_by(predict(inspected.classifier, each), labels) for each in (images, first))
    assert (after > before).all()


@pytest.mark.parametrize(
    "architecture",
    ["small", *(pytest.param(name, marks=pytest.mark.slow) for name in ("resnet50", "vgg19"))],
)
def test_what_train_writes_can_be_sold_and_traced(architecture, taggant, inspected, tmp_path):
    chosen = inspected.labels < 3
    for number, (image, label) in enumerate(zip(inspected.images[chosen], inspected.labels[chosen], strict=True)):
        (tmp_path / "images" / "abc"[label]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / "abc"[label] / f"{number}.png").write_bytes(png_of(image / 255))
    model, options = tmp_path / "model", ["--architecture", architecture, "--epochs", 6, "--batch", 16, "--anneal"]
    options += {"resnet50": ["--size", 64, "--learning-rate", 1e-3], "vgg19": ["--size", 32]}.get(architecture, [])
    taggant("train", tmp_path / "images", "--output", model, *options)
    # Fitting `keyed` to 140 million weights would take minutes.
    recipe = ["--recipe", "paper" if architecture == "vgg19" else "keyed"]
    added = taggant("models", "add", "m", "--file", model, "--samples", tmp_path / "images", *recipe, "--json")
    assert added["accuracy"] > 70 and added["spec"]["class_names"] == ["a", "b", "c"]

    taggant("buyers", "add", "first", "second")
    taggant("issue", "m", "first", "second")
    taggant("copies", "export", "m", "second", "--output", tmp_path / "copy.pt")
    copy, image = (
        torchscript.load((tmp_path / "copy.pt").read_bytes()),
        resized(inspected.images[chosen][:1] / 255, added["spec"]["size"]),
    )
    answer = predict(copy, image).argmax(1)
    outcome = attack("surfree", copy, image, answer, 0, 300)
    assert outcome.succeeded.all()
    np.save(tmp_path / "suspect.npy", outcome.images)
    case = taggant("trace", "m", tmp_path / "suspect.npy", "--true-label", "abc"[answer], "--json")
    assert case["verdict"] != "not_adversarial" and len(case["ranking"]) == 2
