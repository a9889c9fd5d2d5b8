"""Weights as training scripts write them."""

import argparse
import copy
import io
import os
from collections import UserDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn

from taggant.errors import InvalidInput
from taggant.inputs.classifiers import open_network
from taggant.tracing import torchscript
from taggant.tracing.copies import predict

from .networks import EXAMPLE, pickled


class Settings(dict):
    """As Lightning keeps its hyperparameters."""


def under(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


def zeroed(weights):
    return {name: 0 * value for name, value in weights.items()}


def as_lightning(weights):
    state = under("backbone.", weights) | {"criterion.weight": torch.ones(10)} | under("ema.module.", zeroed(weights))
    extras = {"callbacks": {"best": torch.tensor(0.9), "path": Path("logs")}, "loops": defaultdict(list, a=[{1}])}
    return pickled({"state_dict": state, "hyper_parameters": Settings(rate=1, more=UserDict(a=1))} | extras)


def as_timm(weights, **options):
    extras = {"args": argparse.Namespace(size=np.arange(3)), "metric": np.float64(0.9), "dtype": torch.float16}
    return pickled({"state_dict_ema": zeroed(weights), "state_dict": weights} | extras, **options)


SAVED = {
    "state dict": pickled,
    "DataParallel": lambda weights: pickled(under("module.", weights)),
    "DataParallel within": lambda weights: pickled({n.replace(".", ".module."): v for n, v in weights.items()}),
    "checkpoint": lambda weights: pickled({"epoch": 3, "model_state_dict": weights, "optimizer": {0: torch.ones(1)}}),
    "half precision": lambda weights: safetensors.torch.save({n: value.half() for n, value in weights.items()}),
    "compiled": lambda weights: pickled({"state_dict": under("net._orig_mod.", weights)}),
    "a loss beside it": lambda weights: safetensors.torch.save(weights | {"loss.weight": torch.ones(10)}),
    "Lightning": as_lightning,
    "timm": as_timm,
    "timm before torch 1.6": lambda weights: as_timm(weights, _use_new_zipfile_serialization=False),
}


@pytest.fixture
def weights(inspected):
    return dict(inspected.network.module.state_dict())


@pytest.mark.parametrize("form", SAVED)
def test_weights_as_people_save_them(form, weights, inspected):
    network = open_network("small", SAVED[form](weights), trusted=True)
    assert torch.allclose(predict(network.module, EXAMPLE), predict(inspected.network.module, EXAMPLE), atol=0.05)
    assert bool(network.notices) == form.startswith(("a loss", "Lightning", "timm"))


def test_a_checkpoints_code_is_never_run(weights, tmp_path, taggant, digits):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "last.ckpt").write_bytes(pickled({"hook": Trap(), "state_dict": weights}))
    options = ["--architecture", "small", "--weights", tmp_path / "last.ckpt", "--recipe", "paper", "--json"]
    assert taggant("models", "add", "m", "--samples", digits.samples, "--mean", 0.5, "--std", 0.5, *options)["id"]
    assert not (tmp_path / "sprung").exists()


def quantised(network):
    return torch.ao.quantization.quantize_dynamic(copy.deepcopy(network), {nn.Linear})


REFUSED = {
    "several networks": lambda network, w: pickled(under("first.", w) | under("second.", zeroed(w))),
    "whole pickled model": lambda network, w: pickled(network),
    "1 are missing, as 17.bias": lambda network, w: pickled({n: v for n, v in w.items() if n != "17.bias"}),
    "before quantising": lambda network, w: pickled(quantised(network).state_dict()),
    "is quantised": lambda network, w: torchscript.package(quantised(network), EXAMPLE),
    "floating-point weights": lambda network, w: safetensors.torch.save({n: v.to(torch.int8) for n, v in w.items()}),
    "an ONNX model.*exported from": lambda network, w: b"\x08\x0a\x12\x07pytorch\x1a\x062.14.1:" + bytes(99),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cause", REFUSED)
def test_a_model_that_cannot_be_sold_is_refused_with_what_to_give(cause, weights, inspected):
    with pytest.raises(InvalidInput, match=cause):
        open_network("small", REFUSED[cause](inspected.network.module, weights), trusted=True)


def test_a_deeper_network_is_not_read_as_a_shallower_one():
    torch.save(torchvision.models.resnet34().state_dict(), file := io.BytesIO())
    with pytest.raises(InvalidInput, match="has no place for"):
        open_network("resnet18", file.getvalue(), trusted=True)
