"""A network from an architecture's name and weights, or from a program file."""

import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from taggant.errors import InvalidInput, blaming_input
from taggant.options import NetworkKind as Kind
from taggant.tracing import torchscript

from . import hugging_face, own_networks
from .exported import load_exported
from .framing import shorter_side_for
from .weights import QUANTISED, Weights, read_weights, weights_named

LIBRARIES = ("", "taggant", "torchvision", "timm")
# These have heads for training only, and may normalise their input a second time.
INCEPTIONS = ("googlenet", "inception_v3")


@dataclass(frozen=True)
class Network:
    module: nn.Module
    kind: Kind
    architecture: str | None
    # What `restore` makes it from again: safetensors, or the program as it arrived.
    stored: bytes
    # Any of its preprocessing and class names that came with it.
    stated: dict[str, Any]
    notices: list[str] = field(default_factory=list)
    # Text files that its library needs beside the weights, by name.
    companions: dict[str, str] = field(default_factory=dict)


def from_program(file: bytes) -> Network:
    """Loading a program runs it, so this is for the command line alone."""
    kind = _program_kind(file)
    if kind is None:
        raise InvalidInput("the file is not TorchScript or .pt2; for weights alone, also name the architecture")
    with blaming_input("the model file cannot be loaded"):
        if _is_quantised(file):
            raise InvalidInput(QUANTISED)
        module = restore(kind, None, file)
    stated = {"size": _exported_size(file)} if kind == "pt2" else {}
    return Network(module, kind, None, file, stated)


def from_folder(folder: Path, notices: Sequence[str] = ()) -> Network:
    stored, stated, companions = hugging_face.read_folder(folder)
    module: Any = hugging_face.restore(stored)
    return Network(module, "transformers", type(module.model).__name__, stored, stated, list(notices), companions)


def from_weights(architecture: str | None, file: bytes, allow_pickle: bool) -> Network:
    weights, stated = read_weights(file, allow_pickle)
    architecture = architecture or stated.get("architecture")
    if not architecture:
        raise InvalidInput("the weights do not say which architecture they are for; name it")
    problems = []
    for kind, name in _libraries_with(architecture):
        try:
            module, notices = _filled(kind, name, weights)
        except InvalidInput as problem:
            problems.append(problem)
            continue
        # Weights of one's own say nothing of their preprocessing, unless a pretrained tag is named.
        known = _timm_facts(module) if kind == "timm" and "." in name else {}
        return Network(module, kind, name, _dump(module), known | stated, notices)
    raise problems[0]


def pretrained(architecture: str) -> Network:
    public = ["These weights are public. Anybody can attack the unmarked model, and that cannot be traced."]
    if architecture.rpartition("/")[0] not in LIBRARIES:
        return from_folder(hugging_face.fetch(architecture), public)
    import timm

    name = architecture.removeprefix("timm/")
    if ":" in name or not timm.is_model(name):
        raise InvalidInput(f"timm has no pretrained model {name!r}; for any other architecture give the weights")
    with blaming_input(f"the pretrained weights of {name} could not be fetched"):
        module = timm.create_model(name, pretrained=True).eval()
    return Network(module, "timm", name, _dump(module), _timm_facts(module), public)


def restore(kind: Kind, architecture: str | None, stored: bytes) -> nn.Module:
    if kind == "torchscript":
        return torchscript.load_portable(stored).float()
    if kind == "pt2":
        # Guards pin the batch size of the export. Registration checks that other sizes really work.
        with warnings.catch_warnings(action="ignore"):
            return load_exported(stored).module(check_guards=False)
    if kind == "transformers":
        return hugging_face.restore(stored)
    assert architecture
    return _filled(kind, architecture, safetensors.torch.load(stored))[0]


def saved_weights(kind: Kind, module: nn.Module) -> bytes:
    """As safetensors that the network's own library loads."""
    return hugging_face.saved_weights(module) if kind == "transformers" else _dump(module)


def with_weights(kind: Kind, architecture: str | None, stored: bytes, file: bytes) -> nn.Module:
    """The stored network with the weights of a file that `saved_weights` wrote."""
    weights = safetensors.torch.load(file)
    if kind == "transformers":
        return hugging_face.restore(own_networks.described_weights(weights, own_networks.description_in(stored)))
    (module := restore(kind, architecture, stored)).load_state_dict(weights)
    return module


@cache
def own_crop(kind: Kind, architecture: str | None) -> tuple[float, str] | None:
    """The share of a side that its library's preprocessing keeps, and the interpolation that it resizes with."""
    if kind == "timm":
        import timm

        known = timm.get_pretrained_cfg(architecture or "")
        return (known.crop_pct, known.interpolation) if known else None
    if kind == "torchvision":
        import torchvision

        steps = torchvision.models.get_model_weights(architecture).DEFAULT.transforms()
        return steps.crop_size[0] / steps.resize_size[0], steps.interpolation.value
    return None


def is_program(file: bytes) -> bool:
    return _program_kind(file) is not None


def _program_kind(file: bytes) -> Kind | None:
    if not zipfile.is_zipfile(io.BytesIO(file)):
        return None
    names = {name.partition("/")[2] for name in zipfile.ZipFile(io.BytesIO(file)).namelist()}
    return "torchscript" if "constants.pkl" in names else "pt2" if "archive_format" in names else None


def _is_quantised(program: bytes) -> bool:
    with zipfile.ZipFile(io.BytesIO(program)) as archive:
        code = (archive.read(name) for name in archive.namelist() if name.endswith((".py", ".json")))
        return any(re.search(rb"ops\.quantized|torch\.quantize_per", each) for each in code)


def _exported_size(file: bytes) -> list[int] | None:
    inputs = load_exported(file).example_inputs
    return list(inputs[0][0].shape[2:]) if inputs else None


def _dump(module: nn.Module) -> bytes:
    return safetensors.torch.save({name: value.contiguous().clone() for name, value in module.state_dict().items()})


def _libraries_with(architecture: str) -> list[tuple[Kind, str]]:
    library, _, name = architecture.strip().rpartition("/")
    if library == "taggant" or (not library and name == "small"):
        known: dict[Kind, bool] = {"taggant": name in own_networks.BUILDERS}
    else:
        import timm
        import torchvision

        known = {
            "torchvision": name in torchvision.models.list_models(torchvision.models),
            # A colon would make timm read a hub address or a local folder.
            "timm": ":" not in name and timm.is_model(name),
        }
    found = [(kind, name) for kind, has_it in known.items() if has_it and library in ("", kind)]
    if not found:
        raise InvalidInput(f"{architecture!r} is not an architecture of torchvision or timm")
    return found


def build(kind: Kind, name: str, classes: int, **options: Any) -> nn.Module:
    if kind == "taggant":
        return own_networks.BUILDERS[name](classes)
    if kind == "timm":
        import timm

        return timm.create_model(name, num_classes=classes, **options)
    import torchvision

    with warnings.catch_warnings(action="ignore"):
        options = {"aux_logits": False, "init_weights": False} if name in INCEPTIONS else {}
        return torchvision.models.get_model(name, num_classes=classes, **options)


def _filled(kind: Kind, name: str, weights: Weights) -> tuple[nn.Module, list[str]]:
    with blaming_input(f"the weights do not fit {kind}/{name}"), torch.random.fork_rng([]):
        expected = build(kind, name, 2).state_dict()
        weights, notices = weights_named(weights, expected, f"{kind}/{name}")
        # The class count is whatever the weights have where a model of two classes has a 2.
        heads = [key for key, value in expected.items() if value.shape[:1] == (2,)]
        classes = len(weights[heads[-1]])
        first = next((key for key, value in expected.items() if value.dim() == 4 and value.shape[1] == 3), None)
        grey = kind == "timm" and first is not None and weights[first].shape[1] == 1
        module = build(kind, name, classes, **({"in_chans": 1} if grey else {}))
        module.load_state_dict(weights)
    return module.eval(), notices


def _timm_facts(module: nn.Module) -> dict[str, Any]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    config: Any = module.pretrained_cfg
    facts: dict[str, Any] = {
        "size": list(config["input_size"][1:]),
        "mean": list(config["mean"]),
        "std": list(config["std"]),
    }
    share, size = config.get("crop_pct") or 1, facts["size"]
    squashed = [shorter_side_for([side], share)[0] for side in size]
    facts["resize"] = squashed if config.get("crop_mode") == "squash" else shorter_side_for(size, share)
    facts["interpolation"] = config["interpolation"]
    if subset := infer_imagenet_subset({"num_classes": module.num_classes}):
        info = ImageNetInfo(subset)
        facts["class_names"] = [info.index_to_description(index) for index in range(info.num_classes())]
    return facts
