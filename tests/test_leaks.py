"""Whose copy a leaked model came from: the statistics, and every kind of file."""

import copy
import io
import os
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn.utils import prune

from taggant.errors import InvalidInput
from taggant.evaluation.evasion import with_random_weights
from taggant.evaluation.leaking import _in_8_bits
from taggant.inputs.framing import RESIZING, framed, uncropped
from taggant.inputs.leaked import tensors_in
from taggant.inputs.probes import answers_in, pack_probes
from taggant.options import Framing
from taggant.tracing import exporting, fit_recipe, keyring_of, make_probes, torchscript, trace_leak
from taggant.tracing.copies import batches, predict
from taggant.tracing.recipe import secret_at

from .networks import EXAMPLE, pickled, trained

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def sold(keyed, keyring):
    return keyed.build(secret_at(keyring, 7))


def renamed(model, change=lambda tensor: tensor):
    tensors = reversed(model.classifier.state_dict().values())
    return safetensors.torch.save({f"t{n}": change(each).contiguous() for n, each in enumerate(tensors)})


def frozen(model):
    torch.jit.save(torch.jit.freeze(torchscript.load(torchscript.package(model, EXAMPLE))), file := io.BytesIO())
    return file.getvalue()


def pruned(model):
    for layer in model.classifier.modules():
        if isinstance(layer, torch.nn.Conv2d):
            prune.remove(prune.l1_unstructured(layer, "weight", 0.3), "weight")
    return renamed(model)


def as_npz(model):
    np.savez(file := io.BytesIO(), *(each.numpy() for each in model.state_dict().values()))
    return file.getvalue()


def as_qint8(model):
    weights = [each for each in model.classifier.parameters() if each.dim() > 1]
    return pickled([torch.quantize_per_tensor(each.data, each.abs().max() / 127, 0, torch.qint8) for each in weights])


FILES = {
    "torchscript": lambda model: torchscript.package(model, EXAMPLE),
    "frozen": frozen,
    "onnx": lambda model: exporting.as_onnx(model, EXAMPLE),
    "onnx in int8": lambda model: _in_8_bits(exporting.as_onnx(model, EXAMPLE)),
    "pt2": lambda model: exporting.as_program(model, EXAMPLE),
    "checkpoint": lambda model: pickled({"epoch": 3, "model": model.classifier.state_dict(), "rate": np.float32(1)}),
    "whole module": lambda model: pickled(model.classifier.network),
    "old checkpoint": lambda model: pickled(model.state_dict(), _use_new_zipfile_serialization=False),
    "npz": as_npz,
    "qint8": as_qint8,
    "renamed": renamed,
    "bfloat16": lambda model: renamed(model, lambda each: each.bfloat16()),
    "another library's axes": lambda model: renamed(model, lambda t: t.permute(2, 3, 1, 0) if t.dim() == 4 else t.t()),
    "flattened": lambda model: renamed(model, lambda each: each.flatten(1) if each.dim() == 4 else each),
    "pruned": pruned,
    "noisy": lambda model: renamed(model, lambda t: t + 0.3 * t.std() * torch.randn_like(t) if t.dim() > 1 else t),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_names_its_buyer_alone(kind, sold, keyed, keyring):
    clue = keyed.clue_in_weights(tensors_in(FILES[kind](sold), kind))
    assert clue.fitting == clue.total and trace_leak(keyed, clue, keyring).named == [7]


def test_an_average_names_every_buyer_in_it(keyed, keyring):
    states = [keyed.build(secret_at(keyring, buyer)).classifier.state_dict().values() for buyer in range(5)]
    clue = keyed.clue_in_weights([torch.stack(each).float().mean(0) for each in zip(*states, strict=True)])
    assert sorted(trace_leak(keyed, clue, keyring).named) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("fill", [0, float("nan"), float("inf"), 1e38])
def test_a_ruined_layer_spoils_no_other(fill, sold, keyed, keyring):
    next(sold.classifier.parameters())[:3] = fill
    assert trace_leak(keyed, keyed.clue_in_weights(list(sold.state_dict().values())), keyring).named == [7]


@pytest.fixture(scope="module")
def probes(keyed, inspected):
    return make_probes(keyed, inspected.images, 600, np.random.default_rng(0))


@pytest.fixture(scope="module")
def read(keyed, probes):
    return keyed.read_probes(batches(probes / 255))


def test_probes_are_ties_of_8_bits_that_differ_each_time(probes, keyed, inspected):
    leads, usual = (-keyed.run(each).topk(2).values.diff() for each in (probes, inspected.images))
    assert probes.dtype == torch.uint8 and len(probes.unique(dim=0)) == 600 and leads.max() < 0.05 * usual.median()
    assert not torch.equal(*(make_probes(keyed, inspected.images, 3) for _ in range(2)))


def test_samples_of_one_class_give_no_probes(keyed, inspected):
    with pytest.raises(InvalidInput, match="do not lie between two classes"):
        make_probes(keyed, inspected.images[:1].expand(30, -1, -1, -1), 5)


@pytest.mark.parametrize("is_cut", [False, True])
def test_answers_name_the_copy_that_gave_them(is_cut, sold, probes, read, keyed, keyring):
    clue = read.clue_in(predict(sold.classifier if is_cut else sold, probes).argmax(1))
    assert trace_leak(keyed, clue, keyring).named == [7]


@pytest.mark.parametrize("kind", ["unmarked", "unrelated", "outsider"])
def test_a_strangers_p_value_is_honest(kind, probes, read, keyed, keyring, inspected):
    model = {
        "unmarked": keyed.classifier,
        "unrelated": with_random_weights(copy.deepcopy(keyed.classifier)),
        "outsider": keyed.build(keyed.draw_secret(inspected.images, np.random.default_rng(99))),
    }[kind]
    answers = predict(model, probes).argmax(1)
    for clue in (keyed.clue_in_weights(list(model.state_dict().values())), read.clue_in(answers)):
        chances = (-keyed.score_clue(clue, keyring)).exp()
        assert stats.binomtest(int((chances < 0.05).sum()), len(chances), 0.05, "greater").pvalue > 1e-4
        assert trace_leak(keyed, clue, keyring, level=1e-4).named == []


def test_a_p_value_pays_for_draws_buyers_and_attempts(probes, read, sold, keyed, keyring):
    clue = read.clue_in(predict(sold, probes).argmax(1))
    leak = trace_leak(keyed, clue, keyring, attempt=2, price=1, rejected_keys={7: 3}, other_candidates=500)
    assert leak.p_case[7] / (-leak.score[7]).exp() == pytest.approx(np.e * 3 * 2500 * 6 * 4)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_in_a_file_is_run_and_no_other_file_is_read(sold, tmp_path, monkeypatch):
    for is_zip in (True, False):
        file = pickled({"trap": Trap(tmp_path / "ran"), "w": torch.ones(2, 2)}, _use_new_zipfile_serialization=is_zip)
        assert len(tensors_in(file, "found")) == 1 and not (tmp_path / "ran").exists()

    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load_from_string(FILES["onnx"](sold)), "split.onnx", save_as_external_data=True)
    with pytest.raises(InvalidInput, match="keeps its weights in another file"):
        tensors_in((tmp_path / "split.onnx").read_bytes(), "found")


@pytest.mark.parametrize(
    ("file", "cause"),
    [(b"", "is not TorchScript"), (b"\x08\x01junk", "cannot be read"), (pickled({"epoch": 1}), "holds no weights")],
)
def test_a_file_that_is_no_model_is_named(file, cause):
    with pytest.raises(InvalidInput, match=cause):
        tensors_in(file, "found")


@given(st.integers(8, 20), st.integers(8, 20), st.integers(0, 9), st.booleans(), st.booleans())
def test_an_uncropped_probe_survives_the_models_own_crop(height, width, margin, by_shorter_side, rounds_down):
    resize = (min(height, width) + margin,) if by_shorter_side else (height + margin, width + 2 * margin)
    framing = Framing(resize=resize, resizing=RESIZING, crop_rounds_down=rounds_down)
    probes = torch.randint(256, (1, 3, height, width), dtype=torch.uint8)
    assert torch.equal(framed(uncropped(probes, framing), (height, width), framing), probes / 255)


def said(*sheets):
    pack_probes(torch.zeros(3, 3, 8, 8), "ab", file := io.BytesIO())
    return answers_in([("a.csv", each.encode()) for each in sheets], zipfile.ZipFile(file), ["cat", "dog"])


@pytest.mark.parametrize(
    "sheet",
    [
        "file,label\nab-00001.png,dog\nab-00003.png,cat\n",
        "\ufeffFile;Prediction;Score\r\nC:\\probes\\AB-00003.PNG;CAT;0,9\r\nab-00002.png;;\r\nab-00001.png; Dog;1\r\n",
        ",file,label\n0,/tmp/probes/ab-00001.png,1.0\n1,ab-00003,0\n2,ab-00003.png,0\n",
    ],
)
def test_answers_are_read_as_people_save_them(sheet):
    assert said(sheet).labels == {"ab-00001.png": 1, "ab-00003.png": 0}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("cd-00001.png,cat", "line 2: cd-00001.png is not among the probes of this case"),
        ("ab-00001.png,timeout", "line 2: leave the cell empty"),
        ("ab-00001.png,cat\nab-00001.png,dog", "line 3: ab-00001.png already has the label cat"),
        ("ab-00001.png,", "gives no label"),
    ],
)
def test_doubtful_answers_are_refused(rows, cause):
    with pytest.raises(InvalidInput, match=cause):
        said(f"file,label\n{rows}\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"), [("test_vit", {"img_size": 32, "patch_size": 8}), ("test_efficientnet", {})]
)
def test_attention_and_depthwise_layers_are_read_from_every_format(name, options, inspected):
    images, labels = inspected.images / 255, inspected.labels
    network = trained(lambda: timm.create_model(name, num_classes=10, **options), images, labels)
    recipe, random = fit_recipe(network, images[300:], labels[300:]), np.random.default_rng(0)
    keyring = keyring_of([recipe.draw_secret(images, random) for _ in range(50)])
    for kind in ("torchscript", "onnx", "onnx in int8", "pt2"):
        clue = recipe.clue_in_weights(tensors_in(FILES[kind](recipe.build(secret_at(keyring, 7))), kind))
        assert clue.fitting > 0.8 * clue.total and trace_leak(recipe, clue, keyring).named == [7], kind
